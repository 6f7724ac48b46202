"""Snake for one player, by the rules of RLOP's game."""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.hashing import hash_words
from jaxrl.core import spaces
from jaxrl.core.env import Outcome
from jaxrl.envs.snake import drawing, layouts, views
from jaxrl.envs.snake.rules import SnakeRules, SnakeState, staying


@dataclasses.dataclass(frozen=True, kw_only=True)
class Snake(SnakeRules):
    """Snake on a board that wraps, with hunger and a move limit.

    Actions: 0 up, 1 down, 2 left, 3 right. The reverse of the heading, which the mask excludes,
    and any number outside 0..3 both keep the heading.

    Episode end, always `terminated`: entering a cell that the body held before the move, the tail's
    included; starving to length 0; filling the board; and the move limit, which is a rule of the
    game and pays a bonus.

    Attributes:
        rows, columns: The size of the board.
        num_foods: Foods on the board. An eaten one moves to a uniform empty cell.
        observation: `"planes"` is float32[rows, columns, 5]: foods, head, the cell behind the
            head, graded body, tail. `"egocentric"` is float32[2 * rows * columns + 7]: graded body
            and foods, shifted to centre the head, then the heading one-hot, the length, and the
            move and hunger clocks.
        hunger_period: The snake loses a segment once in this many moves; 0 for never.
        move_limit: The game ends after this many moves.
        food_reward: Paid for each food eaten.
        step_reward: Paid for each move survived.
        death_reward: The whole reward of a fatal move.
        finish_reward: Surviving the last move, or filling the board, pays
            `finish_reward * num_foods + step_reward * move_limit` in place of `step_reward`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_room(num_snakes=1)

    @property
    def fully_observed(self) -> bool:
        """The planes show neither the hunger clock nor the move limit's."""
        return self.observation == "egocentric"

    @property
    def observation_space(self) -> spaces.Box:
        if self.observation == "planes":
            return spaces.Box(0.0, 1.0, (self.rows, self.columns, views.NUM_PLANES))
        return spaces.Box(0.0, 1.0, (2 * self.board.cells + views.NUM_SCALARS,))

    def reset(self, key: jax.Array) -> SnakeState:
        heading_word, *cell_words = hash_words(key, 2 + self.num_foods)
        cells = self.board.distinct_cells(cell_words)
        return SnakeState(self._spawn(cells[0], heading_word), cells[1:], jnp.zeros((), jnp.int32))

    def step(self, key: jax.Array, state: SnakeState, action: Any) -> tuple[SnakeState, Outcome]:
        heading, head = self._aim(state.snake, action)
        crashed = state.snake.body.at[head].get(mode="promise_in_bounds") > 0
        snake, ate = self._move(state, state.snake, heading, head, crashed)
        [word] = hash_words(key, 1)
        occupied = staying(state.snake.body, snake.length)  # the new head lies on the eaten food
        foods = self._replace_food(word, state.foods, ate & (state.foods == head), occupied)

        step = state.step + 1
        finished = (step >= self.move_limit) | (snake.length == self.board.cells)
        outcome = Outcome(
            reward=self._reward(snake.alive, ate, finished),
            terminated=~snake.alive | finished,
            truncated=cast(jax.Array, np.False_),  # a constant, so replay can drop successors
            info={"score": snake.eaten, "totals": {"foods": snake.eaten}},
        )
        return SnakeState(snake, foods, step), outcome

    def observe(self, state: SnakeState) -> jax.Array:
        if self.observation == "planes":
            planes = jnp.stack(views.planes(self, state, state.snake), axis=-1)
            return planes.reshape(self.observation_space.shape)
        return jnp.concatenate(views.egocentric(self, state, state.snake))

    def render(self, state: SnakeState) -> jax.Array:
        snake = state.snake
        return drawing.draw(self.board, snake.body[None], snake.heading[None], state.foods)

    def from_layout(
        self,
        body: layouts.Positions,
        heading: int,
        foods: layouts.Positions,
        step: int = 0,
        eaten: int = 0,
    ) -> SnakeState:
        """Builds a state from `(row, column)` pairs, with the body head first.

        Foods that are left out stay absent, as they do when a crowded board had no room for them.

        Raises:
            ValueError: The layout is impossible.
        """
        snake = layouts.build_serpent(self.board, body, heading, eaten)
        if len(body) == 0:
            raise ValueError("body must hold at least one cell")
        return layouts.build_state(self, snake, foods, step)

    def to_layout(self, state: SnakeState) -> dict[str, Any]:
        """The arguments of `from_layout`, as plain values. A dead snake's body is empty."""
        return {
            **layouts.describe_serpent(self.board, state.snake),
            "foods": layouts.positions(self.board, state.foods),
            "step": int(state.step),
        }
