"""Choosing actions from values. Any leading axes are a batch, with a coin for each row."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_axes, check_shapes, shape_of
from jaxrl._compute.choices import nth_true, sum_of
from jaxrl._compute.hashing import hash_fractions
from jaxrl.core.masks import greedy, legal

__all__ = ["epsilon_greedy", "epsilon_greedy_probabilities", "greedy", "linear_schedule"]


def epsilon_greedy(
    key: jax.Array, q_values: jax.Array, epsilon: ArrayLike, mask: jax.Array | None = None
) -> jax.Array:
    """int32[...]: with probability `epsilon` a uniform legal action, and else the best one.

    Args:
        q_values: float[..., actions].
        epsilon: For all rows, or float[...] for each.
        mask: bool[..., actions]. With no legal action, every action counts as legal.
    """
    q_values = _checked(q_values, epsilon)
    allowed = legal(mask, q_values.shape)
    coin, choice = hash_fractions(key, 2, q_values.shape[:-1])
    explored = nth_true(allowed, (choice * sum_of(allowed.astype(jnp.int32))).astype(jnp.int32))
    return jnp.where(coin < jnp.asarray(epsilon), explored, greedy(q_values, mask)).astype(
        jnp.int32
    )


def epsilon_greedy_probabilities(
    q_values: jax.Array, epsilon: ArrayLike, mask: jax.Array | None = None
) -> jax.Array:
    """float[..., actions]: the distribution that `epsilon_greedy` draws from."""
    q_values, epsilon = _checked(q_values, epsilon), jnp.asarray(epsilon)[..., None]
    allowed = legal(mask, q_values.shape)
    best = jax.nn.one_hot(greedy(q_values, mask), q_values.shape[-1])
    return epsilon * allowed / allowed.sum(axis=-1, keepdims=True) + (1 - epsilon) * best


def linear_schedule(
    start: ArrayLike, end: ArrayLike, fraction: ArrayLike, progress: ArrayLike
) -> jax.Array:
    """float32[]: from `start` to `end` as `progress` goes from 0 to `fraction`, then `end`.

    Any arguments that are not scalars must have one shape, which is then the result's.
    """
    given = {"start": start, "end": end, "fraction": fraction, "progress": progress}
    check_shapes(max((shape_of(*x) for x in given.items()), key=len), SCALAR, **given)
    start, end, fraction = (jnp.asarray(x, jnp.float32) for x in (start, end, fraction))
    share = jnp.asarray(progress, jnp.float32) / jnp.where(fraction > 0, fraction, 1)
    return jnp.where((share < 1) & (fraction > 0), start + share * (end - start), end)


def _checked(q_values: jax.Array, epsilon: ArrayLike) -> jax.Array:
    shape = check_axes("q_values", q_values, "...", "actions")
    check_shapes(shape[:-1], SCALAR, epsilon=epsilon)
    return jnp.asarray(q_values)
