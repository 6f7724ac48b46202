"""How the reports of single steps add up to a row of a log."""

import math
from collections.abc import Container
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._compute.layout import namespace
from jaxrl._compute.packed import Packed
from jaxrl.core.description import record, static
from jaxrl.statistics.moments import Moments, merge_devices

Metrics = dict[str, Moments | jax.Array]
"""What a step reports. A log row holds the mean of each, where an array counts as one value."""

Shapes = tuple[tuple[str, tuple[int, ...]], ...]

_RETURN = "episode_return"


def moments_of_each(columns: dict[str, tuple[Any, Any]]) -> Metrics:
    """`Moments.of(values, where)` for each name, in one pass however many there are.

    Each `where` has the same shape, or is a scalar if the values have no further axes.
    """
    if not columns:
        return {}
    shape = jnp.broadcast_shapes(*(jnp.shape(where) for _, where in columns.values()))
    shape = shape or jnp.shape(next(iter(columns.values()))[0])
    entries = {name: jnp.shape(values)[len(shape) :] for name, (values, _) in columns.items()}
    size, values, where = math.prod(shape), [], []
    for name, (given, counted) in columns.items():
        values.append(jnp.asarray(given, jnp.float32).reshape(size, math.prod(entries[name])).T)
        where.append(jnp.broadcast_to(jnp.ravel(counted), values[-1].shape))
    stacked = jax.vmap(Moments.of)(jnp.concatenate(values), jnp.concatenate(where))
    return dict(_split(_in_one_kernel(stacked), tuple(entries.items())))


def _in_one_kernel(stacked: Moments) -> Moments:
    """Adds to each leaf a zero that XLA cannot see through.

    Where a loop carries the parts, a GPU writes each that is a constant, a bare slice or a
    duplicate with a launch of its own. This way one kernel writes them all.
    """
    leaves, structure = jax.tree.flatten(stacked)
    bit = (stacked.squares[0] > 0).astype(jnp.uint32)
    leaves = [leaf + (bit >> shift).astype(leaf.dtype) for shift, leaf in enumerate(leaves, 1)]
    same: Moments = jax.tree.unflatten(structure, leaves)
    return same


def _split(stacked: Moments, shapes: Shapes) -> dict[str, Moments]:
    """Cuts moments whose leaves are all `[..., entries]` into named ones, with one count each."""
    named, start = {}, 0
    for name, shape in shapes:
        entries, leading = slice(start, start + math.prod(shape)), stacked.count.low.shape[:-1]
        center, squares = jax.tree.map(
            lambda leaf, at=entries, to=leading + shape: leaf[..., at].reshape(to),
            (stacked.center, stacked.squares),
        )
        count = jax.tree.map(lambda leaf, at=start: leaf[..., at], stacked.count)
        named[name], start = Moments(count, center, squares), entries.stop
    return named


def _join(parts: list[Moments], leading: tuple[int, ...] = ()) -> Moments:
    """The inverse of `_split`."""
    xp = namespace(parts)
    flat = [jax.tree.map(lambda leaf: xp.zeros((*leading, 0), leaf.dtype), Moments.empty())]
    for part in parts:
        size = math.prod(part.center[0].shape[len(leading) :])
        flat.append(
            jax.tree.map(
                lambda leaf, n=size: xp.broadcast_to(leaf.reshape(*leading, -1), (*leading, n)),
                part,
            )
        )
    joined: Moments = jax.tree.map(lambda *leaves: xp.concatenate(leaves, -1), *flat)
    return joined


@record
class Tally(Packed):
    """The metrics since the last row of a log.

    All the means share one vector, so that adding a step takes a few kernels, and not a few for
    each metric.
    """

    means: Moments  # every leaf is [entries], the count too
    latest: dict[str, jax.Array]
    shapes: Shapes = static()  # of the means, in order

    @staticmethod
    def of(metrics: Metrics, latest_names: Container[str] = ()) -> "Tally":
        """The tally of one step. Of the arrays with `latest_names`, it keeps the last value."""
        latest = {
            name: x
            for name, x in metrics.items()
            if name in latest_names and not isinstance(x, Moments)
        }
        means = {
            name: x if isinstance(x, Moments) else Moments.of(x, jnp.array(True))
            for name, x in sorted(metrics.items())
            if name not in latest
        }
        return Tally(
            _join(list(means.values())),
            latest,
            tuple((name, x.center[0].shape) for name, x in means.items()),
        )

    def add(self, metrics: Metrics) -> "Tally":
        """Takes in the metrics of one step, from every device."""
        later = Tally.of(metrics, self.latest)
        return replace(later, means=self.means.merge(merge_devices(later.means)))

    def losses(self) -> list[jax.Array]:
        """The metrics named `loss` or `..._loss`. A mean over no values counts as 0."""
        means = {name: x.center[0] for name, x in _split(self.means, self.shapes).items()}
        return [x for name, x in means.items() if name.split("_")[-1] == "loss"]

    def unpacked(self) -> dict[str, Any]:
        return {"means": _split(self.means, self.shapes), "latest": self.latest}

    def repacked(self, unpacked: dict[str, Any]) -> "Tally":
        means = [unpacked["means"][name] for name, _ in self.shapes]
        return Tally(_join(means, self.means.count.low.shape[:-1]), unpacked["latest"], self.shapes)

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
