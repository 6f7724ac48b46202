"""Wrappers that change how episodes unfold."""

import dataclasses
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Finite, Fraction
from jaxrl._checks.names import suggest
from jaxrl._checks.refusals import refuse
from jaxrl._trees import named_leaves, replace_leaves, require_ordered, select
from jaxrl.core.description import static
from jaxrl.core.env import Env, Outcome
from jaxrl.core.options import refusal
from jaxrl.wrappers.base import StatefulWrapper, Wrapped, Wrapper


@dataclasses.dataclass(frozen=True)
class TimeLimit(StatefulWrapper):
    """Truncates an episode after `max_steps`, unless that very step terminates it."""

    max_steps: Count

    @property
    def fully_observed(self) -> bool:
        return self.env.fully_observed

    def reset(self, key: jax.Array) -> Wrapped:
        return Wrapped(self.env.reset(key), jnp.zeros((), jnp.int32))

    def step(self, key: jax.Array, state: Wrapped, action: Any) -> tuple[Wrapped, Outcome]:
        inner, outcome = self.env.step(key, state.inner, action)
        steps = state.memory + 1
        cut = (steps >= self.max_steps) & jnp.logical_not(outcome.terminated)
        return Wrapped(inner, steps), replace(outcome, truncated=cut | outcome.truncated)


@dataclasses.dataclass(frozen=True)
class StickyActions(StatefulWrapper):
    """With `probability`, repeats the action that was last carried out, whatever the mask says.

    The first action of an episode never sticks.
    """

    probability: Fraction = 0.25

    def reset(self, key: jax.Array) -> Wrapped:
        return Wrapped(self.env.reset(key), (self.action_space.zeros(), jnp.zeros((), bool)))

    def step(self, key: jax.Array, state: Wrapped, action: Any) -> tuple[Wrapped, Outcome]:
        coin_key, step_key = jax.random.split(key)
        previous, has_acted = state.memory
        sticks = has_acted & (jax.random.uniform(coin_key, (), jnp.float32) < self.probability)
        action = select(sticks, previous, self.action_space.cast(action, "action"))
        inner, outcome = self.env.step(step_key, state.inner, action)
        return Wrapped(inner, (action, jnp.ones((), bool))), outcome


@dataclasses.dataclass(frozen=True)
class Randomize(StatefulWrapper):
    """Draws the float option `parameter` of `env` anew for each episode, from `low` to `high`.

    The value is part of the state, so it works with every agent and with compact replay. The
    option's constructor must accept both ends of the range.
    """

    parameter: str = static()
    low: Finite = 0.0
    high: Finite = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_ordered(self.low, self.high)
        if self.parameter not in self._float_options():
            hint = suggest(self.parameter, self._float_options())
            raise ValueError(f"parameter {self.parameter!r} is no float option of env; {hint}")
        self._check_range()

    def _check_range(self) -> None:
        """A constructor may compare options, so each end is tried with those of the other draws."""
        path, others = self._path, drawn_ranges(self.env)
        if path in others:
            refuse(f"parameter {self.parameter!r} is already drawn by an inner wrapper")
        lows, highs = ({name: ends[side] for name, ends in others.items()} for side in (0, 1))
        corners = [lows, highs, *(lows | {name: high} for name, high in highs.items())]
        for name, end in (("low", self.low), ("high", self.high)):
            for corner in corners:
                if reason := refusal(self.env, corner | {path: end}):
                    refuse(f"{name} is no value for {self.parameter}: {reason}")

    def reset(self, key: jax.Array) -> Wrapped:
        value_key, reset_key = jax.random.split(key)
        value = jax.random.uniform(value_key, (), jnp.float32, self.low, self.high)
        return Wrapped(self._with(value).reset(reset_key), value)

    def step(self, key: jax.Array, state: Wrapped, action: Any) -> tuple[Wrapped, Outcome]:
        inner, outcome = self._with(state.memory).step(key, state.inner, action)
        return Wrapped(inner, state.memory), outcome

    def observe(self, state: Wrapped) -> Any:
        return self._with(state.memory).observe(state.inner)

    def action_mask(self, state: Wrapped) -> jax.Array | None:
        return self._with(state.memory).action_mask(state.inner)

    def render(self, state: Wrapped) -> jax.Array:
        return self._with(state.memory).render(state.inner)

    def _float_options(self) -> dict[str, str]:
        """Maps names to paths. Of two wrappers with the same option, the outer one wins."""
        return {
            path.rpartition(".")[2]: path
            for path, leaf in named_leaves(self.env).items()
            if jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        }

    @property
    def _path(self) -> str:
        return self._float_options()[self.parameter]

    def _with(self, value: jax.Array) -> Env:
        return replace_leaves(self.env, {self._path: value})


def drawn_ranges(env: Env) -> dict[str, tuple[Any, Any]]:
    """The ends of each range that is drawn from within `env`, by the path of its option."""
    if not isinstance(env, Wrapper):
        return {}
    ranges = drawn_ranges(env.env)
    if isinstance(env, Randomize):
        ranges[env._path] = env.low, env.high
    return {f"env.{path}": ends for path, ends in ranges.items()}
