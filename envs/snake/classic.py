"""Snake between walls, by the rules of Jumanji's Snake-v1."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jaxrl._checks.fields import Count
from jaxrl._compute.hashing import hash_words
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.env import Env, Outcome
from jaxrl.envs.episodes import as_choice, timed_outcome
from jaxrl.envs.grid import DOWN, LEFT, RIGHT, UP, Board
from jaxrl.envs.snake import drawing, turning_view
from jaxrl.envs.snake.classic_state import ClassicSnakeState

_MAX_CELLS = 2**15 - 1
# The heading of each action, in the numbering that `drawing` uses.
_HEADINGS = np.array([UP, RIGHT, DOWN, LEFT], np.uint8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassicSnake(Env):
    """Snake between walls, with one food and no hunger, as in Jumanji's Snake-v1.

    Observation: float32[rows, columns, 5]: body, head, tail, food, and the body graded from
    `1 / length` at the tail to 1 at the head. The snake starts at length 1, and it and every food
    lie on uniform empty cells.

    Actions: 0 up, 1 right, 2 down, 3 left. The mask excludes the fatal ones, so it is all false for
    a trapped snake. The tail's cell is free to enter, so a snake of length 1 or 2 may turn back.

    Reward: 1 for each food.

    Episode end: `terminated` on hitting a wall or the body, and on filling the board; `truncated`
    after `max_steps`, where Jumanji terminates.

    Attributes:
        observation: `"egocentric"` is a vector that turns with the snake, which starts facing up.
            The actions are then 0 left, 1 straight and 2 right, and the totals include `filled`,
            `crashed` and `moves_to_fill`.
        sight: The cells that the egocentric view shows on each side of the head.
    """

    rows: Count = static(12)
    columns: Count = static(12)
    max_steps: Count = 4000
    observation: Literal["planes", "egocentric"] = static("planes")
    sight: Annotated[int, Field(ge=1, le=64)] = static(5)

    controls: ClassVar[Mapping[str, int]] = {"up": 0, "right": 1, "down": 2, "left": 3}
    tile_size: ClassVar[int | None] = drawing.TILE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.observation == "egocentric":
            object.__setattr__(self, "controls", {"left": 0, "up": 1, "right": 2})
        if not 2 <= self.board.cells <= _MAX_CELLS:
            raise ValueError(
                f"rows × columns must be from 2 (a cell for the snake and one for the food) "
                f"to {_MAX_CELLS}, got {self.rows} × {self.columns}"
            )

    @property
    def board(self) -> Board:
        return Board(self.rows, self.columns)

    @property
    def fully_observed(self) -> bool:
        return self.observation == "planes" or self.sight >= max(self.rows, self.columns) - 1

    @property
    def observation_space(self) -> spaces.Box:
        if self.observation == "egocentric":
            return spaces.Box(-1.0, 1.0, (turning_view.size(self.board, self.sight),))
        return spaces.Box(0.0, 1.0, (self.rows, self.columns, 5))

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(3 if self.observation == "egocentric" else 4)

    def reset(self, key: jax.Array) -> ClassicSnakeState:
        board = self.board
        head, food = board.distinct_cells(hash_words(key, 2))
        row, column = jnp.divmod(head.astype(jnp.int16), self.columns)
        return ClassicSnakeState(
            body=board.marks(head).astype(board.dtype),
            row=row,
            column=column,
            length=jnp.ones((), board.dtype),
            food=food,
            last_action=jnp.zeros((), jnp.uint8),
            step=jnp.zeros((), jnp.int32),
        )

    def step(
        self, key: jax.Array, state: ClassicSnakeState, action: Any
    ) -> tuple[ClassicSnakeState, Outcome]:
        board, action = self.board, self._heading(state, as_choice(action, self.action_space.n))
        row, column, safe = self._aim(state, action)
        head = self._cell(row, column)
        ate = safe & (head == state.food)
        length = state.length + ate
        body = jnp.where(board.marks(head), length, state.body - ((state.body > 0) & ~ate))
        [word] = hash_words(key, 1)
        food = jnp.where(ate, board.empty_cell(word, body == 0), state.food)

        step, eaten = state.step + 1, length.astype(jnp.int32) - 1
        filled = length == board.cells
        info: dict[str, Any] = {"score": eaten, "totals": {"foods": eaten}}
        if self.observation == "egocentric":  # checkpoints with planes fix their totals
            info["totals"] |= {"filled": filled, "crashed": ~safe, "moves_to_fill": step}
            info["totals_valid"] = {"moves_to_fill": filled}
        outcome = timed_outcome(ate, ~safe | filled, step >= self.max_steps, **info)
        state = ClassicSnakeState(body, row, column, length, food, action.astype(jnp.uint8), step)
        return state, outcome

    def observe(self, state: ClassicSnakeState) -> jax.Array:
        if self.observation == "egocentric":
            return turning_view.observe(self.board, self.sight, state)
        board, body = self.board, state.body
        head = self._cell(state.row, state.column)
        highest = jnp.maximum(state.length - (head == board.cells), 1)
        # XLA may divide by multiplying with a reciprocal, which can land just above 1.
        graded = jnp.minimum(body.astype(jnp.float32) / highest.astype(jnp.float32), 1)
        layers = [body > 0, board.marks(head), body == 1, board.marks(state.food), graded]
        planes = jnp.stack([layer.astype(jnp.float32) for layer in layers], axis=-1)
        return planes.reshape(self.observation_space.shape)

    def action_mask(self, state: ClassicSnakeState) -> jax.Array:
        return self._aim(state, self._heading(state, jnp.arange(self.action_space.n)))[2]

    def render(self, state: ClassicSnakeState) -> jax.Array:
        from_head = jnp.where(state.body > 0, state.length + 1 - state.body, 0)
        shown = jnp.where(self._is_inside(state.row, state.column) | (from_head > 1), from_head, 0)
        heading = jnp.asarray(_HEADINGS)[state.last_action]
        return drawing.draw(self.board, shown[None], heading[None], state.food[None])

    def _heading(self, state: ClassicSnakeState, action: jax.Array) -> jax.Array:
        return (state.last_action + action + 3) & 3 if self.observation == "egocentric" else action

    def _aim(
        self, state: ClassicSnakeState, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The row and the column that each `action` leads to, and whether it is safe there."""
        row = state.row + (action == 2) - (action == 0)
        column = state.column + (action == 1) - (action == 3)
        segment = state.body.at[self._cell(row, column)].get(mode="clip")
        return row, column, self._is_inside(row, column) & (segment <= 1)

    def _is_inside(self, row: jax.Array, column: jax.Array) -> jax.Array:
        return (row >= 0) & (row < self.rows) & (column >= 0) & (column < self.columns)

    def _cell(self, row: jax.Array, column: jax.Array) -> jax.Array:
        """The cell at which the planes show a head.

        So that even final observations equal Jumanji's, a head beyond the top or left wall shows on
        the far side, and one beyond the other two shows nowhere.
        """
        row, column = row + (row < 0) * self.rows, column + (column < 0) * self.columns
        cell = jnp.where(
            self._is_inside(row, column), row * self.columns + column, self.board.cells
        )
        return cell.astype(self.board.dtype)
