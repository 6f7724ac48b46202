"""How the reports of single steps add up to a row of a log."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxrl.core.description import record, static
from jaxrl.core.moments import Moments

Metrics = dict[str, Moments | jax.Array]
"""What a step reports. A log row holds the mean of merged `Moments`, and the last of an array."""

_RETURN = "episode_return"


@record
class Tally:
    """The metrics since the last row of a log.

    All the means share one vector, so that adding a step takes a few kernels, and not a few for
    each metric.
    """

    means: Moments  # every leaf is [entries], the count too
    latest: dict[str, jax.Array]
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = static()  # of the means, in order

    @staticmethod
    def of(metrics: Metrics) -> "Tally":
        """The tally of one step."""
        means = {name: x for name, x in sorted(metrics.items()) if isinstance(x, Moments)}
        flat = [jax.tree.map(lambda leaf: leaf[None][:0], Moments.empty())]
        for name, x in means.items():
            if name != _RETURN:  # no row shows its deviation, so XLA need not compute it
                x = replace(x, squares=Moments.empty().squares)
            shape = x.center[0].shape
            flat.append(jax.tree.map(lambda leaf, to=shape: jnp.broadcast_to(leaf, to).ravel(), x))
        return Tally(
            jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *flat),
            {name: x for name, x in metrics.items() if not isinstance(x, Moments)},
            tuple((name, x.center[0].shape) for name, x in means.items()),
        )

    def add(self, metrics: Metrics) -> "Tally":
        later = Tally.of(metrics)
        return replace(later, means=self.means.merge(later.means))

    def cleared(self) -> "Tally":
        """Empties the means and keeps the latest values."""
        return replace(self, means=jax.tree.map(jnp.zeros_like, self.means))

    def as_row(self) -> dict[str, jax.Array]:
        """Plain arrays, NaN where there was nothing to average.

        It adds `episodes` and `episode_return_std` to a row that has `episode_return`.
        """
        row, start = dict(self.latest), 0
        for name, shape in self.shapes:
            entries = slice(start, start + math.prod(shape))
            row[name] = self.means.mean[entries].reshape(shape)
            if name == _RETURN:
                row["episodes"] = self.means.count.clipped()[start]
                row[f"{name}_std"] = self.means.std[entries].reshape(shape)
            start = entries.stop
        return row
