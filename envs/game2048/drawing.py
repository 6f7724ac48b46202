"""Draws a board of 2048, in JAX, by looking its tiles up in a sheet of pictures."""

import colorsys
import functools

import jax
import jax.numpy as jnp
import numpy as np

TILE = 64

_LARGEST_EXPONENT = 17  # no game on sixteen cells gets further
_BACKGROUND, _EMPTY = (22, 27, 34), (38, 45, 55)
_GAP = 2
# The digits 0 to 9, each three dots wide and five high.
_FONT = (
    "### .#. ### ### #.# ### ### ### ### ###",
    "#.# ##. ..# ..# #.# #.. #.. ..# #.# #.#",
    "#.# .#. ### ### ### ### ### ..# ### ###",
    "#.# .#. #.. ..# ..# ..# #.# ..# #.# ..#",
    "### ### ### ### ..# ### ### ..# ### ###",
)


def draw(board: jax.Array) -> jax.Array:
    """uint8[4 * TILE, 4 * TILE, 3], from exponents."""
    tiles = jnp.asarray(_sheet())[board]
    return tiles.transpose(0, 2, 1, 3, 4).reshape(len(board) * TILE, len(board) * TILE, 3)


@functools.cache
def _sheet() -> np.ndarray:
    """uint8[exponents, TILE, TILE, 3]"""
    sheet = np.full((_LARGEST_EXPONENT + 1, TILE, TILE, 3), _BACKGROUND, np.uint8)
    faces = sheet[:, _GAP:-_GAP, _GAP:-_GAP]
    faces[0] = _EMPTY
    for exponent, face in enumerate(faces[1:], start=1):
        hue, saturation = (0.2 - 0.06 * exponent) % 1, min(0.1 + 0.1 * exponent, 0.6)
        face[:] = colorsys.hsv_to_rgb(hue, saturation, 240)
        dots = _lettering(2**exponent)
        zoom = min(5, (len(face) - 6) // dots.shape[1])
        rows, columns = np.nonzero(dots.repeat(zoom, axis=0).repeat(zoom, axis=1))
        top, left = ((len(face) - zoom * size) // 2 for size in dots.shape)
        face[top + rows, left + columns] = _BACKGROUND
    return sheet


def _lettering(number: int) -> np.ndarray:
    """bool[5, width]: the dots of `number`."""
    lines = [".".join(line.split()[int(digit)] for digit in str(number)) for line in _FONT]
    return np.array([[dot == "#" for dot in line] for line in lines])
