"""Checks the ids that are sent to a vector environment."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._trees import is_known


def as_ids(env_id: Any, num_envs: int, *, unique: bool = True) -> jax.Array:
    """int32[K]. Raises `ValueError` for a bad id, unless the ids are traced."""
    ids = np.asarray(env_id) if is_known(env_id) else jnp.asarray(env_id)
    if ids.ndim != 1 or (ids.size and not jnp.issubdtype(ids.dtype, jnp.integer)):
        raise ValueError(f"env_id must be a list of integers, got {ids.dtype}{list(ids.shape)}")
    if isinstance(ids, np.ndarray):
        outside = ids[(ids < 0) | (ids >= num_envs)]
        if outside.size:
            raise ValueError(f"env_id must be from 0 to {num_envs - 1}, got {outside[0]}")
        values, counts = np.unique(ids, return_counts=True)
        if unique and np.any(counts > 1):
            raise ValueError(f"env_id must not repeat, got {values[counts > 1][0]} more than once")
    return jnp.asarray(ids, jnp.int32)


def usable_ids(ids: jax.Array, num_envs: int) -> jax.Array:
    """bool[K]: the ids that are in range and repeat no earlier one."""
    inside = (ids >= 0) & (ids < num_envs)
    slots, position = jnp.where(inside, ids, num_envs), jnp.arange(len(ids))
    first = jnp.full(num_envs + 1, len(ids), position.dtype).at[slots].min(position)
    return inside & (first[slots] == position)
