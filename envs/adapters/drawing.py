"""Draws an observation that is a stack of planes. The suites' own renderers cannot be jitted."""

import colorsys

import jax
import jax.numpy as jnp
import numpy as np

_BACKGROUND = (22, 27, 34)
_SIDE = 192
_GOLDEN_RATIO = 0.618  # steps of hue that keep any number of colours apart


def draw_planes(planes: jax.Array) -> jax.Array:
    """uint8[height, width, 3] from [rows, columns, planes]. A cell shows its first set plane."""
    rows, columns, count = planes.shape
    hues = [colorsys.hsv_to_rgb((0.35 + i * _GOLDEN_RATIO) % 1, 0.6, 240) for i in range(count)]
    palette = jnp.asarray(np.array([*hues, _BACKGROUND]).astype(np.uint8))
    first = jnp.min(jnp.where(planes != 0, jnp.arange(count), count), axis=-1)
    tile = max(1, _SIDE // max(rows, columns))
    return palette[first].repeat(tile, axis=0).repeat(tile, axis=1)
