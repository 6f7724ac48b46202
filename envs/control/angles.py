"""Arithmetic on angles."""

import math

import jax
import jax.numpy as jnp

# π/2 in three parts. The first two are so short that their multiples are exact in float32.
_QUARTER_TURN = (201 / 2**7, 2029 / 2**22, math.pi / 2 - 201 / 2**7 - 2029 / 2**22)


def wrap(angle: jax.Array) -> jax.Array:
    """The same direction within ±π. Unlike a remainder, it leaves small angles exact."""
    return angle - math.tau * jnp.round(angle / math.tau)


def sin_cos(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sine and the cosine, to float32's precision within ±1,000 radians.

    On a CPU, XLA calls the C library for each value of `jnp.sin`. These Taylor series vectorise.
    """
    quarters = jnp.floor(angle * (2 / math.pi) + 0.5)
    rest = angle
    for part in _QUARTER_TURN:
        rest -= quarters * part
    sin, cos = rest * _series(rest, 9), _series(rest, 10)
    quadrant = quarters.astype(jnp.int32)
    sin, cos = jnp.where(quadrant & 1, cos, sin), jnp.where(quadrant & 1, -sin, cos)
    return jnp.where(quadrant & 2, -sin, sin), jnp.where(quadrant & 2, -cos, cos)


def _series(x: jax.Array, highest: int) -> jax.Array:
    """`1/a! - x²/(a + 2)! + ...` up to `highest!`, where `a` is 0 or 1."""
    total = jnp.full_like(x, 1 / math.factorial(highest))
    for order in range(highest - 2, -1, -2):
        total = 1 / math.factorial(order) - x * x * total
    return total
