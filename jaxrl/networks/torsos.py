"""The built-in feature networks."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core import spaces
from jaxrl.core.fields import Count, check_fields
from jaxrl.networks.conv import Conv
from jaxrl.networks.layer_norm import LayerNorm


class MLP(nn.Module):
    """Flattens any pytree into one vector and applies dense layers.

    Attributes:
        hidden: The width of each layer. With none, an agent is linear in its observation.
        layer_norm: Whether each layer is normalised before its activation.
        orthogonal: Whether weights start orthogonal, with a gain of √2, and not LeCun normal.
    """

    hidden: tuple[Count, ...] = (128, 128)
    layer_norm: bool = True
    activation: Literal["relu", "tanh"] = "relu"
    orthogonal: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        super().__post_init__()

    @nn.compact
    def __call__(self, observation: Any) -> jax.Array:
        features = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(observation)])
        for width in self.hidden:
            features = nn.Dense(width, kernel_init=_initializer(self.orthogonal))(features)
            if self.layer_norm:
                features = LayerNorm()(features)
            features = getattr(nn, self.activation)(features)
        return features


class CNN(nn.Module):
    """3 × 3 ReLU convolutions, only the first padded, then dense layers. The default is RLOP's.

    Each leaf of shape `[height, width, channels]` gets convolutions of its own. Other leaves join
    at the first dense layer. `layer_norm` and `orthogonal` are as in `MLP`, for every layer.
    """

    channels: tuple[Count, ...] = (16, 32, 64)
    hidden: tuple[Count, ...] = (256,)
    layer_norm: bool = False
    orthogonal: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        super().__post_init__()

    @property
    def smallest_side(self) -> int:
        """Each unpadded convolution takes a cell off every edge."""
        return 2 * len(self.channels) - 1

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
        return MLP(self.hidden, self.layer_norm, orthogonal=self.orthogonal)(features)

    def _convolve(self, image: jax.Array) -> jax.Array:
        for index, width in enumerate(self.channels):
            image = Conv(width, 3, "VALID" if index else "SAME", _initializer(self.orthogonal))(
                image
            )
            image = nn.relu(LayerNorm()(image) if self.layer_norm else image)
        return image


def _initializer(orthogonal: bool) -> nn.initializers.Initializer:
    return nn.initializers.orthogonal(2**0.5) if orthogonal else nn.initializers.lecun_normal()


def default_network(space: spaces.Space) -> nn.Module:
    """The CNN if the observations hold images and it fits them all, and otherwise the MLP."""
    example = jax.eval_shape(lambda: spaces.encode(space, space.zeros()))
    sides = [min(leaf.shape[:2]) for leaf in jax.tree.leaves(example) if leaf.ndim == 3]
    return CNN() if sides and min(sides) >= CNN().smallest_side else MLP()
