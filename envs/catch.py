"""Catch, a small task that shows within seconds whether an agent can learn from pictures."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count
from jaxrl._compute.hashing import hash_words
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env, Outcome
from jaxrl.envs import canvas
from jaxrl.envs.episodes import as_choice
from jaxrl.envs.grid import below

_TILE = 16
_MAX_COLUMNS = 2**16 - 1


@record
class CatchState:
    ball_row: jax.Array  # int32[]: 0 is the top
    ball_column: jax.Array  # int32[]
    paddle: jax.Array  # int32[]: its column in the bottom row


@dataclasses.dataclass(frozen=True, kw_only=True)
class Catch(Env):
    """Move a paddle under a falling ball.

    The ball starts in a uniform column of the top row and falls one row a step. The paddle starts
    in column `columns // 2` of the bottom row.

    Observation: float32[rows, columns, 2]: the ball and the paddle.

    Actions: 0 left, 1 stay, 2 right. The paddle stops at the walls.

    Reward: when the ball reaches the bottom row, 1 if the paddle is there and −1 if not; else 0.

    Episode end: `terminated` on that step, which is step `rows - 1`.
    """

    rows: Count = static(10)
    columns: Count = static(5)

    controls: ClassVar[Mapping[str, int]] = {"left": 0, "down": 1, "right": 2}
    tile_size: ClassVar[int | None] = _TILE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rows < 2:
            raise ValueError(f"rows must be at least 2, so that the ball can fall, got {self.rows}")
        if self.columns > _MAX_COLUMNS:
            raise ValueError(f"columns must be at most {_MAX_COLUMNS}, got {self.columns}")

    @property
    def fully_observed(self) -> bool:
        return True

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (self.rows, self.columns, 2))

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(3)

    def reset(self, key: jax.Array) -> CatchState:
        [word] = hash_words(key, 1)
        return CatchState(jnp.int32(0), below(word, self.columns), jnp.int32(self.columns // 2))

    def step(self, key: jax.Array, state: CatchState, action: Any) -> tuple[CatchState, Outcome]:
        paddle = jnp.clip(state.paddle + as_choice(action, 3) - 1, 0, self.columns - 1)
        state = CatchState(state.ball_row + 1, state.ball_column, paddle)
        landed = state.ball_row >= self.rows - 1
        reward = landed * jnp.where(paddle == state.ball_column, 1, -1)
        return state, Outcome(reward.astype(jnp.float32), landed, jnp.zeros((), bool))

    def observe(self, state: CatchState) -> jax.Array:
        row, column = jnp.indices((self.rows, self.columns))
        ball = (row == state.ball_row) & (column == state.ball_column)
        paddle = (row == self.rows - 1) & (column == state.paddle)
        return jnp.stack([ball, paddle], axis=-1).astype(jnp.float32)

    def render(self, state: CatchState) -> jax.Array:
        center = ((self.columns - 1) / 2, (1 - self.rows) / 2)
        view = canvas.Canvas(self.rows * _TILE, self.columns * _TILE, _TILE, center)
        return view.paint(
            (view.box((state.paddle, 0.875 - self.rows), 0.5, 0.25), canvas.BLUE),
            (view.disc((state.ball_column, -state.ball_row), 0.35), canvas.YELLOW),
        )
