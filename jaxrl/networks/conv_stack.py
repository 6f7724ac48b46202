"""Convolutions with their normalisations and activations, in the layout that suits the platform."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._compute.batching import with_batch_form
from jaxrl.networks.conv import Conv
from jaxrl.networks.layer_norm import LayerNorm, standardize

Layer = tuple[Conv, LayerNorm | None]
Activation = Callable[[jax.Array], jax.Array]

_LEAST_BATCH = 16  # floats in the widest vector register


def _in_turn(layers: Sequence[Layer], activation: Activation, image: jax.Array) -> jax.Array:
    """`[height, width, channels]` through bound modules, as one vector."""
    for conv, norm in layers:
        image = activation(norm(conv(image)) if norm else conv(image))
    return image.ravel()


def convolve(layers: Sequence[Layer], activation: Activation, image: jax.Array) -> jax.Array:
    """`_in_turn`, for the layers that `CNN` makes: with biases and scales, and no `dtype`.

    XLA vectorises a CPU's loops along the last axis, and an image has few channels. So there a
    batch goes last, which takes two thirds of the time for a small network.
    """
    if not isinstance(image, jax.core.Tracer) or not all(map(_can_bypass, jax.tree.leaves(layers))):
        return _in_turn(layers, activation, image)
    variables = jax.tree.map(lambda module: nn.meta.unbox(module.variables), layers)
    layers = jax.tree.map(lambda module: module.clone(), layers)

    def single(image: jax.Array, variables: Any) -> jax.Array:
        return _in_turn(jax.tree.map(nn.Module.bind, layers, variables), activation, image)

    def batched(axes: Any, images: jax.Array, variables: Any) -> jax.Array:
        mapped, leaves = jax.vmap(single, axes), jax.tree.leaves((images, variables))
        shares_kernels = all(conv["params"]["kernel"].ndim == 4 for conv, _ in variables)
        is_float32 = all(leaf.dtype == jnp.float32 for leaf in leaves)
        if not (shares_kernels and is_float32 and _is_plain_batch(images)):
            return mapped(images, variables)
        on_cpu = functools.partial(_with_batch_last, layers, activation)
        found: jax.Array = jax.lax.platform_dependent(images, variables, cpu=on_cpu, default=mapped)
        return found

    return with_batch_form(single, batched, image, variables)


def _can_bypass(module: nn.Module) -> bool:
    """Whether it has its variables, and nobody captures or intercepts its calls."""
    # Flax has no public way to ask. Without this name, every call counts as intercepted.
    is_intercepted = getattr(nn.module, "_global_interceptor_stack", True)
    is_written = any(map(module.is_mutable_collection, ("params", "intermediates")))
    return bool(module.variables) and not (is_intercepted or is_written)


def _is_plain_batch(images: jax.Array) -> bool:
    """Of a known size, which an export's is not, and with no axis that is explicitly sharded."""
    size, spec = images.shape[0], jax.typeof(images).sharding.spec
    return images.ndim == 4 and isinstance(size, int) and size >= _LEAST_BATCH and not any(spec)


def _with_batch_last(
    layers: Sequence[Layer], activation: Activation, images: jax.Array, variables: Any
) -> jax.Array:
    def per_channel(own: Any, name: str) -> Any:
        vector = own["params"][name].T  # `map_network` gives each image a copy
        return vector.reshape(len(vector), 1, 1, -1)

    maps = images.transpose(3, 1, 2, 0)  # [channels, height, width, batch]
    for (conv, norm), (conv_variables, norm_variables) in zip(layers, variables, strict=True):
        patches = jnp.concatenate(conv._patches(maps, first_axis=1))
        kernel = conv_variables["params"]["kernel"].reshape(len(patches), -1)
        maps = (kernel.T @ patches.reshape(len(patches), -1)).reshape(-1, *patches.shape[1:])
        maps += per_channel(conv_variables, "bias")
        if norm:
            maps = standardize(0, norm.epsilon, maps) * per_channel(norm_variables, "scale")
            maps += per_channel(norm_variables, "bias")
        maps = activation(maps)
    return maps.transpose(1, 2, 0, 3).reshape(-1, len(images)).T
