"""A jaxrl environment behind gymnax's interface, which is the one that Rejax trains on."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces

import jaxrl


class GymnaxEnv(environment.Environment):
    """For an environment with one `Discrete` action that never truncates, such as Snake.

    It resets the state and then observes once. gymnax's own `step` would observe both the next and
    the fresh state, and choose between them.
    """

    def __init__(self, env: jaxrl.Env) -> None:
        self.env = env

    def reset(self, key: jax.Array, params: Any = None) -> tuple[jax.Array, Any]:
        state = self.env.reset(key)
        return self.env.observe(state), state

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any = None) -> Any:
        # One key serves both, because a step that ends has its state thrown away.
        state, outcome = self.env.step(key, state, action)
        done = outcome.terminated
        state = jax.tree.map(lambda new, old: jnp.where(done, new, old), self.env.reset(key), state)
        return self.env.observe(state), state, outcome.reward, done, {}

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(0.0, 1.0, self.env.observation_space.shape, jnp.float32)

    def action_space(self, params: Any) -> spaces.Discrete:
        return spaces.Discrete(self.env.action_space.n)
