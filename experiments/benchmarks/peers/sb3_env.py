"""A jaxrl environment as a Stable-Baselines3 `VecEnv`, at the least cost to the learner."""

import time
from typing import Any

import gymnasium
import jax
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

import jaxrl

jax.config.update("jax_platforms", "cpu")  # the accelerator, if there is one, is PyTorch's
jax.config.update("jax_cpu_enable_async_dispatch", False)


class JittedVecEnv(VecEnv):
    """One compiled call a step, for an environment that never truncates, such as Snake.

    Nothing bootstraps from a final observation, so none is built and the infos stay empty.

    Attributes:
        seconds: The time spent in steps so far.
    """

    def __init__(self, env: jaxrl.Env, num_envs: int, seed: int) -> None:
        envs = jaxrl.VectorEnv(env, num_envs)

        def reset(seed: Any) -> Any:
            state = envs.reset(jax.random.key(seed))
            return state, envs.observe(state)

        def step(state: Any, actions: Any) -> Any:
            state, transition = envs.advance(state, actions)
            return state, envs.observe(state), transition.reward, transition.terminated

        self._reset, self._step = jax.jit(reset), jax.jit(step, donate_argnums=0)
        self._seed, self.seconds = seed, 0.0
        self._infos: list[dict[str, Any]] = [{} for _ in range(num_envs)]
        observations = gymnasium.spaces.Box(0, 1, env.observation_space.shape, np.float32)
        super().__init__(num_envs, observations, gymnasium.spaces.Discrete(env.action_space.n))

    def reset(self) -> np.ndarray:
        self._state, observations = self._reset(self._seed)
        return np.array(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        began = time.perf_counter()
        self._state, *results = self._step(self._state, self._actions.astype(np.int32))
        observations, rewards, dones = map(np.array, results)
        self.seconds += time.perf_counter() - began
        return observations, rewards, dones, self._infos

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name != "render_mode":
            raise AttributeError(attr_name)
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs
