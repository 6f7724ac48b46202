"""The previous action and reward, as an input."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core import spaces


def action_reward_vector(action_space: spaces.Space, action: Any, reward: Any) -> jax.Array:
    """float32[n + 1]: one action, one-hot if it is discrete, then its reward clipped to ±1."""
    parts = [*jax.tree.leaves(spaces.encode(action_space, action)), jnp.clip(reward, -1, 1)]
    return jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in parts])
