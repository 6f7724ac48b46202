"""The environment that `format-2/privileged.tar.xz` names. Never change what it does."""

import dataclasses

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import spaces


@dataclasses.dataclass(frozen=True)
class Privileged(jaxrl.Env):
    """One guess at the sign of a number, which only the privileged entry shows without noise."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        state=spaces.Box(-2.0, 2.0, (1,)), privileged_state=spaces.Box(-1.0, 1.0, (2,))
    )

    def reset(self, key):
        return jax.random.uniform(key, (2,), jnp.float32, -1, 1)

    def step(self, key, state, action):
        reward = jnp.float32(action == (state[0] > 0))
        return state, jaxrl.Outcome(reward, jnp.array(True), jnp.array(False))

    def observe(self, state):
        return {"state": state.sum(keepdims=True), "privileged_state": state}
