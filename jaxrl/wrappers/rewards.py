"""Wrappers that change the reward. They keep the task's own as `info["task_reward"]`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Finite
from jaxrl._checks.names import suggest
from jaxrl._checks.refusals import refuse
from jaxrl._trees import is_known, require_ordered
from jaxrl.core.description import static
from jaxrl.core.env import Outcome, total_names
from jaxrl.wrappers.base import Wrapper


@dataclasses.dataclass(frozen=True)
class ClipReward(Wrapper):
    """Keeps rewards between `low` and `high`."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_ordered(self.low, self.high)
        for name, bound, end in (("low", self.low, np.inf), ("high", self.high, -np.inf)):
            if is_known(bound) and np.any(np.asarray(bound) == end):
                refuse(f"{name} must not be {end}, which would be every reward")

    @property
    def fully_observed(self) -> bool:
        return self.env.fully_observed

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, outcome = self.env.step(key, state, action)
        reward = jnp.clip(jnp.asarray(outcome.reward), self.low, self.high)
        return state, outcome.with_reward(reward)


@dataclasses.dataclass(frozen=True)
class ScaleReward(Wrapper):
    """Multiplies rewards by `scale`."""

    scale: Finite

    @property
    def fully_observed(self) -> bool:
        return self.env.fully_observed

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, outcome = self.env.step(key, state, action)
        return state, outcome.with_reward(outcome.reward * self.scale)


@dataclasses.dataclass(frozen=True)
class FinalReward(Wrapper):
    """At an episode's end, adds `weight` times the entry `total` of `info["totals"]`."""

    total: str = static()
    weight: Finite = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total not in (names := total_names(self.env)):
            hint = suggest(self.total, names) if names else "it has none"
            raise ValueError(f"total {self.total!r} is none of env's totals; {hint}")

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        state, outcome = self.env.step(key, state, action)
        counts = outcome.info.get("totals_valid", {}).get(self.total, True)
        is_due = (outcome.terminated | outcome.truncated) & counts
        bonus = jnp.where(is_due, self.weight * outcome.info["totals"][self.total], 0)
        return state, outcome.with_reward(outcome.reward + bonus)
