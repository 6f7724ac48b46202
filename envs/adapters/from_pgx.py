"""Pgx's games for one player."""

import dataclasses
from typing import Any, ClassVar

import jax
import pgx

from jaxrl.core import spaces
from jaxrl.core.env import Outcome
from jaxrl.envs.adapters.adapter import box_like
from jaxrl.envs.adapters.base import (
    AdapterState,
    Loaded,
    NamedAdapter,
    Options,
    constructor_options,
)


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
        game = pgx.make(suite_id)
        if game.num_players != 1:
            raise ValueError(
                f"name 'pgx/{suite_id}' is not supported: it has {game.num_players} players, and "
                "adapters are for one; use pgx/2048 or a pgx/minatar game"
            )
        return constructor_options(type(game))

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        game = type(pgx.make(cls.suite_id))(**options)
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
        return AdapterState(inner), Outcome(inner.rewards[0], terminated, ended)

    def suite_observe(self, state: AdapterState) -> Any:
        return state.inner.observation
