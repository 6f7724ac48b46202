"""Checks the ids and actions that are sent to a vector environment."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import spaces
from jaxrl.core.description import is_known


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


def as_actions(space: spaces.Space, actions: Any, name: str = "actions") -> Any:
    """Returns `actions` in the dtypes of `space`, after checking their structure and shapes."""
    if isinstance(space, spaces.Dict):
        if not isinstance(actions, Mapping) or actions.keys() != space.spaces.keys():
            got = sorted(actions) if isinstance(actions, Mapping) else type(actions).__name__
            raise ValueError(f"{name} must be a dict with the keys {list(space.spaces)}, got {got}")
        return {key: as_actions(space[key], actions[key], f"{name}.{key}") for key in space.spaces}
    array = jnp.asarray(actions)
    if array.shape != space.shape:
        raise ValueError(f"{name} must have shape {space.shape}, got {array.shape}")
    is_float = jnp.issubdtype(array.dtype, jnp.floating)
    if array.size and is_float and not jnp.issubdtype(space.dtype, jnp.floating):
        raise ValueError(f"{name} must be integers, got {array.dtype}")
    return array.astype(space.dtype)
