"""Arithmetic on angles."""

import math

import jax
import jax.numpy as jnp


def wrap(angle: jax.Array) -> jax.Array:
    """The same direction within ±π. Unlike a remainder, it leaves small angles exact."""
    return angle - math.tau * jnp.round(angle / math.tau)
