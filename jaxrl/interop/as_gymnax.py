"""One instance as a gymnax environment."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment
from gymnax.environments import spaces as their_spaces

from jaxrl.core import spaces
from jaxrl.core.env import Env, episode_limits
from jaxrl.core.trees import is_key, strengthen
from jaxrl.simulation.evaluation import MAX_EPISODE_STEPS


@struct.dataclass
class State(environment.EnvState):  # type: ignore[misc]
    inner: Any  # the jaxrl environment's
    truncated: jax.Array  # bool[]: by the step that led here


@struct.dataclass
class Params(environment.EnvParams):  # type: ignore[misc]
    env: Any = None  # the jaxrl environment, whose numbers are leaves and can be mapped


class AsGymnax(environment.Environment):  # type: ignore[misc]
    def __init__(self, env: Env) -> None:
        super().__init__()
        self._params = Params(min(episode_limits(env), default=MAX_EPISODE_STEPS), env)

    @property
    def default_params(self) -> Params:
        return self._params

    @property
    def name(self) -> str:
        return type(self._params.env.unwrapped).__name__

    @property
    def num_actions(self) -> int:
        space = self._params.env.action_space
        return space.n if isinstance(space, spaces.Discrete) else math.prod(space.shape)

    def reset_env(self, key: jax.Array, params: Params) -> tuple[Any, State]:
        state = State(jnp.int32(0), strengthen(params.env.reset(_typed(key))), jnp.array(False))
        return self.get_obs(state, params), state

    def step_env(self, key: jax.Array, state: State, action: Any, params: Params) -> Any:
        action = params.env.action_space.cast(action, "action")
        inner, outcome = strengthen(params.env.step(_typed(key), state.inner, action))
        state = State(state.time + 1, inner, outcome.truncated)
        return self.get_obs(state, params), state, outcome.reward, outcome.terminated, outcome.info

    def is_truncated(self, state: State, params: Params) -> Any:
        return state.truncated | (state.time >= params.max_steps_in_episode)

    def get_obs(self, state: State, params: Params | None = None, key: Any = None) -> Any:
        return (params or self._params).env.observe(state.inner)

    def action_mask(self, state: State, params: Params | None = None) -> Any:
        """bool[actions], or `None`. gymnax has no masks, so a script must ask for it."""
        return (params or self._params).env.action_mask(state.inner)

    def action_space(self, params: Params | None = None) -> Any:
        return _convert((params or self._params).env.action_space)

    def observation_space(self, params: Params | None = None) -> Any:
        return _convert((params or self._params).env.observation_space)


def _typed(key: jax.Array) -> jax.Array:
    """Scripts for gymnax often use raw keys."""
    return key if is_key(key) else jax.random.wrap_key_data(key)


def _convert(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return their_spaces.Dict({name: _convert(entry) for name, entry in space.spaces.items()})
    if isinstance(space, spaces.Discrete) and not space.shape:
        return their_spaces.Discrete(space.n)
    return their_spaces.Box(space.low, space.high, space.shape, space.dtype)
