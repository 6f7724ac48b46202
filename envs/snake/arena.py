"""Snake for several players."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jaxrl._compute.hashing import hash_words
from jaxrl._trees import select
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import MultiPlayerEnv, Outcome
from jaxrl.envs.snake import drawing, layouts, views
from jaxrl.envs.snake.rules import Serpent, SnakeRules, SnakeState


@record
class ArenaState(SnakeState):
    winners: jax.Array  # bool[players]: all false until the game is over


@dataclasses.dataclass(frozen=True, kw_only=True)
class SnakeArena(SnakeRules, MultiPlayerEnv):
    """Two to eight snakes on one board, moving at once.

    The rules and options are those of `Snake`, and in addition:

    - A head that enters a cell which any snake held before the move dies. Heads that meet all
      die, and a food under them stays.
    - A dead snake leaves the board, and its later actions are ignored.
    - The game is over when all are dead, at the move limit, or when one snake fills the board.
      `state.winners` then marks the longest snakes or, if none is left, those that died last.

    A player's observation starts with that of `Snake`. `"planes"` adds two planes, the others'
    heads and their graded bodies. `"egocentric"` adds the same two grids, centred on its own head.
    """

    num_players: Annotated[int, Field(ge=2, le=8)] = static(4)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_room(self.num_players)

    @property
    def observation_space(self) -> spaces.Box:
        if self.observation == "planes":
            return spaces.Box(0.0, 1.0, (self.rows, self.columns, views.NUM_PLANES + 2))
        return spaces.Box(0.0, 1.0, (4 * self.board.cells + views.NUM_SCALARS,))

    def reset(self, key: jax.Array) -> ArenaState:
        players = self.num_players
        words = hash_words(key, 2 * players + self.num_foods)
        cells = self.board.distinct_cells(words[players:])
        snakes = jax.vmap(self._spawn)(cells[:players], jnp.stack(words[:players]))
        return ArenaState(snakes, cells[players:], jnp.int32(0), jnp.zeros(players, bool))

    def step(self, key: jax.Array, state: ArenaState, action: Any) -> tuple[ArenaState, Outcome]:
        playing = self.active(state)
        actions = self.joint_action_space.cast(action, "action")
        headings, heads = jax.vmap(self._aim)(state.snake, actions)
        meetings = (heads[:, None] == heads) & playing & ~np.eye(self.num_players, dtype=bool)
        crashed = _occupied(state.snake)[heads] | meetings.any(axis=1)
        moved, ate = jax.vmap(functools.partial(self._move, state))(
            state.snake, headings, heads, crashed
        )
        snakes, ate = select(playing, moved, state.snake), ate & playing

        foods, occupied = state.foods, _occupied(snakes)
        eaten = jnp.any(ate[:, None] & (heads[:, None] == foods), axis=0)
        # No more foods go at once than there are snakes, or foods.
        for word in hash_words(key, min(self.num_players, self.num_foods)):
            first = eaten & (jnp.arange(self.num_foods) == jnp.argmax(eaten))
            foods, eaten = self._replace_food(word, foods, first, occupied), eaten & ~first

        step = state.step + 1
        finished = (step >= self.move_limit) | jnp.any(snakes.length == self.board.cells)
        # With nobody left, all lengths are 0, and the longest are those who played this move.
        longest = playing & (snakes.length == snakes.length.max())
        winners = state.winners | longest & (finished | ~snakes.alive.any())
        outcome = Outcome(
            reward=jnp.where(playing, self._reward(snakes.alive, ate, finished), 0),
            terminated=playing & (~snakes.alive | finished),
            truncated=jnp.zeros(self.num_players, bool),
            info={"score": snakes.eaten, "totals": {"foods": snakes.eaten}},
        )
        return ArenaState(snakes, foods, step, winners), outcome

    def active(self, state: ArenaState) -> jax.Array:
        return state.snake.alive & ~state.winners.any()

    def observe(self, state: ArenaState) -> jax.Array:
        return jax.vmap(self.observe_player, (None, 0))(state, jnp.arange(self.num_players))

    def observe_player(self, state: ArenaState, player: jax.Array) -> jax.Array:
        own = jax.tree.map(lambda leaf: leaf[player], state.snake)
        is_other = jnp.arange(self.num_players) != player
        bodies = jnp.where(is_other[:, None], state.snake.body, 0)
        # Bodies never overlap, so the maximum gathers them on one grid.
        others = functools.reduce(jnp.maximum, bodies)
        if self.observation == "planes":
            extra = [(others == 1).astype(jnp.float32), views.grade_by_index(others)]
            planes = jnp.stack([*views.planes(self, state, own), *extra], axis=-1)
            return planes.reshape(self.observation_space.shape)
        others = self.board.centered(others, own.head)
        extra = [(others == 1).astype(jnp.float32), views.grade_by_index(others)]
        return jnp.concatenate([*views.egocentric(self, state, own), *extra])

    def render(self, state: ArenaState) -> jax.Array:
        return drawing.draw(self.board, state.snake.body, state.snake.heading, state.foods)

    def from_layout(
        self,
        bodies: Sequence[layouts.Positions],
        headings: Sequence[int],
        foods: layouts.Positions,
        step: int = 0,
        eaten: Sequence[int] | None = None,
    ) -> ArenaState:
        """Like `Snake.from_layout`, with an entry for each player; a dead one's body is empty."""
        eaten = [0] * self.num_players if eaten is None else eaten
        for name, values in {"bodies": bodies, "headings": headings, "eaten": eaten}.items():
            if len(values) != self.num_players:
                players = self.num_players
                raise ValueError(
                    f"{name} must have one entry for each of {players} players, got {len(values)}"
                )
        each = [
            layouts.build_serpent(self.board, *x) for x in zip(bodies, headings, eaten, strict=True)
        ]
        snakes = jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *each)
        if np.count_nonzero(snakes.body, axis=0).max() != 1:
            raise ValueError(f"bodies must not overlap, nor all be empty, got {bodies}")
        state = layouts.build_state(self, snakes, foods, step)
        lengths = np.asarray(snakes.length)
        finished = step >= self.move_limit or lengths.max() == self.board.cells
        return ArenaState(**vars(state), winners=jnp.asarray(finished & (lengths == lengths.max())))

    def to_layout(self, state: ArenaState) -> dict[str, Any]:
        """The arguments of `from_layout`, as plain values."""
        snakes = jax.device_get(state.snake)
        each = [
            layouts.describe_serpent(self.board, jax.tree.map(lambda leaf, i=i: leaf[i], snakes))
            for i in range(self.num_players)
        ]
        return {
            "bodies": [snake["body"] for snake in each],
            "headings": [snake["heading"] for snake in each],
            "foods": layouts.positions(self.board, state.foods),
            "step": int(state.step),
            "eaten": [snake["eaten"] for snake in each],
        }


def _occupied(snakes: Serpent) -> jax.Array:
    """bool[cells]."""
    return jnp.greater(functools.reduce(jnp.maximum, snakes.body), 0)
