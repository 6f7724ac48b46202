"""Draws snakes and foods, in JAX, so that pictures can be jitted and mapped too."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.grid import Board

TILE = 16

_SQUARES = np.array([[22, 27, 34], [28, 34, 43]], np.float32)
_FOOD = np.array([248, 81, 73], np.float32)
_SNAKES = np.array(
    [
        [86, 211, 100],
        [88, 166, 255],
        [240, 200, 70],
        [210, 140, 255],
        [70, 215, 215],
        [255, 160, 80],
        [255, 150, 200],
        [200, 205, 215],
    ],
    np.float32,
)


def draw(board: Board, bodies: jax.Array, headings: jax.Array, foods: jax.Array) -> jax.Array:
    """uint8[rows * TILE, columns * TILE, 3], from `bodies` [snakes, cells] and `headings`."""
    shape = (board.rows, board.columns)
    down, right = np.mgrid[:TILE, :TILE] - (TILE - 1) / 2
    half = TILE / 2 - 2
    # For each heading: the distance along it, and across it, from the tile's centre.
    along, across = np.stack([-down, down, -right, right]), np.abs([right, right, down, down])

    def paint(image: jax.Array, where: jax.Array, color: jax.Array | np.ndarray) -> jax.Array:
        return jnp.where(where[..., None], color, image)

    def tiles(grid: jax.Array | np.ndarray) -> jax.Array:
        return jnp.asarray(grid).reshape(*shape, 1, 1)

    image = jnp.asarray(_SQUARES)[tiles(np.indices(shape).sum(axis=0) % 2)]
    image = paint(image, tiles(board.marks_any(foods)) & (np.hypot(down, right) < half), _FOOD)
    for index in range(len(bodies)):
        body = tiles(bodies[index]).astype(jnp.int32)
        covered = (np.abs(down) < half) & (np.abs(right) < half)
        for heading, (shift, axis) in enumerate([(1, 0), (-1, 0), (1, 1), (-1, 1)]):
            beside = jnp.roll(body, shift, axis)
            joined = (beside > 0) & (jnp.abs(beside - body) == 1)
            covered = covered | joined & (along[heading] > 0) & (across[heading] < half)
        shade = 1 - 0.55 * (body - 1) / jnp.maximum(body.max(), 4)
        color = jnp.where((body == 1)[..., None], 0.4 * _SNAKES[index] + 153, _SNAKES[index])
        image = paint(image, (body > 0) & covered, shade[..., None] * color)
        eyes = jnp.asarray((np.abs(along - 2.5) < 1.5) & (np.abs(across - 3) < 1))
        image = paint(image, (body == 1) & eyes[headings[index]], _SQUARES[0])
    pixels = image.transpose(0, 2, 1, 3, 4).reshape(board.rows * TILE, board.columns * TILE, 3)
    return pixels.astype(jnp.uint8)
