"""The most that this device moves and multiplies in a second."""

import jax
import jax.numpy as jnp

from experiments.benchmarks.loops import repeated
from experiments.benchmarks.worker import Work
from jaxrl.runs.hardware import describe_devices

_REPEATS = 8


def copying() -> Work:
    """Bytes read plus bytes written, over an array far larger than any cache."""
    size = 2**26 if jax.default_backend() == "cpu" else 2**29
    values = jnp.arange(size, dtype=jnp.uint32)

    def advance(values: jax.Array, repeats: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, repeats, lambda _, x: x * 3 + 1, values)

    work = repeated(advance, values, jnp.int32(_REPEATS), units=_REPEATS * 2 * values.nbytes)
    work.facts = {"hardware": describe_devices(jax.devices()[:1])}
    return work


def multiplying(precision: str) -> Work:
    """Operations of large products of random matrices, at JAX's default precision for the type."""
    side = 1024 if jax.default_backend() == "cpu" else 8192
    first, second = jax.random.normal(jax.random.key(0), (2, side, side), jnp.dtype(precision))

    def advance(first: jax.Array, second: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, _REPEATS, lambda _, x: x @ second, first)

    return repeated(advance, first, second / side**0.5, units=_REPEATS * 2 * side**3)
