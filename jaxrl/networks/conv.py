"""A convolution that trains fast on every platform."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.dtypes import promote_dtype

from jaxrl._checks.fields import Count, check
from jaxrl._checks.shapes import check_axes

Pair = tuple[int, int]


class Conv(nn.Module):
    """A convolution over `[..., height, width, channels]`.

    Its parameters and results are those of `flax.linen.Conv`. XLA's CPU backend is very slow at the
    gradient of a convolution inside a loop, so there it runs as shifted slices and one matrix
    multiplication. Other platforms use their native convolution.

    Attributes:
        kernel_size: One number for a square kernel, or its height and width.
        padding: `"SAME"`, `"VALID"`, or the cells before and after along each axis.
        strides: Unlike Flax's, it is a keyword only.
    """

    features: int
    kernel_size: int | Sequence[int] = 3
    padding: Literal["SAME", "VALID"] | Sequence[Pair] = "SAME"
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    _: dataclasses.KW_ONLY
    strides: int | Sequence[int] = 1
    kernel_dilation: int | Sequence[int] = 1
    use_bias: bool = True
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    dtype: Any = None
    param_dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        check_axes("image", image, "...", "height", "width", "channels")
        names = ("kernel_size", "strides", "kernel_dilation")
        size, strides, dilation = (_pair(name, getattr(self, name)) for name in names)
        shape = (*size, image.shape[-1], check("features", Count, self.features))
        kernel = self.param("kernel", self.kernel_init, shape, self.param_dtype)
        image, kernel = promote_dtype(image, kernel, dtype=self.dtype)

        margins = self._margins(image.shape[-3:-1], _reach(size, dilation), strides)
        if np.any(margins):
            image = jnp.pad(image, [*[(0, 0)] * (image.ndim - 3), *margins, (0, 0)])
        features: jax.Array = jax.lax.platform_dependent(
            image,
            kernel,
            cpu=functools.partial(as_matrix_product, strides=strides, dilation=dilation),
            default=functools.partial(as_convolution, strides=strides, dilation=dilation),
        )
        if not self.use_bias:
            return features
        bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
        return features + bias.astype(features.dtype)

    def _margins(self, sides: Sequence[int], reach: Sequence[int], strides: Pair) -> Any:
        if self.padding in ("SAME", "VALID"):
            return jax.lax.padtype_to_pads(sides, reach, strides, str(self.padding))
        if np.shape(self.padding) != (2, 2):  # such as Flax's third argument, the strides
            raise ValueError(
                'padding must be "SAME", "VALID" or two pairs such as ((1, 1), (1, 1)), got '
                f"{self.padding!r}; pass strides as a keyword"
            )
        return self.padding


def _pair(name: str, value: int | Sequence[int]) -> Pair:
    pair: Pair = check(name, tuple[Count, Count], value if np.ndim(value) else (value, value))
    return pair


def _reach(size: Sequence[int], dilation: Pair) -> list[int]:
    """The height and width that a dilated kernel covers."""
    return [(cells - 1) * gap + 1 for cells, gap in zip(size, dilation, strict=True)]


def as_matrix_product(
    image: jax.Array, kernel: jax.Array, strides: Pair = (1, 1), dilation: Pair = (1, 1)
) -> jax.Array:
    reach = _reach(kernel.shape[:2], dilation)
    height, width = image.shape[-3] - reach[0] + 1, image.shape[-2] - reach[1] + 1
    batch = image.shape[:-3]
    patches = [
        jax.lax.slice(  # indexing with a step would gather
            image,
            (*[0] * len(batch), down, right, 0),
            (*batch, down + height, right + width, image.shape[-1]),
            (*[1] * len(batch), *strides, 1),
        )
        for down in range(0, reach[0], dilation[0])
        for right in range(0, reach[1], dilation[1])
    ]
    return jnp.concatenate(patches, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def as_convolution(
    image: jax.Array, kernel: jax.Array, strides: Pair = (1, 1), dilation: Pair = (1, 1)
) -> jax.Array:
    batch, axes = image.reshape(-1, *image.shape[-3:]), ("NHWC", "HWIO", "NHWC")
    features = jax.lax.conv_general_dilated(
        batch, kernel, strides, "VALID", rhs_dilation=dilation, dimension_numbers=axes
    )
    return features.reshape(*image.shape[:-3], *features.shape[1:])
