"""The base of wrappers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Env, Outcome
from jaxrl.core.host import require_pure
from jaxrl.core.turns import has_several_players


@record
class Wrapped:
    """The state of a wrapper that has something to remember."""

    inner: Any
    memory: Any


@dataclasses.dataclass(frozen=True)
class Wrapper(Env):
    """Passes everything on to `env`. Override what should differ."""

    env: Env

    def __post_init__(self) -> None:
        super().__post_init__()
        advice = "name one of Gymnasium's wrappers instead, such as FrameStackObservation"
        require_pure(self.env, type(self).__name__, advice)
        if not isinstance(self.env, Env) or has_several_players(self.env):
            raise ValueError(
                f"env must be a jaxrl.Env for one player, got {type(self.env).__name__}"
            )

    @property
    def observation_space(self) -> spaces.Space:
        return self.env.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self.env.action_space

    @property
    def unwrapped(self) -> Env:
        return self.env.unwrapped

    @property
    def fully_observed(self) -> bool:
        return self.env.fully_observed

    def overall_totals(self, means: Mapping[str, Any]) -> dict[str, Any]:
        return self.env.overall_totals(means)

    def inner_state(self, state: Any) -> Any:
        """The state of `env` within this wrapper's."""
        return state

    def reset(self, key: jax.Array) -> Any:
        return self.env.reset(key)

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        return self.env.step(key, state, action)

    def observe(self, state: Any) -> Any:
        return self.env.observe(self.inner_state(state))

    def action_mask(self, state: Any) -> jax.Array | None:
        return self.env.action_mask(self.inner_state(state))

    def render(self, state: Any) -> jax.Array:
        return self.env.render(self.inner_state(state))


@dataclasses.dataclass(frozen=True)
class StatefulWrapper(Wrapper):
    """A wrapper whose `reset` and `step` return `Wrapped` states."""

    def inner_state(self, state: Wrapped) -> Any:
        return state.inner
