"""Converts between states and plain Python positions, on the host."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jaxrl._checks.fields import Natural, check
from jaxrl.envs.grid import Board
from jaxrl.envs.snake.rules import Serpent, SnakeRules, SnakeState

Positions = Sequence[Sequence[int]]

_STRIDES = [(-1, 0), (1, 0), (0, -1), (0, 1)]
_Heading = Annotated[int, Field(ge=0, le=3)]


def build_serpent(board: Board, body: Positions, heading: int, eaten: int) -> Serpent:
    """A snake from its positions, head first. An empty body is a dead snake."""
    heading = check("heading", _Heading, heading)
    cells = _cells(board, "body", body)

    def ahead(cell: int, direction: int) -> int:
        (row, column), (down, right) = divmod(cell, board.columns), _STRIDES[direction]
        return (row + down) % board.rows * board.columns + (column + right) % board.columns

    for index, (front, back) in enumerate(itertools.pairwise(cells)):
        if all(ahead(back, direction) != front for direction in range(4)):
            raise ValueError(
                f"body must be connected, but {body[index + 1]} is no neighbour of {body[index]}"
            )
    if len(cells) > 1 and ahead(cells[1], heading) != cells[0]:
        raise ValueError(f"heading must lead from {body[1]} to the head {body[0]}, got {heading}")
    grid = np.zeros(board.cells, board.dtype)
    grid[cells] = np.arange(1, len(cells) + 1)
    return Serpent(
        body=jnp.asarray(grid),
        head=jnp.asarray(cells[0] if cells else 0, board.dtype),
        heading=jnp.asarray(heading, jnp.uint8),
        length=jnp.asarray(len(cells), board.dtype),
        eaten=jnp.asarray(check("eaten", Natural, eaten), jnp.int32),
    )


def build_state(rules: SnakeRules, snake: Serpent, foods: Positions, step: int) -> SnakeState:
    """Adds foods and the clock to one snake, or to a stack of them."""
    board = rules.board
    cells = _cells(board, "foods", foods)
    if len(cells) > rules.num_foods:
        raise ValueError(f"foods must number at most {rules.num_foods}, got {len(cells)}")
    if np.asarray(snake.body)[..., cells].any():
        raise ValueError(f"foods must not lie on a body, got {foods}")
    step = check("step", Natural, step)
    if step > rules.move_limit:
        raise ValueError(f"step must be at most the move limit, {rules.move_limit}, got {step}")
    cells += [board.cells] * (rules.num_foods - len(cells))
    return SnakeState(
        snake, jnp.asarray(np.array(cells, board.dtype)), jnp.asarray(step, jnp.int32)
    )


def describe_serpent(board: Board, snake: Serpent) -> dict[str, Any]:
    """The inverse of `build_serpent`."""
    grid = np.asarray(snake.body)
    cells = sorted(np.flatnonzero(grid), key=lambda cell: grid[cell])
    return {
        "body": positions(board, cells),
        "heading": int(snake.heading),
        "eaten": int(snake.eaten),
    }


def positions(board: Board, cells: Any) -> list[tuple[int, int]]:
    """`(row, column)` for each of `cells` that is on the board."""
    return [
        divmod(cell, board.columns) for cell in np.asarray(cells).tolist() if cell < board.cells
    ]


def _cells(board: Board, name: str, positions: Positions) -> list[int]:
    try:
        pairs = check(name, tuple[tuple[int, int], ...], positions)
    except ValueError:
        raise ValueError(
            f"{name} must be a list of (row, column) pairs, got {positions!r}"
        ) from None
    cells = []
    for row, column in pairs:
        if not (0 <= row < board.rows and 0 <= column < board.columns):
            size = f"{board.rows} × {board.columns}"
            raise ValueError(f"{name} must lie on the {size} board, got {(row, column)}")
        cells.append(row * board.columns + column)
    if len(set(cells)) < len(cells):
        raise ValueError(f"{name} must not hold a cell twice, got {positions}")
    return cells
