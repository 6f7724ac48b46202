"""One instance as a `gymnasium.Env`."""

from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl._trees import strengthen
from jaxrl.core.env import Env
from jaxrl.interop import conversion


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """A jaxrl environment for one player, with NumPy values and its state kept inside.

    `info` holds the environment's own entries and, for discrete actions, `action_mask`.

    Args:
        env: A `jaxrl.Env`, or a name for `jaxrl.envs.make`.
        render_mode: `"rgb_array"` or `None`.
        **options: The fields of a named environment.
    """

    metadata = conversion.metadata()

    def __init__(self, env: Env | str, render_mode: str | None = None, **options: Any) -> None:
        self.jaxrl_env = conversion.as_env(env, options)
        self.metadata = conversion.metadata()
        self.render_mode = conversion.check_render_mode(render_mode)
        self.observation_space = conversion.to_space(self.jaxrl_env.observation_space)
        self.action_space = conversion.to_space(self.jaxrl_env.action_space)
        self._actions = self.jaxrl_env.action_space
        self._env = jax.device_put(self.jaxrl_env)  # once, and not at every step
        self._carry: tuple[jax.Array, Any] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(f"options must be empty; give {list(options)} to the constructor")
        super().reset(seed=seed)
        self._carry, observation, mask = _reset(self._env, conversion.draw_key(self.np_random))
        return self._observation(observation), conversion.to_info({}, mask)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = conversion.from_action(self._actions, action)
        self._carry, observation, mask, outcome = _step(self._env, *self._started(), action)
        return (
            self._observation(observation),
            float(outcome.reward),
            bool(outcome.terminated),
            bool(outcome.truncated),
            conversion.to_info(outcome.info, mask),
        )

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return np.array(_render(self._env, self._started()[1]))

    def _observation(self, value: Any) -> Any:
        return conversion.to_element(self.observation_space, value)

    def _started(self) -> tuple[jax.Array, Any]:
        if self._carry is None:
            raise gymnasium.error.ResetNeeded("call reset before step or render")
        return self._carry


@jax.jit
def _reset(env: Env, key: jax.Array) -> Any:
    next_key, reset_key = jax.random.split(key)
    state = strengthen(env.reset(reset_key))
    return (next_key, state), env.observe(state), env.action_mask(state)


@jax.jit
def _step(env: Env, key: jax.Array, state: Any, action: Any) -> Any:
    next_key, step_key = jax.random.split(key)
    state, outcome = env.step(step_key, state, action)
    return (next_key, strengthen(state)), env.observe(state), env.action_mask(state), outcome


@jax.jit
def _render(env: Env, state: Any) -> jax.Array:
    return env.render(state)
