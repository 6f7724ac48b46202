"""Discounted returns that treat the two kinds of ending apart. Time is the first axis."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_axes, check_shapes
from jaxrl._compute.platforms import running_sums

__all__ = ["lambda_returns", "n_step_return"]


def n_step_return(
    rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: ArrayLike,
    valid: ArrayLike = True,
) -> tuple[jax.Array, jax.Array]:
    """Sums up to `n` steps, `[n, ...]`, as far as the first ending or the first invalid step.

    The flags have the shape of `rewards`, and `gamma` that of one step. Any may be a scalar.

    Returns:
        The discounted sum, and the discount for the value of the last step's next observation,
        which is 0 if that step terminated.
    """
    shape = check_axes("rewards", rewards, "n", "...")
    check_shapes(shape, SCALAR, terminated=terminated, truncated=truncated, valid=valid)
    check_shapes(shape[1:], SCALAR, gamma=gamma)
    rewards, terminated, truncated, valid = jnp.broadcast_arrays(
        jnp.asarray(rewards, jnp.float32),
        *(jnp.asarray(flags, bool) for flags in (terminated, truncated, valid)),
    )
    total, discount = jnp.zeros_like(rewards[0]), jnp.ones_like(rewards[0])
    going = jnp.ones_like(valid[0])
    for step in range(len(rewards)):
        going &= valid[step]
        total += jnp.where(going, discount * rewards[step], 0)
        discount *= jnp.where(going, jnp.where(terminated[step], 0, jnp.float32(gamma)), 1)
        going &= ~(terminated[step] | truncated[step])
    return total, discount


def lambda_returns(
    rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    next_values: ArrayLike,
    gamma: ArrayLike,
    lambda_: ArrayLike = 1.0,
) -> jax.Array:
    """float32[time, ...]: the λ-return of every step, without a gradient.

    Subtract the values to get generalised advantage estimates. With `lambda_` 1 these are plain
    discounted returns. A truncation, and the last step, bootstrap from `next_values`; a termination
    does not; and nothing flows back across either. Every argument has the shape of `rewards`, or
    is a scalar.

    Args:
        next_values: The value of each step's true successor, `next_observation`.
    """
    shape = check_axes("rewards", rewards, "time", "...")
    check_shapes(shape, SCALAR, terminated=terminated, truncated=truncated)
    check_shapes(shape, SCALAR, next_values=next_values, gamma=gamma, lambda_=lambda_)
    gamma, lambda_ = jnp.float32(gamma), jnp.float32(lambda_)
    rewards, terminated, truncated, values = jnp.broadcast_arrays(
        jnp.asarray(rewards, jnp.float32),
        jnp.asarray(terminated, bool),
        jnp.asarray(truncated, bool),
        jax.lax.stop_gradient(jnp.asarray(next_values, jnp.float32)),
    )
    is_last = jnp.expand_dims(jnp.arange(len(values)) == len(values) - 1, range(1, values.ndim))
    onward = jnp.where(terminated | truncated | is_last, 0, lambda_)  # the next return's share
    terms = rewards + jnp.where(terminated, 0, gamma * (1 - onward) * values)
    return running_sums(terms, gamma * onward, reverse=True)
