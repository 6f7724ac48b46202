"""How the layers of the built-in networks start."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


class GivenWeights:
    """Marks a module that starts from weights that it was given, whatever the key."""


def initializers(fan_in: int, orthogonal: bool = False, torch_init: bool = False) -> dict[str, Any]:
    """The keywords for a dense layer or a convolution whose units have `fan_in` inputs each."""
    if torch_init:

        def uniform(key: jax.Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> jax.Array:
            unit = jax.random.uniform(key, shape, dtype, -1.0, 1.0)
            return unit * math.pow(fan_in, -0.5)

        return {"kernel_init": uniform, "bias_init": uniform}
    kernel = nn.initializers.orthogonal(2**0.5) if orthogonal else nn.initializers.lecun_normal()
    return {"kernel_init": kernel}
