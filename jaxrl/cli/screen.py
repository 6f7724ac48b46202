"""Draws an environment's frames with half-block characters, two pixels to a character."""

import numpy as np
from PIL import Image
from rich.color import Color
from rich.style import Style
from rich.text import Text

from jaxrl.core.env import Env

_RESERVED_LINES = 5
_MAX_COLUMNS = 80
_MAX_PIXELS_A_TILE = 4


class Screen:
    def __init__(self, env: Env) -> None:
        self._tile_size = env.unwrapped.tile_size

    def draw(self, frame: np.ndarray, terminal_size: tuple[int, int]) -> Text:
        """`frame` is uint8[height, width, 3]; `terminal_size` is in columns and lines."""
        height, width, _ = frame.shape
        room = min(terminal_size[0], _MAX_COLUMNS), 2 * max(terminal_size[1] - _RESERVED_LINES, 1)
        scale = min(room[0] / width, room[1] / height)
        tile = self._tile_size
        if tile is not None and scale * tile >= 1:
            # One colour for each cell, from its centre: details finer than that only blur.
            zoom = min(int(scale * tile), _MAX_PIXELS_A_TILE)
            pixels = frame[tile // 2 :: tile, tile // 2 :: tile].repeat(zoom, 0).repeat(zoom, 1)
        else:
            size = max(1, int(width * scale)), max(1, int(height * scale))
            pixels = np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BOX))

        lines = []
        for top in range(0, len(pixels), 2):
            line = Text()
            for column in pixels[top : top + 2].swapaxes(0, 1).tolist():
                upper, *lower = (Color.from_rgb(*pixel) for pixel in column)
                line.append("▀", Style(color=upper, bgcolor=lower[0] if lower else None))
            lines.append(line)
        return Text("\n").join(lines)
