"""What one snake sees."""

import jax
import jax.numpy as jnp

from jaxrl.envs.grid import reverse
from jaxrl.envs.snake.rules import Serpent, SnakeRules, SnakeState

NUM_PLANES = 5
NUM_SCALARS = 7


def planes(rules: SnakeRules, state: SnakeState, snake: Serpent) -> list[jax.Array]:
    """Five float32[cells]: foods, head, the cell behind the head, graded body, tail."""
    board, body = rules.board, snake.body
    behind = board.neighbor(snake.head, reverse(snake.heading))
    layers = [
        board.marks_any(state.foods),
        body == 1,
        board.marks(behind) & snake.alive & (state.step > 0),
        grade_by_index(body),
        (body == snake.length) & snake.alive,
    ]
    return [layer.astype(jnp.float32) for layer in layers]


def grade_by_index(body: jax.Array) -> jax.Array:
    """float32[cells]: `1 - i / (cells + 1)` at segment `i`; 0 off the body."""
    return jnp.where(body > 0, 1 - (body.astype(jnp.float32) - 1) / (len(body) + 1), 0)


def grade_by_length(body: jax.Array, length: jax.Array) -> jax.Array:
    """float32[cells]: 1 at the head, falling evenly towards 0.5 at the tail; 0 off the body."""
    behind_head = body.astype(jnp.float32) - 1
    return jnp.where(body > 0, 1 - behind_head * (0.5 / jnp.maximum(length, 1)), 0)


def egocentric(rules: SnakeRules, state: SnakeState, snake: Serpent) -> list[jax.Array]:
    """Body and foods around the head, float32[cells] each, then float32[7] of scalars."""
    board = rules.board
    # A food never lies under a body, so one shifted grid carries both.
    food_mark = jnp.asarray(board.cells + 1, board.dtype)
    grid = board.centered(
        jnp.where(board.marks_any(state.foods), food_mark, snake.body), snake.head
    )
    foods = grid == food_mark
    period = jnp.asarray(rules.hunger_period, jnp.int32)
    # 1 when the next move is a hungry one.
    hunger = ((state.step - 1) % jnp.maximum(period, 1) + 1) / jnp.maximum(period, 1)
    scalars = [
        *(snake.heading == heading for heading in range(4)),
        snake.length / board.cells,
        jnp.minimum(state.step / rules.move_limit, 1),
        jnp.where((period > 0) & (state.step > 0), hunger, 0),
    ]
    return [
        grade_by_length(jnp.where(foods, 0, grid), snake.length).astype(jnp.float32),
        foods.astype(jnp.float32),
        jnp.stack([scalar.astype(jnp.float32) for scalar in scalars]),
    ]
