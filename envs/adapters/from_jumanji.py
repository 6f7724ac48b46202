"""Jumanji's environments."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jumanji import registration, specs, wrappers

from jaxrl._trees import strengthen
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

_MASK = "action_mask"


@dataclasses.dataclass(frozen=True)
class JumanjiEnv(NamedAdapter):
    """An environment of Jumanji that pays one reward.

    Its options are the constructor's arguments. The observation is a dict of Jumanji's fields,
    less the mask. An action with several parts, such as a row and a column, becomes one number in
    row-major order, unless each part has a mask of its own. Reaching `time_limit` is a truncation,
    as is any episode end at which Jumanji keeps its discount.
    """

    fully_observed_ids: ClassVar[tuple[str, ...]] = (
        "CVRP-v1",
        "Game2048-v1",
        "GraphColoring-v1",
        "Knapsack-v1",
        "Maze-v0",
        "RubiksCube-partly-scrambled-v0",
        "RubiksCube-v0",
        "SlidingTilePuzzle-v0",
        "Snake-v1",
        "Sudoku-v0",
        "Sudoku-very-easy-v0",
        "TSP-v1",
    )

    @classmethod
    def ids(cls) -> list[str]:
        return sorted(registration.registered_environments())

    @classmethod
    def _options(cls, suite_id: str) -> Options:
        entry = registration._REGISTRY[suite_id]
        return constructor_options(registration.load(entry.entry_point), entry.kwargs)

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        env = registration.make(cls.suite_id, **options)
        _, first = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        if first.reward.shape != ():
            raise NotImplementedError("it pays several players, and adapters are for one")
        observation = _as_dict(first.observation)
        mask = observation.pop(_MASK, None)
        observation_space = _observation_space(env.observation_spec, observation)
        return Loaded(env, observation_space, _action_space(env.action_spec, mask))

    def action_mask(self, state: AdapterState) -> jax.Array | None:
        everything = super().action_mask(state)
        if everything is None or _MASK not in state.observation:
            return everything
        return jnp.asarray(state.observation[_MASK], bool).reshape(everything.shape)

    def suite_reset(self, key: jax.Array) -> AdapterState:
        inner, first = self.suite_env.reset(key)
        return AdapterState(inner, _as_dict(first.observation))

    def suite_step(
        self, key: jax.Array, state: AdapterState, action: Any
    ) -> tuple[AdapterState, Outcome]:
        spec = self.suite_env.action_spec
        if action.shape != spec.shape:
            action = jnp.stack(jnp.unravel_index(action, _sizes(spec)))

        def step(env: Any) -> Any:
            # In new containers, because some tasks write into the state that they are given.
            inner = dataclasses.replace(strengthen(state.inner), key=key)
            return env.step(inner, action.astype(spec.dtype))

        inner, result = step(self.suite_env)
        terminated = _terminates(result)
        if getattr(self.suite_env, "time_limit", None) is not None:
            # Jumanji drops the discount at most time limits. The compiler shares the two steps.
            terminated &= _terminates(step(_with_a_spare_step(self.suite_env))[1])
        outcome = Outcome(result.reward, terminated, result.last(), dict(result.extras or {}))
        return AdapterState(inner, _as_dict(result.observation)), outcome

    def suite_observe(self, state: AdapterState) -> Any:
        return {name: value for name, value in state.observation.items() if name != _MASK}


def _terminates(result: Any) -> Any:
    return result.last() & (result.discount == 0)


def _with_a_spare_step(env: Any) -> Any:
    """A copy of `env` whose time limit comes one step later."""
    env = copy.copy(env)
    if isinstance(env, wrappers.Wrapper):
        env._env = _with_a_spare_step(env._env)
    # A wrapper forwards the attribute of the task inside, which has already moved.
    if "time_limit" in vars(env) or isinstance(getattr(type(env), "time_limit", None), int):
        env.time_limit += 1
    return env


def _as_dict(value: Any) -> Any:
    """Named tuples and dataclasses, at any depth, as dicts."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {name: _as_dict(entry) for name, entry in value.items()}
    return value


def _observation_space(spec: Any, example: Any) -> spaces.Space:
    if isinstance(example, dict):
        entries = {n: _observation_space(getattr(spec, n, None), x) for n, x in example.items()}
        return spaces.Dict(entries)
    if isinstance(spec, specs.DiscreteArray):
        # These are mostly step counts, which reach `num_values` in a final observation.
        return box_like(example, 0, spec.num_values)
    return box_like(example, getattr(spec, "minimum", None), getattr(spec, "maximum", None))


def _sizes(spec: Any) -> tuple[int, ...]:
    return tuple(np.ravel(spec.num_values).tolist())


def _action_space(spec: Any, mask: Any) -> spaces.Space:
    if isinstance(spec, specs.DiscreteArray | specs.MultiDiscreteArray):
        sizes = _sizes(spec)
        if mask is None or mask.shape == sizes:
            return spaces.Discrete(math.prod(sizes))
        if len(set(sizes)) == 1 and mask.shape == (*spec.shape, sizes[0]):
            return spaces.Discrete(sizes[0], spec.shape)
    elif isinstance(spec, specs.BoundedArray) and jnp.issubdtype(spec.dtype, jnp.floating):
        return box_like(spec, spec.minimum, spec.maximum)
    raise NotImplementedError(
        f"its action, a {type(spec).__name__} of shape {spec.shape}, fits no Discrete or float Box"
    )
