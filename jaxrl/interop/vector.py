"""Many instances as a `gymnasium.vector.VectorEnv`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from jaxrl._trees import select
from jaxrl.core.env import Env
from jaxrl.interop import conversion
from jaxrl.simulation.vector import VectorEnv, VectorState
from jaxrl.wrappers import TimeLimit

_MODES: dict[AutoresetMode, Literal["next_step", "same_step", "off"]] = {
    AutoresetMode.NEXT_STEP: "next_step",
    AutoresetMode.SAME_STEP: "same_step",
    AutoresetMode.DISABLED: "off",
}


class GymnasiumVectorEnv(gymnasium.vector.VectorEnv[Any, Any, np.ndarray]):
    """Instances of a jaxrl environment for one player, all stepped by one compiled call.

    Args:
        env: A `jaxrl.Env`, or a name for `jaxrl.envs.make`.
        autoreset_mode: As in Gymnasium, whose default this is. Under `SAME_STEP`, a last step puts
            `final_obs` and `final_info` in `info`. Under `DISABLED`, an ended instance stands still
            until `reset(options={"reset_mask": ...})`.
        render_mode: `"rgb_array"` or `None`.
        max_episode_steps: Truncates an episode there, as Gymnasium's `TimeLimit` does.
        **options: The fields of a named environment.
    """

    def __init__(
        self,
        env: Env | str,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        *,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError:
            allowed = ", ".join(mode.value for mode in _MODES)
            message = f"autoreset_mode must be one of {allowed}, got {autoreset_mode!r}"
            raise ValueError(message) from None
        self.jaxrl_env = conversion.as_env(env, options)
        if max_episode_steps not in (None, -1):  # Gymnasium's two ways to say none
            self.jaxrl_env = TimeLimit(self.jaxrl_env, max_episode_steps)
        envs = VectorEnv(self.jaxrl_env, num_envs, auto_reset=_MODES[self.autoreset_mode])
        self.num_envs = envs.num_envs
        self.metadata = conversion.metadata() | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = conversion.check_render_mode(render_mode)
        self.single_observation_space = conversion.to_space(self.jaxrl_env.observation_space)
        self.single_action_space = conversion.to_space(self.jaxrl_env.action_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._actions = envs.action_space
        self._envs = jax.device_put(envs)  # once, and not at every step
        self._state: VectorState | None = None

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Starts every instance, or those in `options["reset_mask"]`.

        `seed` is one number for all instances, or a list with a number or `None` for each.
        """
        others = dict(options or {})
        given = others.pop("reset_mask", None)
        if others:
            raise ValueError(f"options may hold only reset_mask, got {list(others)}")
        chosen = np.ones(self.num_envs, bool) if given is None else np.asarray(given)
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {given!r}")
        previous = None if chosen.all() else self._started()
        self._state, observation, mask = _reset(self._envs, self._key(seed), previous, chosen)
        info = _mark(conversion.to_info({}, mask, batched=True), chosen)
        return conversion.to_element(self.observation_space, observation), info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = conversion.from_action(self._actions, actions, "actions")
        self._state, observation, mask, step = _step(self._envs, self._started(), actions)
        terminated, truncated = np.array(step.terminated), np.array(step.truncated)
        ended, stepped = terminated | truncated, np.array(step.valid)

        info = _mark(conversion.to_info({}, mask, batched=True), np.ones(self.num_envs, bool))
        if self.autoreset_mode == AutoresetMode.SAME_STEP and ended.any():
            stepped &= ~ended
            info |= self._final_info(step, ended)
        info = _mark(conversion.to_info(step.info, None), stepped) | info
        observation = conversion.to_element(self.observation_space, observation)
        return observation, np.array(step.reward, np.float64), terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return tuple(np.array(_render(self._envs, self._started())))

    def _final_info(self, step: Any, ended: np.ndarray) -> dict[str, Any]:
        observations = jax.device_get(step.next_observation)
        finals = np.full(self.num_envs, None, object)
        for index in np.flatnonzero(ended):
            row = jax.tree.map(lambda leaf, index=index: leaf[index], observations)
            finals[index] = conversion.to_element(self.single_observation_space, row)
        info = conversion.to_info(step.info, step.next_action_mask, batched=True)
        return _mark({"final_obs": finals, "final_info": info}, ended)

    def _key(self, seed: Any) -> jax.Array:
        if np.ndim(seed) == 0:
            super().reset(seed=seed)
            return conversion.draw_key(self.np_random)
        if len(seed) != self.num_envs:
            raise ValueError(f"seed must be one number or {self.num_envs}, got {len(seed)}")
        # An instance without a seed goes on from the generator, and later resets follow from all.
        seeds = [int(self.np_random.integers(2**63) if one is None else one) for one in seed]
        self.np_random = np.random.default_rng(seeds)
        return jnp.stack([conversion.draw_key(seeding.np_random(one)[0]) for one in seeds])

    def _started(self) -> VectorState:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("reset every instance first")
        return self._state


def _mark(info: dict[str, Any], present: np.ndarray) -> dict[str, Any]:
    """Adds beside each entry `name` the entry `_name`, which says which instances have it."""
    marked = {}
    for name, value in info.items():
        marked[name] = _mark(value, present) if isinstance(value, dict) else value
        marked[f"_{name}"] = present.copy()
    return marked


@jax.jit
def _reset(envs: VectorEnv, key: jax.Array, previous: VectorState | None, chosen: jax.Array) -> Any:
    state = envs.reset(key)
    if previous is not None:
        state = select(chosen, state, previous)
    return state, envs.observe(state), envs.action_mask(state)


@jax.jit
def _step(envs: VectorEnv, state: VectorState, actions: Any) -> Any:
    state, step = envs.step(state, actions)
    finals = step.next_observation if envs.auto_reset == "same_step" else None
    step = dataclasses.replace(step, observation=None, next_observation=finals)
    return state, envs.observe(state), envs.action_mask(state), step


@jax.jit
def _render(envs: VectorEnv, state: VectorState) -> jax.Array:
    return jax.vmap(envs.env.render)(state.env_state)
