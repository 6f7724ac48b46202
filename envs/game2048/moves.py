"""Slides a board of exponents, uint8[4, 4]: 0 for an empty cell, `n` for the tile `2**n`."""

import jax
import jax.numpy as jnp

UP, RIGHT, DOWN, LEFT = range(4)
SIDE = 4


def value(exponent: jax.Array) -> jax.Array:
    """int32[...]: the number on a tile, or 0."""
    return (exponent > 0).astype(jnp.int32) << exponent.astype(jnp.int32)


def slide(board: jax.Array, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The board after a move, and int32[], the sum of the tiles that merging made."""
    sideways = (direction == LEFT) | (direction == RIGHT)
    backwards = (direction == RIGHT) | (direction == DOWN)
    board = jnp.where(sideways, board.T, board)
    board, points = _slide_up(jnp.where(backwards, board[::-1], board))
    board = jnp.where(backwards, board[::-1], board)
    return jnp.where(sideways, board.T, board), points


def possible(board: jax.Array) -> jax.Array:
    """bool[4]: the directions that change the board, found without making the moves."""

    def moves(source: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.any((source > 0) & ((target == 0) | (target == source)))

    upper, lower, left, right = board[:-1], board[1:], board[:, :-1], board[:, 1:]
    return jnp.stack(
        [moves(lower, upper), moves(left, right), moves(upper, lower), moves(right, left)]
    )


def _slide_up(board: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Handles all columns at once with a fixed run of selects: no sort, scatter or loop."""
    rows, empty = list(board), jnp.zeros_like(board[0])

    def pull_up(start: int, where: jax.Array) -> None:
        """Drops row `start` of the columns marked in `where`, and lifts what is below it."""
        below = [*rows[start + 1 :], empty]
        rows[start:] = [jnp.where(where, x, y) for x, y in zip(below, rows[start:], strict=True)]

    for index in reversed(range(SIDE - 1)):
        pull_up(index, rows[index] == 0)
    made = []
    for index in range(SIDE - 1):
        merges = (rows[index] > 0) & (rows[index] == rows[index + 1])
        rows[index] += merges
        made.append(value(rows[index] * merges))
        pull_up(index + 1, merges)
    return jnp.stack(rows), jnp.sum(jnp.stack(made), dtype=jnp.int32)
