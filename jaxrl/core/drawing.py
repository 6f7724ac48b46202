"""Draws an observation, for an environment that has no picture of its own."""

import colorsys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import spaces

_BACKGROUND = np.array([22, 27, 34])
_IMAGE_SIDE = 192
_GOLDEN_RATIO = 0.618  # steps of hue that keep any number of colours apart


def draw_observation(space: spaces.Space, observation: Any) -> jax.Array:
    """uint8[height, width, 3]: the largest image in one player's `observation`, or else tiles."""
    boxes = jax.tree.leaves(spaces.as_tree(space))
    leaves = jax.tree.leaves(spaces.encode(space, observation))
    images = [
        jnp.atleast_3d(leaf)
        for box, leaf in zip(boxes, leaves, strict=True)
        if leaf.ndim == 3 or (leaf.ndim == 2 and box.dtype == np.uint8)
    ]
    if not images:
        return _draw_tiles(leaves)
    image = max(images, key=jnp.size)
    picture = _draw_pixels(image) if image.shape[-1] in (1, 3) else _draw_planes(image)
    return _enlarged(jnp.round(picture), _IMAGE_SIDE // max(image.shape[:2]))


def _draw_pixels(image: jax.Array) -> jax.Array:
    """Grey or RGB from 0 to 1. Values beyond that range widen it."""
    low, high = jnp.minimum(image.min(), 0), jnp.maximum(image.max(), 1)
    return jnp.broadcast_to(255 * (image - low) / (high - low), (*image.shape[:2], 3))


def _draw_planes(planes: jax.Array) -> jax.Array:
    """Each plane has a colour, and a cell shows the first of its strongest planes."""
    hues = (0.35 + _GOLDEN_RATIO * np.arange(planes.shape[-1])) % 1
    palette = jnp.array([colorsys.hsv_to_rgb(hue, 0.6, 240) for hue in hues], jnp.float32)
    strength = jnp.abs(planes) / jnp.maximum(jnp.abs(planes).max((0, 1)), 1)
    color = palette[strength.argmax(-1)]
    return jnp.asarray(_BACKGROUND) + strength.max(-1, keepdims=True) * (color - _BACKGROUND)


def _draw_tiles(leaves: list[jax.Array]) -> jax.Array:
    """A tile for each number. The largest matrix keeps its rows, and the other numbers follow."""
    leaves = sorted(leaves, key=lambda leaf: -leaf.size if leaf.ndim > 1 else 0)
    values = jnp.concatenate([leaf.ravel() for leaf in leaves])
    width = leaves[0][0].size if leaves[0].ndim > 1 else min(values.size, 16)
    tiles = jnp.tanh(jnp.pad(values, (0, -values.size % width))).reshape(-1, width, 1)
    colors = jnp.where(tiles > 0, jnp.array([255, 220, 60]), jnp.array([-60, -130, -255]))
    return _enlarged(tiles * colors, min(32, 256 // max(tiles.shape)))


def _enlarged(picture: jax.Array, factor: int) -> jax.Array:
    factor = max(1, factor)
    return picture.astype(jnp.uint8).repeat(factor, axis=0).repeat(factor, axis=1)
