"""gymnax's environments."""

import copy
import dataclasses
from typing import Any, ClassVar

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces as their_spaces
from gymnax.environments.environment import Environment, EnvState

from jaxrl._checks.names import import_object
from jaxrl._trees import select, strengthen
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

_BUILT_IN_IDS = frozenset(gymnax.registration._BUILTIN_ENV_IDS)


@dataclasses.dataclass(frozen=True)
class GymnaxEnv(NamedAdapter):
    """An environment of gymnax, which includes MinAtar and bsuite.

    Its options are the constructor's arguments and the numbers in its `EnvParams`. Reaching
    `max_steps_in_episode` is a truncation, also where the environment reports it as `done`.
    `suite_env` is gymnax's pair `(env, params)`.
    """

    fully_observed_ids: ClassVar[tuple[str, ...]] = (
        "Acrobot-v1",
        "CartPole-v1",
        "Catch-bsuite",
        "FrozenLake-misc",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Pendulum-v1",
    )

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
        env, params = _make(suite_id)
        return _parameter_options(params) | _arguments(suite_id, env)

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        given = {name: value for name, value in options.items() if value is not None}
        env, params = _make(cls.suite_id)
        defaults = {name: default for name, (_, default) in _arguments(cls.suite_id, env).items()}
        if changed := {
            n: given[n] for n, default in defaults.items() if given.get(n, default) != default
        }:
            env, params = _make(cls.suite_id, **changed)
        params = params.replace(**{n: given[n] for n in _parameter_options(params) if n in given})
        example, _ = jax.eval_shape(lambda key: _start(env, key, params), jax.random.PRNGKey(0))
        observation_space = _convert(env.observation_space(params), example)
        return Loaded((env, params), observation_space, _convert(env.action_space(params)))

    def suite_reset(self, key: jax.Array) -> AdapterState:
        env, params = self.suite_env
        return self._pack(*_start(env, key, params))

    def suite_step(
        self, key: jax.Array, state: AdapterState, action: Any
    ) -> tuple[AdapterState, Outcome]:
        env, params = self.suite_env
        observation, inner, outcome = _step(env, key, state.inner, action, params)
        # gymnax's own environments keep termination and truncation apart.
        if self.suite_id not in _BUILT_IN_IDS and hasattr(params, "max_steps_in_episode"):
            timed_out = _only_timed_out(env, key, state.inner, action, params)
            outcome = Outcome(
                outcome.reward,
                jnp.logical_and(outcome.terminated, ~timed_out),
                jnp.logical_or(outcome.truncated, outcome.terminated),
            )
        return self._pack(observation, inner), outcome

    def suite_observe(self, state: AdapterState) -> Any:
        env, params = self.suite_env
        return env.get_obs(state.inner, params) if state.observation is None else state.observation

    def _pack(self, observation: Any, inner: Any) -> AdapterState:
        # Some observations are noisy. MinAtar's are not, and would take most of a replay's room.
        is_minatar = self.suite_id in _BUILT_IN_IDS and self.suite_id.endswith("-MinAtar")
        return AdapterState(inner, None if is_minatar else observation)


def _is_plain(env: Any) -> bool:
    """Whether `step_env` is all that `step` does. A wrapper works only through `step`.

    That resets, so at an episode's end it gives the next one's state, with the final observation.
    """
    return isinstance(env, Environment) and type(env).step is Environment.step


def _step(
    env: Any, key: jax.Array, state: Any, action: Any, params: Any
) -> tuple[Any, Any, Outcome]:
    """The observation that follows, the state, and the outcome as the environment reports it."""
    state = strengthen(state)  # in new containers, which the environment may write into
    if _is_plain(env):
        observation, state, reward, ended, _ = env.step_env(key, state, action, params)
        return observation, state, Outcome(reward, ended, env.is_truncated(state, params))
    first, state, reward, ended, cut, info = env.step(key, state, action, params)
    observation = select(jnp.logical_or(ended, cut), info["final_observation"], first)
    return observation, state, Outcome(reward, ended, cut)


def _only_timed_out(env: Any, key: jax.Array, state: Any, action: Any, params: Any) -> jax.Array:
    """bool[]: whether the step is at the time limit, and would not terminate with a step to spare.

    Only the two flags of these trial steps are used, and the compiler shares the rest with the real
    one. The limit moves by one step alone, because the dynamics may read it too.
    """

    def with_spare_steps(count: int) -> Outcome:
        try:
            moved = params.replace(max_steps_in_episode=params.max_steps_in_episode + count)
            return _step(_with_later_limit(env, count), key, state, action, moved)[2]
        except Exception:  # the limit sizes an array of the state, so the clock moves instead
            return _step(env, key, _rewound(state, count), action, params)[2]

    # Some count before they step, and so end one step before the limit.
    is_at_limit = with_spare_steps(-1).truncated
    return jnp.logical_and(is_at_limit, jnp.logical_not(with_spare_steps(1).terminated))


def _with_later_limit(env: Any, steps: int) -> Any:
    """Some read their limit from themselves, and only repeat it in their parameters."""
    if "max_steps_in_episode" in vars(env):
        env = copy.copy(env)
        vars(env)["max_steps_in_episode"] = env.max_steps_in_episode + steps
    return env


def _rewound(state: Any, steps: int) -> Any:
    def has_clock(node: Any) -> bool:
        return isinstance(node, EnvState)

    def rewind(node: Any) -> Any:
        return node.replace(time=node.time - steps) if has_clock(node) else node

    return jax.tree.map(rewind, state, is_leaf=has_clock)


def _start(env: Any, key: jax.Array, params: Any) -> Any:
    return (env.reset_env if _is_plain(env) else env.reset)(key, params)


def _make(suite_id: str, **arguments: Any) -> tuple[Any, Any]:
    """`gymnax.make`, also for `package.module:Class`."""
    if ":" not in suite_id:
        made: tuple[Any, Any] = gymnax.make(suite_id, **arguments)
        return made
    env = import_object(suite_id)(**arguments)  # type: ignore[operator]
    return env, env.default_params


def _arguments(suite_id: str, env: Any) -> Options:
    """The constructor's. A user's registration chooses its own, so there they default to `None`."""
    options = constructor_options(type(env))
    if ":" in suite_id or suite_id in _BUILT_IN_IDS:
        return options
    return {name: (kind | None, None) for name, (kind, _) in options.items()}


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
