"""Draws smooth-edged shapes in JAX, so that pictures can be jitted and mapped too."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Color = tuple[int, int, int]
Point = tuple[Any, Any]

BACKGROUND = (22, 27, 34)
GRAY = (72, 79, 88)
WHITE = (230, 237, 243)
BLUE = (88, 166, 255)
GREEN = (86, 211, 100)
YELLOW = (240, 200, 70)


@dataclasses.dataclass(frozen=True)
class Canvas:
    """A window on the plane, with y upwards. A shape is each pixel's signed distance from it."""

    height: int
    width: int
    scale: float  # pixels in one unit of length
    center: tuple[float, float] = (0.0, 0.0)

    @property
    def x(self) -> jax.Array:
        """float32[1, width]"""
        offsets = jnp.arange(self.width, dtype=jnp.float32) - (self.width - 1) / 2
        return self.center[0] + offsets[None, :] / self.scale

    @property
    def y(self) -> jax.Array:
        """float32[height, 1]"""
        offsets = jnp.arange(self.height, dtype=jnp.float32) - (self.height - 1) / 2
        return self.center[1] - offsets[:, None] / self.scale

    def disc(self, center: Point, radius: float) -> jax.Array:
        return jnp.hypot(self.x - center[0], self.y - center[1]) - radius

    def box(self, center: Point, half_width: float, half_height: float) -> jax.Array:
        x, y = jnp.abs(self.x - center[0]), jnp.abs(self.y - center[1])
        return jnp.maximum(x - half_width, y - half_height)

    def rod(self, start: Point, end: Point, radius: float) -> jax.Array:
        """A line with round ends."""
        x, y = self.x - start[0], self.y - start[1]
        run, rise = end[0] - start[0], end[1] - start[1]
        along = jnp.clip((x * run + y * rise) / (run**2 + rise**2), 0, 1)
        return jnp.hypot(x - along * run, y - along * rise) - radius

    def paint(self, *layers: tuple[jax.Array, Color]) -> jax.Array:
        """uint8[height, width, 3]: the shapes in their colours, the last on top."""
        image = jnp.broadcast_to(np.array(BACKGROUND, np.float32), (self.height, self.width, 3))
        for distance, color in layers:
            cover = jnp.clip(0.5 - distance * self.scale, 0, 1)[..., None]
            image += cover * (np.array(color, np.float32) - image)
        return jnp.round(image).astype(jnp.uint8)
