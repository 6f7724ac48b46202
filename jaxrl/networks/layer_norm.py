"""Layer normalisation with a short gradient."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import NonNegative, check

Axes = int | Sequence[int]


class LayerNorm(nn.Module):
    """Normalises the last axis. Its parameters and results are those of `flax.linen.LayerNorm`.

    Differentiating Flax's step by step gives a long chain of reductions, which is the largest cost
    of training an MLP on a GPU. The closed form has two.

    Attributes:
        reduction_axes: Those of the mean and the variance. The scale and the bias are always along
            the last.
    """

    _: dataclasses.KW_ONLY
    epsilon: float = 1e-6
    use_scale: bool = True
    use_bias: bool = True
    scale_init: nn.initializers.Initializer = nn.initializers.ones
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    reduction_axes: Axes = -1
    dtype: Any = None
    param_dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        if isinstance(self.epsilon, int | float):
            check("epsilon", NonNegative, self.epsilon)
        dtype, shape = features.dtype, features.shape[-1:]
        wide = features.astype(jnp.promote_types(dtype, jnp.float32))
        result = standardize(self.reduction_axes, self.epsilon, wide)
        if self.use_scale:
            scale = self.param("scale", self.scale_init, shape, self.param_dtype)
            result, dtype = result * scale, jnp.result_type(dtype, scale)
        if self.use_bias:
            bias = self.param("bias", self.bias_init, shape, self.param_dtype)
            result, dtype = result + bias, jnp.result_type(dtype, bias)
        return result.astype(self.dtype or jnp.result_type(dtype, float))


def _with_gain(axes: Axes, epsilon: float, values: jax.Array) -> tuple[jax.Array, jax.Array]:
    centered = values - values.mean(axes, keepdims=True)
    gain = jax.lax.rsqrt((centered * centered).mean(axes, keepdims=True) + epsilon)
    return centered * gain, gain


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def standardize(axes: Axes, epsilon: float, values: jax.Array) -> jax.Array:
    """To a mean of 0 and a variance of 1 along `axes`."""
    return _with_gain(axes, epsilon, values)[0]


@standardize.defjvp
def _derivative(
    axes: Axes, epsilon: float, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (standard, gain), [change] = _with_gain(axes, epsilon, *primals), tangents
    mean = functools.partial(jnp.mean, axis=axes, keepdims=True)
    return standard, gain * (change - mean(change) - standard * mean(standard * change))
