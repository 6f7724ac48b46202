"""What the small environments share in starting, stepping and ending an episode."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._compute.hashing import as_fraction, hash_words
from jaxrl.core.env import Outcome


def uniforms(key: jax.Array, *ranges: tuple[float, float]) -> list[jax.Array]:
    """One uniform float32[] for each `(low, high)`."""
    fractions = map(as_fraction, hash_words(key, len(ranges)))
    return [low + (high - low) * x for x, (low, high) in zip(fractions, ranges, strict=True)]


def as_choice(action: Any, count: int) -> jax.Array:
    """int32[]: `action`, clipped to `[0, count)`. A float or an array raises `ValueError`."""
    array = jnp.asarray(action)
    if array.shape != () or not jnp.issubdtype(array.dtype, jnp.integer):
        raise ValueError(f"action must be one integer, got {jax.typeof(array)}")
    return jnp.clip(array, 0, count - 1).astype(jnp.int32)


def timed_outcome(reward: Any, terminated: Any, out_of_time: jax.Array, **info: Any) -> Outcome:
    """The outcome of a step under a time limit, which truncates unless the step terminates."""
    ended = jnp.asarray(terminated, bool)
    return Outcome(jnp.asarray(reward, jnp.float32), ended, out_of_time & ~ended, info)
