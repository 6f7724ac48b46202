"""Reductions over a last axis of actions.

A reduction is a kernel of its own on a GPU, and over a few entries a scalar loop on a CPU. Written
out column by column, it is elementwise and fuses with its neighbours. Wide axes reduce as usual.
"""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp

_FEW = 8


def _columns(values: jax.Array) -> list[jax.Array]:
    return [jax.lax.index_in_dim(values, i, -1, keepdims=False) for i in range(values.shape[-1])]


def _reduction(
    combine: Callable[..., jax.Array], whole: Callable[..., jax.Array]
) -> Callable[[jax.Array], jax.Array]:
    def reduce(values: jax.Array) -> jax.Array:
        is_few = 0 < values.shape[-1] <= _FEW
        return functools.reduce(combine, _columns(values)) if is_few else whole(values, axis=-1)

    return reduce


any_of = _reduction(operator.or_, jnp.any)
sum_of = _reduction(operator.add, jnp.sum)
max_of = _reduction(jnp.maximum, jnp.max)


def argmax(values: jax.Array) -> jax.Array:
    """int32[...]: the first NaN, or else the first of the highest."""
    if values.shape[-1] > _FEW:
        return jnp.argmax(values, axis=-1).astype(jnp.int32)
    best, *others = _columns(values)
    found = jnp.zeros(best.shape, jnp.int32)
    for index, column in enumerate(others, 1):
        found = jnp.where(~(column <= best) & ~jnp.isnan(best), index, found)
        best = jnp.maximum(best, column)
    return found


def nth_true(flags: jax.Array, rank: jax.Array) -> jax.Array:
    """int32[...]: the place of the true flag that has `rank`, int32[...], true ones before it."""
    if flags.shape[-1] > _FEW:
        return jnp.sum(jnp.cumsum(flags, axis=-1) <= rank[..., None], axis=-1, dtype=jnp.int32)
    found = jnp.zeros_like(rank)
    for column in _columns(flags)[:-1]:
        rank -= column
        found += rank >= 0
    return found
