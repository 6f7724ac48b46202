"""The options and the moves that every wrapping Snake game shares."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from jax.lax import rem

from jaxrl._checks.fields import Count, Finite, Natural
from jaxrl._compute.choices import any_of
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env
from jaxrl.envs.grid import DOWN, LEFT, RIGHT, UP, Board, reverse
from jaxrl.envs.snake import drawing

_MAX_CELLS = 2**16 - 2


@record
class Serpent:
    """One snake. Cells and lengths have the board's dtype, uint8 up to 254 cells."""

    body: jax.Array  # [cells]: 1 at the head, counting up to `length` at the tail; 0 elsewhere
    head: jax.Array  # []: a cell
    heading: jax.Array  # uint8[]
    length: jax.Array  # []: 0 once dead
    eaten: jax.Array  # int32[]

    @property
    def alive(self) -> jax.Array:
        return self.length > 0


@record
class SnakeState:
    snake: Serpent  # in the arena, with a leading player axis
    foods: jax.Array  # [num_foods]: cells; the number of cells for a food that found no room
    step: jax.Array  # int32[]: moves made


def staying(body: jax.Array, length: jax.Array) -> jax.Array:
    """bool[cells]: the cells of `body` that a snake still holds after a move to `length`."""
    return (body > 0) & (body < length)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SnakeRules(Env):
    """See `Snake` for the meaning of the options."""

    rows: Count = static(7)
    columns: Count = static(11)
    num_foods: Count = static(2)
    observation: Literal["planes", "egocentric"] = static("planes")
    hunger_period: Natural = 40
    move_limit: Count = 200
    food_reward: Finite = 1.0
    step_reward: Finite = 0.001
    death_reward: Finite = 0.0
    finish_reward: Finite = 1.0

    controls: ClassVar[Mapping[str, int]] = {"up": UP, "down": DOWN, "left": LEFT, "right": RIGHT}
    tile_size: ClassVar[int | None] = drawing.TILE

    def _check_room(self, num_snakes: int) -> None:
        needed, size = num_snakes + self.num_foods, f"{self.rows} × {self.columns}"
        if not needed <= self.board.cells <= _MAX_CELLS:
            raise ValueError(
                f"rows × columns must be from {needed} (a cell for each snake and food) "
                f"to {_MAX_CELLS}, got {size}"
            )

    @property
    def board(self) -> Board:
        return Board(self.rows, self.columns)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(4)

    def action_mask(self, state: SnakeState) -> jax.Array:
        backwards: jax.Array = reverse(state.snake.heading)
        return jnp.arange(4, dtype=jnp.uint8) != backwards[..., None]

    def _spawn(self, cell: jax.Array, word: jax.Array) -> Serpent:
        board = self.board
        return Serpent(
            body=board.marks(cell).astype(board.dtype),
            head=cell,
            heading=(word >> 30).astype(jnp.uint8),
            length=jnp.ones((), board.dtype),
            eaten=jnp.zeros((), jnp.int32),
        )

    def _aim(self, snake: Serpent, action: Any) -> tuple[jax.Array, jax.Array]:
        """The heading after `action`, and the cell that the head enters."""
        action = jnp.asarray(action)
        if action.shape != () or not jnp.issubdtype(action.dtype, jnp.integer):
            raise ValueError(f"action must be one integer a snake, got {jax.typeof(action)}")
        turns = (action >= 0) & (action < 4) & (action != reverse(snake.heading))
        heading = jnp.where(turns, action.astype(jnp.uint8), snake.heading)
        return heading, self.board.neighbor(snake.head, heading)

    def _move(
        self,
        state: SnakeState,
        snake: Serpent,
        heading: jax.Array,
        head: jax.Array,
        crashed: jax.Array,
    ) -> tuple[Serpent, jax.Array]:
        """Advances, feeds and starves one snake. Also returns whether it ate."""
        board = self.board
        moves = snake.alive & ~crashed
        ate = moves & any_of(state.foods == head)
        period = jnp.asarray(self.hunger_period, jnp.int32)
        hungry = (period > 0) & (state.step > 0) & (rem(state.step, jnp.maximum(period, 1)) == 0)
        length = jnp.where(moves, snake.length + ate - hungry, 0)
        # No change of value. XLA keeps a remainder, and would work the rest out in each cell loop.
        length = rem(length, jnp.asarray(board.cells + 1, board.dtype))
        body = jnp.where(
            staying(snake.body, length), snake.body + 1, board.marks(head) & (length > 0)
        )
        return Serpent(body, head, heading, length, snake.eaten + ate), ate

    def _replace_food(
        self, word: jax.Array, foods: jax.Array, eaten: jax.Array, occupied: jax.Array
    ) -> jax.Array:
        """Moves the food marked in `eaten`, bool[num_foods], if any, to an empty cell."""
        return jnp.where(eaten, self.board.empty_cell(word, ~occupied, list(foods)), foods)

    def _reward(self, alive: jax.Array, ate: jax.Array, finished: jax.Array) -> jax.Array:
        bonus = self.finish_reward * self.num_foods + self.step_reward * self.move_limit
        earned = ate * self.food_reward + jnp.where(finished, bonus, self.step_reward)
        return jnp.where(alive, earned, self.death_reward).astype(jnp.float32)
