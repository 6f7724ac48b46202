"""Discounted returns that treat the two kinds of ending apart. Time is the first axis."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_axes, check_shapes
from jaxrl._compute.platforms import running_sums
from jaxrl.core.turns import Turn

__all__ = ["lambda_returns", "n_step_return", "turn_returns"]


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


def turn_returns(
    turns: Turn,
    terminated: ArrayLike,
    truncated: ArrayLike,
    next_values: ArrayLike,
    gamma: ArrayLike,
    lambda_: ArrayLike = 1.0,
    *,
    is_duel: bool,
) -> tuple[jax.Array, jax.Array]:
    """The mover's λ-return of every step in a game of turns, and whether it is known.

    A return sums the mover's own rewards, also those that others' moves pay. It bootstraps where
    that player moves again, so it is unknown if the steps break off before then.

    Args:
        turns: Of `[time, ...]`, as are the flags, `next_values`, and `lambda_` unless a scalar.
        next_values: The value of each true successor, to its own mover.
        is_duel: Whether minus that is its value to the other player. A return then bootstraps after
            every move, and all are known.
    """
    *shape, players = check_axes("turns.rewards", turns.rewards, "time", "...", "players")
    check_shapes(tuple(shape), SCALAR, terminated=terminated, truncated=truncated)
    check_shapes(tuple(shape), SCALAR, next_values=next_values, gamma=gamma, lambda_=lambda_)

    def for_each_player(value: ArrayLike, dtype: Any) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(value, dtype)[..., None], turns.rewards.shape)

    terminated, truncated = (for_each_player(flags, bool) for flags in (terminated, truncated))
    values, gamma, lambda_ = (
        for_each_player(x, jnp.float32) for x in (next_values, gamma, lambda_)
    )
    moves_next = turns.next_player[..., None] == jnp.arange(players)
    values, has_value = jnp.where(moves_next, values, -values), moves_next | is_duel
    goes_on = (~terminated & ~truncated).at[-1].set(False)

    found = (
        running_sums(jnp.float32(terminated | has_value), jnp.float32(goes_on), reverse=True) > 0
    )
    next_is_known = goes_on & jnp.roll(found, -1, axis=0)
    onward = jnp.where(
        next_is_known, jnp.where(has_value, lambda_, 1), 0
    )  # the next return's share
    future = jnp.where(has_value & ~terminated, gamma * (1 - onward) * values, 0)
    returns = running_sums(turns.rewards + future, gamma * onward, reverse=True)
    moves = turns.player[..., None] == jnp.arange(players)
    return jax.lax.stop_gradient(jnp.where(moves, returns, 0).sum(-1)), (moves & found).any(-1)
