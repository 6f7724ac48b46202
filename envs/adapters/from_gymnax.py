"""gymnax's environments."""

import dataclasses
from typing import Any

import gymnax
import jax
import numpy as np
from gymnax.environments import spaces as their_spaces

from jaxrl.core import spaces
from jaxrl.core.env import Outcome
from jaxrl.envs.adapters.base import (
    Adapter,
    AdapterState,
    Loaded,
    Options,
    box_like,
    constructor_options,
)


@dataclasses.dataclass(frozen=True)
class GymnaxEnv(Adapter):
    """An environment of gymnax, which includes MinAtar and bsuite.

    Its options are the constructor's arguments and the numbers in its `EnvParams`. Reaching
    `max_steps_in_episode` is a truncation. `suite_env` is gymnax's pair `(env, params)`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        # Defaults of parameters may depend on the constructor's arguments, so they come last.
        _, params = self.suite_env
        for name in _parameter_options(params).keys() & vars(self).keys():
            if getattr(self, name) is None:
                object.__setattr__(self, name, np.asarray(getattr(params, name)).item())

    @classmethod
    def ids(cls) -> list[str]:
        return list(gymnax.registered_envs)

    @classmethod
    def _options(cls, suite_id: str) -> Options:
        env, params = gymnax.make(suite_id)
        return _parameter_options(params) | constructor_options(type(env))

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        given = {name: value for name, value in options.items() if value is not None}
        env, params = gymnax.make(cls.suite_id)
        if arguments := {n: given[n] for n in constructor_options(type(env)) if n in given}:
            env, params = gymnax.make(cls.suite_id, **arguments)
        params = params.replace(**{n: given[n] for n in _parameter_options(params) if n in given})
        example, _ = jax.eval_shape(lambda key: env.reset_env(key, params), jax.random.PRNGKey(0))
        observation_space = _convert(env.observation_space(params), example)
        return Loaded((env, params), observation_space, _convert(env.action_space(params)))

    def _reset(self, key: jax.Array) -> AdapterState:
        env, params = self.suite_env
        return self._pack(*env.reset_env(key, params))

    def _step(
        self, key: jax.Array, state: AdapterState, action: Any
    ) -> tuple[AdapterState, Outcome]:
        env, params = self.suite_env
        observation, inner, reward, terminated, _ = env.step_env(key, state.inner, action, params)
        outcome = Outcome(reward, terminated, env.is_truncated(inner, params))
        return self._pack(observation, inner), outcome

    def _observe(self, state: AdapterState) -> Any:
        env, params = self.suite_env
        return env.get_obs(state.inner, params) if state.observation is None else state.observation

    def _pack(self, observation: Any, inner: Any) -> AdapterState:
        # Some observations are noisy. MinAtar's are not, and would take most of a replay's room.
        return AdapterState(inner, None if self.suite_id.endswith("-MinAtar") else observation)


def _parameter_options(params: Any) -> Options:
    options: Options = {}
    for field in dataclasses.fields(params):
        kind = type(getattr(params, field.name))
        if kind in (bool, int, float):
            options[field.name] = ((float if field.type is float else kind) | None, None)
    return options


def _convert(space: Any, example: Any = None) -> spaces.Space:
    if isinstance(space, their_spaces.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, their_spaces.Box):
        if example is None:
            example = jax.ShapeDtypeStruct(space.shape, space.dtype)
        return box_like(example, space.low, space.high)
    if isinstance(space, their_spaces.Dict):
        examples = dict.fromkeys(space.spaces) if example is None else example
        return spaces.Dict({n: _convert(entry, examples[n]) for n, entry in space.spaces.items()})
    raise NotImplementedError(f"its space {space} is not a Discrete, a Box or a Dict of them")
