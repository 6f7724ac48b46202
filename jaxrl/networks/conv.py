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
        size, strides, dilation = self._geometry()
        shape = (*size, image.shape[-1], check("features", Count, self.features))
        kernel = self.param("kernel", self.kernel_init, shape, self.param_dtype)
        image, kernel = promote_dtype(image, kernel, dtype=self.dtype)

        features: jax.Array = jax.lax.platform_dependent(
            self._padded(image, image.ndim - 3),
            kernel,
            cpu=functools.partial(as_matrix_product, strides=strides, dilation=dilation),
            default=functools.partial(as_convolution, strides=strides, dilation=dilation),
        )
        if not self.use_bias:
            return features
        bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
        return features + bias.astype(features.dtype)

    @nn.nowrap
    def _patches(self, image: jax.Array, first_axis: int) -> list[jax.Array]:
        """A slice of `image` for each cell of the kernel, by rows. Its height is `first_axis`."""
        return _shifted(self._padded(image, first_axis), first_axis, *self._geometry())

    @nn.nowrap
    def _geometry(self) -> list[Pair]:
        names = ("kernel_size", "strides", "kernel_dilation")
        return [_pair(name, getattr(self, name)) for name in names]

    @nn.nowrap
    def _padded(self, image: jax.Array, first_axis: int) -> jax.Array:
        (size, strides, dilation), axes = self._geometry(), slice(first_axis, first_axis + 2)
        margins = [(0, 0)] * image.ndim
        margins[axes] = self._margins(image.shape[axes], _reach(size, dilation), strides)
        return jnp.pad(image, margins) if np.any(margins) else image

    @nn.nowrap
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


def _shifted(
    image: jax.Array, first_axis: int, size: Sequence[int], strides: Pair, dilation: Pair
) -> list[jax.Array]:
    def along(axis: int, image: jax.Array) -> list[jax.Array]:
        reach, place = _reach(size, dilation)[axis], first_axis + axis
        length = image.shape[place] - reach + 1
        return [  # indexing with a step would gather
            jax.lax.slice_in_dim(image, start, start + length, strides[axis], place)
            for start in range(0, reach, dilation[axis])
        ]

    return [cells for rows in along(0, image) for cells in along(1, rows)]


def as_matrix_product(
    image: jax.Array, kernel: jax.Array, strides: Pair = (1, 1), dilation: Pair = (1, 1)
) -> jax.Array:
    patches = _shifted(image, image.ndim - 3, kernel.shape[:2], strides, dilation)
    return jnp.concatenate(patches, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def as_convolution(
    image: jax.Array, kernel: jax.Array, strides: Pair = (1, 1), dilation: Pair = (1, 1)
) -> jax.Array:
    batch, axes = image.reshape(-1, *image.shape[-3:]), ("NHWC", "HWIO", "NHWC")
    features = jax.lax.conv_general_dilated(
        batch, kernel, strides, "VALID", rhs_dilation=dilation, dimension_numbers=axes
    )
    return features.reshape(*image.shape[:-3], *features.shape[1:])
