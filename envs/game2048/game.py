"""2048 as an environment."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction
from jaxrl._compute.hashing import as_fraction, hash_words
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env, Outcome
from jaxrl.envs.episodes import as_choice, timed_outcome
from jaxrl.envs.game2048 import drawing, moves
from jaxrl.envs.game2048.moves import DOWN, LEFT, RIGHT, SIDE, UP
from jaxrl.envs.grid import Board

_GRID = Board(SIDE, SIDE)
_NUM_PLANES = 16


@record
class Game2048State:
    board: jax.Array  # uint8[4, 4]: 0 for an empty cell, `n` for the tile `2**n`
    step: jax.Array  # int32[]: actions taken, masked ones included


@dataclasses.dataclass(frozen=True, kw_only=True)
class Game2048(Env):
    """Slide tiles on a 4 × 4 board, where equal ones merge into their sum.

    A game starts with two tiles. A move slides every tile as far as it goes. Equal neighbours
    merge, those nearest the far wall first, and each tile at most once. Then a new tile, 2 or 4,
    appears on a uniform empty cell.

    Actions: 0 up, 1 right, 2 down, 3 left. The mask excludes the moves that change nothing. Taking
    one anyway pays 0 and adds no tile.

    Reward: the sum of the tiles that the move made by merging, so the return is the game's score.
    `info["totals"]["largest_tile"]` is the largest number on the board.

    Episode end: `terminated` when no move is left, and not on reaching 2048; `truncated` after
    `max_steps`, which stops a player that keeps to a masked move.

    Attributes:
        observation: `"planes"` is float32[4, 4, 16], each cell one-hot: empty, 2, 4, and so on to
            32,768 or more. `"flat"` is the same as float32[256].
        four_probability: The chance that a new tile is a 4.
    """

    observation: Literal["flat", "planes"] = static("flat")
    four_probability: Fraction = 0.1
    max_steps: Count = 100_000

    controls: ClassVar[Mapping[str, int]] = {"up": UP, "right": RIGHT, "down": DOWN, "left": LEFT}

    @property
    def fully_observed(self) -> bool:
        return True

    @property
    def observation_space(self) -> spaces.Box:
        if self.observation == "planes":
            return spaces.Box(0.0, 1.0, (SIDE, SIDE, _NUM_PLANES))
        return spaces.Box(0.0, 1.0, (_GRID.cells * _NUM_PLANES,))

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(4)

    def reset(self, key: jax.Array) -> Game2048State:
        words = hash_words(key, 4)
        first, second = _GRID.distinct_cells(words[:2])
        board = self._new_tile(words[2], first) + self._new_tile(words[3], second)
        return Game2048State(board, jnp.zeros((), jnp.int32))

    def step(
        self, key: jax.Array, state: Game2048State, action: Any
    ) -> tuple[Game2048State, Outcome]:
        slid, points = moves.slide(state.board, as_choice(action, 4))
        cell_word, tile_word = hash_words(key, 2)
        tile = self._new_tile(tile_word, _GRID.empty_cell(cell_word, slid.ravel() == 0))
        board = slid + tile * jnp.any(slid != state.board)

        step, stuck = state.step + 1, ~moves.possible(board).any()
        totals = {"largest_tile": moves.value(board.max())}
        outcome = timed_outcome(points, stuck, step >= self.max_steps, totals=totals)
        return Game2048State(board, step), outcome

    def observe(self, state: Game2048State) -> jax.Array:
        exponents = jnp.minimum(state.board, _NUM_PLANES - 1)
        planes = jax.nn.one_hot(exponents, _NUM_PLANES, dtype=jnp.float32)
        return planes.reshape(self.observation_space.shape)

    def action_mask(self, state: Game2048State) -> jax.Array:
        return moves.possible(state.board)

    def render(self, state: Game2048State) -> jax.Array:
        return drawing.draw(state.board)

    def _new_tile(self, word: jax.Array, cell: jax.Array) -> jax.Array:
        """uint8[4, 4]: a board with one new tile, at `cell`."""
        exponent = 1 + (as_fraction(word) < self.four_probability).astype(jnp.uint8)
        return exponent * _GRID.marks(cell).reshape(SIDE, SIDE)
