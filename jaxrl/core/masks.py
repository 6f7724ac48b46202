"""The one reading of an action mask."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.shapes import check_axes, check_shapes
from jaxrl._compute.choices import any_of, argmax


def legal(mask: jax.Array | None, shape: tuple[int, ...]) -> jax.Array:
    """bool[*shape]: the actions to choose among. No mask, or an all-false one, allows them all.

    The mask has that shape, or is one bool[actions] for the whole batch.
    """
    if mask is None:
        return jnp.ones(shape, bool)
    mask = jnp.asarray(mask, bool)
    check_shapes(shape, shape[-1:], mask=mask)
    return jnp.broadcast_to(mask | ~any_of(mask)[..., None], shape)


def greedy(values: jax.Array, mask: jax.Array | None = None) -> jax.Array:
    """int32[...]: the first legal action with the highest of `values`, [..., actions]."""
    values = jnp.asarray(values, float)
    check_axes("values", values, "...", "actions")
    # The floor keeps a legal action whose value is -inf ahead of the illegal ones.
    floored = jnp.maximum(values, np.finfo(values.dtype).min)
    return argmax(jnp.where(legal(mask, values.shape), floored, -jnp.inf))
