"""Uniform moves in self-play, without which it soon plays a few games and knows no others."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._compute.hashing import branch, hash_fractions
from jaxrl.networks.distributions import Categorical
from jaxrl.simulation.rollouts import Step


def sometimes_uniform(
    key: jax.Array, share: Any, action: jax.Array, mask: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`action` or, with probability `share`, a legal one; and which it is, for `extras`."""
    coin_key, move_key = branch(key, 2)
    is_random = hash_fractions(coin_key, 1, ())[0] < share
    uniform = Categorical.of(jnp.zeros(mask.shape, jnp.float32), mask).sample(move_key)
    return jnp.where(is_random, uniform, action), is_random


def cut_before_random_moves(rollout: Step, td_lambda: Any) -> jax.Array:
    """float32[time, rows]: each step's λ, so that no return holds what followed a random move."""
    return jnp.where(jnp.roll(rollout.extras["is_random"], -1, axis=0), 0, td_lambda)
