"""The built-in feature networks."""

import dataclasses
import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, PlainlyAnnotated, check_fields
from jaxrl._checks.refusals import refuse
from jaxrl.core import spaces
from jaxrl.core.env import PRIVILEGED
from jaxrl.networks.conv import Conv
from jaxrl.networks.conv_stack import convolve
from jaxrl.networks.initializers import initializers
from jaxrl.networks.layer_norm import LayerNorm
from jaxrl.networks.privileged import without

Activation = Literal["relu", "tanh", "gelu", "silu", "elu", "leaky_relu"]

_LARGEST_UNSTRIDED_SIDE = 16


class MLP(PlainlyAnnotated, nn.Module):
    """Flattens any pytree into one vector and applies dense layers.

    Attributes:
        hidden: The width of each layer. With none, an agent is linear in its observation.
        activation: The function of that name in `flax.linen`.
        layer_norm: Whether each layer is normalised before its activation.
        orthogonal: Whether weights start orthogonal, with a gain of √2, and not LeCun normal.
        torch_init: Whether weights and biases start uniform within ±1 / √fan-in, as PyTorch's do.
            The output layers of DQN and PQN then do too. It cannot go with `orthogonal`.
    """

    hidden: tuple[Count, ...] = (128, 128)
    layer_norm: bool = True
    activation: Activation = "relu"
    orthogonal: bool = False
    _: dataclasses.KW_ONLY
    torch_init: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        _choose_one_initialisation(self)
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


class CNN(PlainlyAnnotated, nn.Module):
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
        _choose_one_initialisation(self)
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
        layers, activation = self._layers(), getattr(nn, self.activation)
        shape, modules = image.shape, []
        for index, (width, size, stride) in enumerate(layers):
            if stride == "auto":
                # Halving must skip no cell, and leave room for the later kernels.
                needed = 2 * sum(later - 1 for _, later, _ in layers[index + 1 :]) + size
                is_large = min(shape[:2]) > max(_LARGEST_UNSTRIDED_SIDE, needed)
                stride = 2 if is_large and size > 1 else 1
            padding: Any = "VALID" if index else "SAME"
            starts = initializers(size * size * shape[-1], self.orthogonal, self.torch_init)
            conv = Conv(width, size, padding, strides=stride, **starts)
            modules.append((conv, LayerNorm() if self.layer_norm else None))
            cut = size - 1 if index else 0
            shape = (*(math.ceil((side - cut) / stride) for side in shape[:2]), width)
        return convolve(modules, activation, image)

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


def _choose_one_initialisation(network: MLP | CNN) -> None:
    if network.orthogonal and network.torch_init:
        refuse("torch_init and orthogonal are two ways to start the weights; set one to false")
        object.__setattr__(network, "torch_init", False)  # a stored run with both began orthogonal


def default_network(space: spaces.Space) -> nn.Module:
    """The CNN if the observations hold images and it fits them all, and otherwise the MLP."""
    example = jax.eval_shape(lambda: spaces.encode(space, space.zeros()))
    sides = [min(shape[:2]) for shape in _image_shapes(example)]
    policy_sees_one = _image_shapes(without(example, [PRIVILEGED]))
    network = CNN() if policy_sees_one and min(sides) >= CNN().smallest_side else MLP()
    for shape in _image_shapes(spaces.as_tree(space), spaces.Box):
        is_likely = isinstance(network, CNN) and shape[0] < shape[1] == shape[2] >= 8
        if is_likely or _is_plainly_channels_first(shape):
            _refuse_channels_first(shape, "or else name a network")
    return network


def check_network(network: nn.Module, space: spaces.Space) -> None:
    """Refuses a built-in network that could not learn from observations of `space`."""
    if not isinstance(network, MLP | CNN):
        return
    widths = (*network.hidden, *network.channels) if isinstance(network, CNN) else network.hidden
    if network.layer_norm and 1 in widths:
        refuse(
            "network: layer_norm makes a layer of width 1 constant; widen it, or set layer_norm "
            "to false"
        )
    if isinstance(network, CNN):
        for shape in _image_shapes(spaces.as_tree(space), spaces.Box):
            if _is_plainly_channels_first(shape):
                _refuse_channels_first(shape, "or else use an MLP or a network of your own")


def _image_shapes(tree: Any, kind: type = object) -> list[tuple[int, ...]]:
    leaves: list[Any] = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, kind)]
    return [leaf.shape for leaf in leaves if len(leaf.shape) == 3]


def _is_plainly_channels_first(shape: tuple[int, ...]) -> bool:
    return min(shape[1:]) >= max(16, 3 * shape[0])


def _refuse_channels_first(shape: tuple[int, ...], otherwise: str) -> None:
    refuse(
        f"network: an observation of shape {list(shape)} looks channels-first, and would be read "
        f"as [height, width, channels], with {shape[2]} channels; return "
        f"jnp.moveaxis(image, 0, -1) from observe, {otherwise}"
    )
