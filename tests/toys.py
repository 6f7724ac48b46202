"""Tiny environments whose right answers are known."""

import dataclasses

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import spaces


@dataclasses.dataclass(frozen=True)
class Counting(jaxrl.Env):
    """Counts 0, 1, 2, ... whatever the action, and ends on reaching `limit`."""

    limit: int = 3
    reward: float = 1.0
    truncates: bool = jaxrl.static(True)
    blind: bool = jaxrl.static(False)  # then every state looks the same

    observation_space = spaces.Box(0.0, 1e6, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        ended, never = state + 1 >= self.limit, jnp.array(False)
        endings = (never, ended) if self.truncates else (ended, never)
        return state + 1, jaxrl.Outcome(jnp.asarray(self.reward, jnp.float32), *endings)

    def observe(self, state):
        return jnp.ones(1, jnp.float32) if self.blind else state[None].astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Corridor(jaxrl.Env):
    """Starts on a random cell. Action 1 moves right, 0 left; the right end pays `prize`."""

    length: int = jaxrl.static(4)
    prize: float = 1.0
    time_limit: int = 12

    action_space = spaces.Discrete(2)

    @property
    def observation_space(self):
        return spaces.Discrete(self.length + 1)

    def reset(self, key):
        return {"cell": jax.random.randint(key, (), 0, self.length, jnp.int32), "age": jnp.int32(0)}

    def step(self, key, state, action):
        cell = jnp.clip(state["cell"] + 2 * action - 1, 0, self.length).astype(jnp.int32)
        won, age = cell == self.length, state["age"] + 1
        reward = jnp.where(won, self.prize, 0).astype(jnp.float32)
        return {"cell": cell, "age": age}, jaxrl.Outcome(
            reward, won, ~won & (age >= self.time_limit)
        )

    def observe(self, state):
        return state["cell"]
