"""Layer normalisation with a short gradient."""

import flax.linen as nn
import jax
import jax.numpy as jnp

_EPSILON = 1e-6


class LayerNorm(nn.Module):
    """Normalises the last axis. Its parameters and results are those of `flax.linen.LayerNorm`.

    Differentiating Flax's step by step gives a long chain of reductions, which was the largest
    cost of training an MLP on a GPU. The closed form has two.
    """

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        shape = features.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        standard = _standardize(features.astype(jnp.promote_types(features.dtype, jnp.float32)))
        return (standard * scale + bias).astype(jnp.result_type(features, scale))


def _mean(values: jax.Array) -> jax.Array:
    return values.mean(axis=-1, keepdims=True)


def _with_gain(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    centered = values - _mean(values)
    gain = jax.lax.rsqrt(_mean(centered * centered) + _EPSILON)
    return centered * gain, gain


@jax.custom_jvp
def _standardize(values: jax.Array) -> jax.Array:
    return _with_gain(values)[0]


@_standardize.defjvp
def _derivative(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (standard, gain), [change] = _with_gain(*primals), tangents
    return standard, gain * (change - _mean(change) - standard * _mean(standard * change))
