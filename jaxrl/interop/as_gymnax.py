"""One instance as a gymnax environment."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment
from gymnax.environments import spaces as their_spaces

from jaxrl._trees import is_key, is_known, named_leaves, replace_leaves, strengthen
from jaxrl.core import spaces
from jaxrl.core.env import LIMIT_NAMES, Env, episode_limits, is_count
from jaxrl.simulation.evaluation import MAX_EPISODE_STEPS


@struct.dataclass
class State(environment.EnvState):  # type: ignore[misc]
    inner: Any  # the jaxrl environment's
    truncated: jax.Array  # bool[]: by the step that led here
    terminated: jax.Array  # bool[]: likewise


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
        inner = strengthen(self._env(params).reset(_typed(key)))
        state = State(jnp.int32(0), inner, jnp.array(False), jnp.array(False))
        return self.get_obs(state, params), state

    def step_env(self, key: jax.Array, state: State, action: Any, params: Params) -> Any:
        env = self._env(params)
        action = env.action_space.cast(action, "action")
        inner, outcome = strengthen(env.step(_typed(key), state.inner, action))
        truncated, terminated = outcome.truncated.astype(bool), outcome.terminated.astype(bool)
        if len(episode_limits(env)) > len(_traced_limits(env)):
            # A static limit cannot follow `params`, so the episode goes on past it.
            truncated &= params.max_steps_in_episode <= self._params.max_steps_in_episode
        state = State(state.time + 1, inner, truncated, terminated)
        info = {"discount": self.discount(state, params)} | outcome.info
        return self.get_obs(state, params), state, outcome.reward, terminated, info

    def is_terminated(self, state: State, params: Params) -> Any:
        return state.terminated

    def is_truncated(self, state: State, params: Params) -> Any:
        return state.truncated | (state.time >= params.max_steps_in_episode)

    def get_obs(self, state: State, params: Params | None = None, key: Any = None) -> Any:
        return self._env(params).observe(state.inner)

    def action_mask(self, state: State, params: Params | None = None) -> Any:
        """bool[actions], or `None`. gymnax has no masks, so a script must ask for it."""
        return self._env(params).action_mask(state.inner)

    def action_space(self, params: Params | None = None) -> Any:
        return _convert(self._env(params).action_space)

    def observation_space(self, params: Params | None = None) -> Any:
        return _convert(self._env(params).observation_space)

    def _env(self, params: Params | None) -> Any:
        """`params.env`, with its own limits raised along with `max_steps_in_episode`."""
        params = params or self._params
        wanted, default = params.max_steps_in_episode, self._params.max_steps_in_episode
        limits = _traced_limits(params.env)
        arrays: Any = np if is_known(wanted, default, limits) else jnp  # spaces stay readable
        floor = arrays.where(wanted > default, wanted, 0).astype(np.int32)
        raised = {path: arrays.maximum(limit, floor) for path, limit in limits.items()}
        return replace_leaves(params.env, raised)


def _traced_limits(env: Env) -> dict[str, Any]:
    """Those of `episode_limits` that are leaves, by path."""
    return {
        path: leaf
        for path, leaf in named_leaves(env).items()
        if path.replace("env.", "") in LIMIT_NAMES and is_count(leaf)
    }


def _typed(key: jax.Array) -> jax.Array:
    """Scripts for gymnax often use raw keys."""
    return key if is_key(key) else jax.random.wrap_key_data(key)


def _convert(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return their_spaces.Dict({name: _convert(entry) for name, entry in space.spaces.items()})
    if isinstance(space, spaces.Discrete) and not space.shape:
        return their_spaces.Discrete(space.n)
    return their_spaces.Box(space.low, space.high, space.shape, space.dtype)
