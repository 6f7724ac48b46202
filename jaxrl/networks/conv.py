"""A convolution that trains fast on every platform."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp


class Conv(nn.Module):
    """A square convolution with stride 1 over `[..., height, width, channels]`.

    Its parameters and results are those of `flax.linen.Conv`. XLA's CPU backend is very slow at the
    gradient of a convolution inside a loop, so there it runs as shifted slices and one matrix
    product. Other platforms use their native convolution.
    """

    features: int
    kernel_size: int = 3
    padding: Literal["SAME", "VALID"] = "SAME"
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        size = self.kernel_size
        shape = (size, size, image.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        image = image.astype(jnp.promote_types(image.dtype, kernel.dtype))
        if self.padding == "SAME":
            margin = ((size - 1) // 2, size // 2)
            image = jnp.pad(image, [(0, 0)] * (image.ndim - 3) + [margin, margin, (0, 0)])
        features: jax.Array = jax.lax.platform_dependent(
            image, kernel.astype(image.dtype), cpu=as_matrix_product, default=as_convolution
        )
        return features + bias


def as_matrix_product(image: jax.Array, kernel: jax.Array) -> jax.Array:
    size = len(kernel)
    height, width = image.shape[-3] - size + 1, image.shape[-2] - size + 1
    patches = jnp.concatenate(
        [
            image[..., down : down + height, right : right + width, :]
            for down in range(size)
            for right in range(size)
        ],
        axis=-1,
    )
    return patches @ kernel.reshape(-1, kernel.shape[-1])


def as_convolution(image: jax.Array, kernel: jax.Array) -> jax.Array:
    batch = image.reshape(-1, *image.shape[-3:])
    features = jax.lax.conv_general_dilated(
        batch, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return features.reshape(*image.shape[:-3], *features.shape[1:])
