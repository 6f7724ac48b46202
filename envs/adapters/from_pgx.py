"""Pgx's games."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import pgx

from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Outcome
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.envs.adapters.adapter import box_like, eagerly
from jaxrl.envs.adapters.base import (
    AdapterState,
    Loaded,
    NamedAdapter,
    Options,
    constructor_options,
)

_POKERS = ("kuhn_poker", "leduc_holdem")


@dataclasses.dataclass(frozen=True)
class PgxEnv(NamedAdapter):
    """A game of Pgx for one player: 2048 or one of MinAtar's.

    Its options are the constructor's arguments. A masked action ends the game with reward −1.
    Freeway's timer is a truncation, as in gymnax.
    """

    fully_observed_ids: ClassVar[tuple[str, ...]] = ("2048",)

    @classmethod
    def ids(cls) -> list[str]:
        return list(pgx.available_envs())

    @classmethod
    def _options(cls, suite_id: str) -> Options:
        return constructor_options(type(_make(suite_id)))

    @classmethod
    def specialize(cls, name: str, suite_id: str) -> type[NamedAdapter]:
        if cls is PgxEnv and _make(suite_id).num_players > 1:
            return (PgxPoker if suite_id in _POKERS else PgxGame).specialize(name, suite_id)
        return super().specialize(name, suite_id)

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        game = type(_make(cls.suite_id))(**options)
        first = jax.eval_shape(game.init, jax.random.PRNGKey(0))
        return Loaded(
            game, box_like(first.observation), spaces.Discrete(*first.legal_action_mask.shape)
        )

    def action_mask(self, state: AdapterState) -> jax.Array:
        mask: jax.Array = state.inner.legal_action_mask
        return mask

    def suite_reset(self, key: jax.Array) -> AdapterState:
        return AdapterState(self.suite_env.init(key))

    def suite_step(
        self, key: jax.Array, state: AdapterState, action: Any
    ) -> tuple[AdapterState, Outcome]:
        inner = self.suite_env.step(state.inner, action, key)
        terminated, ended = inner.terminated, inner.terminated | inner.truncated
        if self.suite_id == "minatar-freeway":  # the only one with a time limit
            terminated &= inner._terminate_timer >= 0
        return AdapterState(inner), Outcome(inner.rewards, terminated, ended)

    def suite_observe(self, state: AdapterState) -> Any:
        return state.inner.observation


@dataclasses.dataclass(frozen=True)
class PgxGame(PgxEnv, TurnBasedEnv):
    """A game of Pgx for two or more players. Pgx draws who starts. A masked action loses."""

    fully_observed_ids: ClassVar[tuple[str, ...]] = (
        *("animal_shogi", "backgammon", "chess", "connect_four", "gardner_chess", "go_9x9"),
        *("go_19x19", "hex", "othello", "shogi", "tic_tac_toe"),
    )

    @property
    def num_players(self) -> int:
        return int(self.suite_env.num_players)

    @property
    def zero_sum(self) -> bool:
        return self.num_players == 2

    def current_player(self, state: AdapterState) -> jax.Array:
        player: jax.Array = state.inner.current_player.astype("int32")
        return player

    def render(self, state: AdapterState) -> jax.Array:
        """Where nothing is hidden it is player 0's view, so that a piece keeps its colour."""
        if not self.fully_observed:
            return super().render(state)
        view = self.suite_env._observe(state.inner, jnp.int32(0))
        return super().render(AdapterState(state.inner.replace(observation=view)))


@record
class PokerState(AdapterState):
    starter: Any = None  # int32[]


@dataclasses.dataclass(frozen=True)
class PgxPoker(PgxGame):
    """Pgx's poker, whose observation here ends with whether the mover made the first move.

    Pgx's own is the same in both seats, and no policy of it alone can be an equilibrium.
    """

    @property
    def observation_space(self) -> spaces.Box:
        [size] = self._load().observation_space.zeros().shape
        return spaces.Box(False, True, (size + 1,), bool)

    def suite_reset(self, key: jax.Array) -> PokerState:
        inner = super().suite_reset(key).inner
        return PokerState(inner, starter=inner.current_player)

    def suite_step(self, key: jax.Array, state: Any, action: Any) -> tuple[PokerState, Outcome]:
        after, outcome = super().suite_step(key, state, action)
        return PokerState(after.inner, starter=state.starter), outcome

    def suite_observe(self, state: Any) -> Any:
        return jnp.append(state.inner.observation, state.inner.current_player == state.starter)


def _make(suite_id: str) -> Any:
    with eagerly():
        return pgx.make(suite_id)
