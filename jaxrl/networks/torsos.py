"""The built-in feature networks."""

import dataclasses
import warnings
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core import spaces
from jaxrl.core.fields import Count, check_fields
from jaxrl.networks.conv import Conv
from jaxrl.networks.initializers import initializers
from jaxrl.networks.layer_norm import LayerNorm

Activation = Literal["relu", "tanh", "gelu", "silu", "elu", "leaky_relu"]

_LARGEST_UNSTRIDED_SIDE = 16


class MLP(nn.Module):
    """Flattens any pytree into one vector and applies dense layers.

    Attributes:
        hidden: The width of each layer. With none, an agent is linear in its observation.
        activation: The function of that name in `flax.linen`.
        layer_norm: Whether each layer is normalised before its activation.
        orthogonal: Whether weights start orthogonal, with a gain of √2, and not LeCun normal.
        torch_init: Whether weights and biases start uniform within ±1 / √fan-in, as PyTorch's do.
            The output layers of DQN and PQN then do too. `orthogonal` overrides it.
    """

    hidden: tuple[Count, ...] = (128, 128)
    layer_norm: bool = True
    activation: Activation = "relu"
    orthogonal: bool = False
    _: dataclasses.KW_ONLY
    torch_init: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        _warn_of_two_initialisations(self)
        super().__post_init__()

    @nn.compact
    def __call__(self, observation: Any) -> jax.Array:
        features = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(observation)])
        for width in self.hidden:
            starts = initializers(features.size, self.orthogonal, self.torch_init)
            features = nn.Dense(width, **starts)(features)
            if self.layer_norm:
                features = LayerNorm()(features)
            features = getattr(nn, self.activation)(features)
        return features


class CNN(nn.Module):
    """Convolutions, only the first padded, then dense layers.

    Each leaf of shape `[height, width, channels]` gets convolutions of its own. Other leaves join
    at the first dense layer. `layer_norm`, `orthogonal`, `torch_init` and `activation` are as in
    `MLP`, for every layer.

    Attributes:
        channels: The width of each convolution.
        hidden: The width of each dense layer.
        kernel_sizes: One for all convolutions, or one for each.
        strides: Likewise. With `"auto"`, a convolution halves a map whose sides are both over 16
            cells, which leaves 9 × 9 of an 84 × 84 image.
    """

    channels: tuple[Count, ...] = (16, 32, 64)
    hidden: tuple[Count, ...] = (256,)
    layer_norm: bool = False
    orthogonal: bool = False
    _: dataclasses.KW_ONLY
    kernel_sizes: Count | tuple[Count, ...] = 3
    strides: Count | tuple[Count, ...] | Literal["auto"] = "auto"
    activation: Activation = "relu"
    torch_init: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        _warn_of_two_initialisations(self)
        self._layers()
        super().__post_init__()

    @property
    def smallest_side(self) -> int:
        """Of an image that leaves at least one cell after the last convolution."""
        side = 1
        for index, (_, size, stride) in reversed(list(enumerate(self._layers()))):
            side = (side - 1) * (1 if stride == "auto" else stride) + (size if index else 1)
        return side

    @nn.compact
    def __call__(self, observation: Any) -> jax.Array:
        leaves = jax.tree.leaves(observation)
        images = [leaf.shape for leaf in leaves if leaf.ndim == 3]
        if not images or any(min(shape[:2]) < self.smallest_side for shape in images):
            side, shapes = self.smallest_side, [leaf.shape for leaf in leaves]
            raise ValueError(
                f"network: this CNN needs images of at least [{side}, {side}, channels], got "
                f"{shapes}; use an MLP or fewer convolutions"
            )
        features = [self._convolve(leaf) if leaf.ndim == 3 else leaf for leaf in leaves]
        options = self.hidden, self.layer_norm, self.activation, self.orthogonal
        return MLP(*options, torch_init=self.torch_init)(features)

    def _convolve(self, image: jax.Array) -> jax.Array:
        layers = self._layers()
        for index, (width, size, stride) in enumerate(layers):
            if stride == "auto":
                # Halving must skip no cell, and leave room for the later kernels.
                needed = 2 * sum(later - 1 for _, later, _ in layers[index + 1 :]) + size
                is_large = min(image.shape[:2]) > max(_LARGEST_UNSTRIDED_SIDE, needed)
                stride = 2 if is_large and size > 1 else 1
            padding: Any = "VALID" if index else "SAME"
            starts = initializers(size * size * image.shape[-1], self.orthogonal, self.torch_init)
            image = Conv(width, size, padding, strides=stride, **starts)(image)
            image = getattr(nn, self.activation)(LayerNorm()(image) if self.layer_norm else image)
        return image

    @nn.nowrap
    def _layers(self) -> list[tuple[int, int, Any]]:
        """The channels, the kernel size and the stride of each convolution."""

        def for_each(name: str) -> Any:
            value, count = getattr(self, name), len(self.channels)
            if isinstance(value, tuple) and len(value) != count:
                raise ValueError(
                    f"{name} must be one number, or one for each of the {count} channels, "
                    f"got {list(value)}"
                )
            return value if isinstance(value, tuple) else (value,) * count

        return list(zip(self.channels, for_each("kernel_sizes"), for_each("strides"), strict=True))


def _warn_of_two_initialisations(network: MLP | CNN) -> None:
    # No error, so that `orthogonal` can still be set on a preset that has `torch_init`.
    if network.orthogonal and network.torch_init:
        warnings.warn(
            "network: orthogonal, which PPO's default has, overrides torch_init; set one to false",
            stacklevel=1,
        )


def default_network(space: spaces.Space) -> nn.Module:
    """The CNN if the observations hold images and it fits them all, and otherwise the MLP."""
    example = jax.eval_shape(lambda: spaces.encode(space, space.zeros()))
    sides = [min(leaf.shape[:2]) for leaf in jax.tree.leaves(example) if leaf.ndim == 3]
    return CNN() if sides and min(sides) >= CNN().smallest_side else MLP()


def warn_of_channels_first(space: spaces.Space) -> None:
    """Warns of an image whose first axis is far more likely to be its channels than its height."""
    for leaf in jax.tree.leaves(spaces.as_tree(space)):
        if len(leaf.shape) == 3 and isinstance(leaf, spaces.Box):
            first, height, width = leaf.shape
            side = min(height, width)
            if (height == width >= 8 and first < side) or side >= max(16, 3 * first):
                warnings.warn(
                    f"an observation of shape {list(leaf.shape)} looks channels-first, and is read "
                    f"as [height, width, channels], with {width} channels; if it is, return "
                    "jnp.moveaxis(image, 0, -1) from observe",
                    stacklevel=4,
                )
