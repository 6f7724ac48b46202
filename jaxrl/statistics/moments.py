"""A mergeable count, mean and variance."""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl._compute import devices
from jaxrl.core.description import record
from jaxrl.statistics.counter import Counter

T = TypeVar("T")
Pair = tuple[jax.Array, jax.Array]


@record
class Moments:
    """The count, mean and population variance of the values seen so far.

    The count is exact. Each running sum keeps the rounding error of float32 beside it, so small
    batches still register after billions of values.
    """

    count: Counter
    center: Pair  # float32[...]: the mean, as a value and a remainder
    squares: Pair  # float32[...]: the sum of squared deviations, likewise

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "Moments":
        """No values yet; each would have `shape`."""

        def zeros() -> Pair:  # separate arrays, so that each can be donated
            return jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32)

        return Moments(Counter.of(0), zeros(), zeros())

    @staticmethod
    def of(values: jax.Array, where: jax.Array | None = None) -> "Moments":
        """Summarises `values`, or those at which `where` is true.

        `where` matches the leading axes of `values`. Any further axes are kept, with a mean and a
        variance for each position.
        """
        values = jnp.asarray(values, jnp.float32)
        where = jnp.ones(values.shape, bool) if where is None else jnp.asarray(where)
        axes = tuple(range(where.ndim))
        count = jnp.sum(where, dtype=jnp.uint32)
        where = where.reshape(where.shape + (1,) * (values.ndim - where.ndim))
        mean = jnp.where(where, values, 0).sum(axes) / jnp.maximum(count, 1).astype(jnp.float32)
        squares = jnp.square(jnp.where(where, values - mean, 0)).sum(axes)
        return Moments.exactly(count, mean, squares)

    @staticmethod
    def exactly(count: jax.Array, mean: jax.Array, squares: jax.Array) -> "Moments":
        """From a count below 2**32, a mean and a sum of squared deviations, with no remainders."""
        return Moments(
            Counter.of(count), (mean, jnp.zeros_like(mean)), (squares, jnp.zeros_like(mean))
        )

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of values together. Either may be empty."""
        count = self.count + other.count
        share = other.count.to_float() / jnp.maximum(count.to_float(), 1)
        gap = (other.center[0] - self.center[0]) + (other.center[1] - self.center[1])
        # Multiplied in this order, an empty side gives 0 even where the gap's square overflows.
        between = (gap * share) * (gap * self.count.to_float())
        squares = _add(self.squares, other.squares[0] + other.squares[1] + between)
        return Moments(count, _add(self.center, gap * share), squares)

    def merge_axis(self) -> "Moments":
        """Merges moments that `vmap`, `scan` or `all_gather` stacked on a leading axis."""
        prefixes = jax.lax.associative_scan(jax.vmap(Moments.merge), self)
        merged: Moments = jax.tree.map(lambda leaf: leaf[-1], prefixes)
        return merged

    @property
    def mean(self) -> jax.Array:
        """float32[...]: NaN when there are no values."""
        return jnp.where(self._size() > 0, self.center[0] + self.center[1], jnp.nan)

    @property
    def variance(self) -> jax.Array:
        """float32[...]: divided by the count; NaN when there are no values."""
        size, squares = self._size(), self.squares[0] + self.squares[1]
        return jnp.where(size > 0, squares / jnp.maximum(size, 1), jnp.nan)

    @property
    def std(self) -> jax.Array:
        return jnp.sqrt(self.variance)

    def _size(self) -> jax.Array:
        size = self.count.to_float()
        return size.reshape(size.shape + (1,) * (self.center[0].ndim - size.ndim))

    def __str__(self) -> str:
        if isinstance(self.center[0], jax.core.Tracer) or jnp.ndim(self.center[0]):
            return f"mean {self.mean}, deviation {self.std}"
        if int(self.count) == 0:
            return "no data"
        deviation = math.sqrt(float(self.variance))
        return f"{float(self.mean):.4g} ± {deviation:.4g} (n = {int(self.count):,})"


def merge_devices(tree: T) -> T:
    """Merges each `Moments` of one step in `tree` over the devices, in one message."""
    if devices.count() == 1:
        return tree
    nodes, structure = jax.tree.flatten(tree, lambda node: isinstance(node, Moments))
    local = {
        index: (node.count.low, *map(_bits, (node.center[0], node.squares[0])))
        for index, node in enumerate(nodes)
        if isinstance(node, Moments)
    }
    flat, unravel = ravel_pytree(local)
    for index, (counts, *floats) in jax.vmap(unravel)(
        jax.lax.all_gather(flat, devices.AXIS)
    ).items():
        means, squares = (leaf.view(jnp.float32) for leaf in floats)
        sizes = jnp.expand_dims(counts, range(counts.ndim, means.ndim)).astype(jnp.float32)
        mean = (sizes * means).sum(0) / jnp.maximum(sizes.sum(0), 1)
        squares = (squares + sizes * (means - mean) ** 2).sum(0)
        nodes[index] = Moments.exactly(counts.sum(0, dtype=jnp.uint32), mean, squares)
    merged: T = jax.tree.unflatten(structure, nodes)
    return merged


def _bits(values: jax.Array) -> jax.Array:
    """So that floats travel beside counts, and neither is rounded."""
    return values.view(jnp.uint32)


def _add(total: Pair, increment: jax.Array) -> Pair:
    """Adds to a value and its remainder, by Knuth's error-free sum."""
    value, increment = total[0], total[1] + increment
    result = value + increment
    absorbed = result - value
    return result, (value - (result - absorbed)) + (increment - absorbed)
