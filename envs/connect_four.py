"""Connect Four, on bitboards of 32-bit words."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Outcome
from jaxrl.core.turns import Symmetry, TurnBasedEnv
from jaxrl.envs import canvas
from jaxrl.envs.episodes import as_choice

ROWS, COLUMNS = 6, 7

_TILE = 48
_BOARD = np.array([31, 72, 150], np.float32)
_COLORS = np.array([canvas.BACKGROUND, (235, 85, 80), canvas.YELLOW], np.float32)
_LOW_COLUMN, _HIGH_COLUMN, _TOP_ROW = np.uint32(0x01010101), np.uint32(0x0101), np.uint32(0x7F00)
_DIRECTIONS = (1, 8, 7, 9)  # as shifts: across, up, and the two diagonals


@record
class Discs:
    """One player's. A row is a byte, whose eighth bit stays 0, so that no line wraps around."""

    low: jax.Array  # uint32[]: rows 0 to 3, from the bottom
    high: jax.Array  # uint32[]: rows 4 and 5

    def has_four(self) -> jax.Array:
        """Every line lies within four neighbouring rows, which fit one word."""
        lines = jnp.uint32(0)
        for word in (self.low, self.low >> 8 | self.high << 24, self.low >> 16 | self.high << 16):
            for shift in _DIRECTIONS:
                pairs = word & word >> shift
                lines |= pairs & pairs >> 2 * shift
        return jnp.not_equal(lines, 0)


@record
class ConnectFourState:
    own: Discs  # the mover's
    other: Discs
    player: jax.Array  # int32[]: the mover


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConnectFour(TurnBasedEnv):
    """Two players drop discs into a 6 × 7 board, until one has four in a line.

    Player 0 starts.

    Observation: bool[6, 7, 2], with the top row first: the mover's discs, and the other's.

    Actions: a column, from the left. A full one is masked, and to choose it loses.

    Reward: 1 for the winner and −1 for the loser; else 0.

    Episode end: `terminated` at a win, or when the board is full.
    """

    tile_size: ClassVar[int | None] = _TILE

    @property
    def num_players(self) -> int:
        return 2

    @property
    def fully_observed(self) -> bool:
        return True

    @property
    def symmetries(self) -> Sequence[Symmetry]:
        return [Symmetry(lambda board: board[:, ::-1], range(COLUMNS)[::-1])]

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(False, True, (ROWS, COLUMNS, 2), bool)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(COLUMNS)

    def reset(self, key: jax.Array) -> ConnectFourState:
        none = Discs(jnp.uint32(0), jnp.uint32(0))
        return ConnectFourState(none, none, jnp.int32(0))

    def current_player(self, state: ConnectFourState) -> jax.Array:
        return state.player

    def step(
        self, key: jax.Array, state: ConnectFourState, action: Any
    ) -> tuple[ConnectFourState, Outcome]:
        own, other, column = state.own, state.other, as_choice(action, COLUMNS).astype(jnp.uint32)
        free_low = _LOW_COLUMN << column & ~(own.low | other.low)
        free_high = _HIGH_COLUMN << column & ~(own.high | other.high)
        # `x & -x` is the lowest bit of x.
        in_high = jnp.where(free_low == 0, free_high & -free_high, jnp.uint32(0))
        own = Discs(own.low | free_low & -free_low, own.high | in_high)

        result = jnp.where(free_high == 0, -1, own.has_four()).astype(jnp.float32)
        is_full = (own.high | other.high) & _TOP_ROW == _TOP_ROW
        rewards = jnp.where(jnp.arange(2) == state.player, result, 0 - result)
        outcome = Outcome(rewards, (result != 0) | is_full, np.False_)  # type: ignore[arg-type]
        return ConnectFourState(other, own, 1 - state.player), outcome

    def observe(self, state: ConnectFourState) -> jax.Array:
        height, column, plane = np.indices((ROWS, COLUMNS, 2)).reshape(3, -1)
        height = ROWS - 1 - height
        low = jnp.where(plane == 0, state.own.low, state.other.low)
        high = jnp.where(plane == 0, state.own.high, state.other.high)
        bits = (1 << 8 * (height % 4) + column).astype(np.uint32)
        return (jnp.where(height < 4, low, high) & bits != 0).reshape(ROWS, COLUMNS, 2)

    def action_mask(self, state: ConnectFourState) -> jax.Array:
        tops = (256 << np.arange(COLUMNS)).astype(np.uint32)
        return (state.own.high | state.other.high) & tops == 0

    def render(self, state: ConnectFourState) -> jax.Array:
        """Player 0 is red, and player 1 yellow."""
        own, other = jnp.moveaxis(self.observe(state), -1, 0)
        cells = jnp.asarray(_COLORS)[own * (1 + state.player) + other * (2 - state.player)]
        hole = jnp.clip(0.5 - canvas.Canvas(_TILE, _TILE, 1).disc((0, 0), 0.42 * _TILE), 0, 1)
        cover = jnp.tile(hole, (ROWS, COLUMNS))[..., None]
        image = cover * cells.repeat(_TILE, 0).repeat(_TILE, 1) + (1 - cover) * _BOARD
        return jnp.round(image).astype(jnp.uint8)
