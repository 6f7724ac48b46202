"""What a snake between walls sees, turned so that it faces up."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.platforms import slice_at
from jaxrl.envs.grid import Board
from jaxrl.envs.snake.classic_state import ClassicSnakeState


def size(board: Board, sight: int) -> int:
    side = max(board.rows, board.columns)
    return 2 * (2 * sight + 1) ** 2 + 2 * (2 * side - 1) + 2 * side + 7


def observe(board: Board, sight: int, state: ClassicSnakeState) -> jax.Array:
    """float32[size], within ±1. docs/environments.md lists the entries."""
    side, heading = max(board.rows, board.columns), state.last_action
    last = np.array([board.rows - 1, board.columns - 1], np.int32)
    # A head that has hit a wall is shown where it was.
    head = jnp.clip(jnp.stack([state.row, state.column]).astype(jnp.int32), 0, last)

    def seen(down: Any, right: Any) -> tuple[jax.Array, jax.Array]:
        """How far a cell lies ahead of the head, and to its right."""
        down, right = down - head[0], right - head[1]
        return _by(heading, -down, right, down, -right), _by(heading, right, down, -right, -down)

    grid = state.body.reshape(board.rows, board.columns)
    walled = jnp.pad(grid, sight, constant_values=board.cells)
    window = slice_at(walled, head, (2 * sight + 1,) * 2)
    window = _by(heading, *(jnp.rot90(window, turns) for turns in range(4))).ravel()

    tail_cell = jnp.max(jnp.where(state.body == 1, np.arange(board.cells, dtype=board.dtype), 0))
    food, tail = (
        seen(*jnp.divmod(cell.astype(jnp.int32), board.columns))
        for cell in (jnp.where(state.food < board.cells, state.food, tail_cell), tail_cell)
    )
    corners = seen(0, 0), seen(*last)
    to_walls = jnp.maximum(corners[0][0], corners[1][0]), jnp.maximum(corners[0][1], corners[1][1])
    scalars = [
        *map(jnp.sign, food),
        *(x / side for x in (*food, *tail)),
        state.length / board.cells,
    ]
    parts = [
        window > 0,
        # The root tells the segments near the tail apart, which are the next to leave.
        jnp.sqrt(window.astype(jnp.float32) / board.cells),
        *(np.arange(1 - side, side) == offset for offset in food),
        *(np.arange(side) == distance for distance in to_walls),
        jnp.stack(scalars),
    ]
    # XLA may divide by multiplying with a reciprocal, which can land just above 1.
    return jnp.concatenate([jnp.minimum(part.astype(jnp.float32), 1) for part in parts])


def _by(heading: jax.Array, up: Any, right: Any, down: Any, left: Any) -> jax.Array:
    is_odd = heading & 1 > 0
    return jnp.where(heading < 2, jnp.where(is_odd, right, up), jnp.where(is_odd, left, down))
