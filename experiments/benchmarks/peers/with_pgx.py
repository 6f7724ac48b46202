"""Pgx's Connect Four."""

from typing import Any

import jax
import jax.numpy as jnp
import pgx
from pgx.experimental import auto_reset

from experiments.benchmarks.loops import scanned
from experiments.benchmarks.peers.workloads import random_actions
from experiments.benchmarks.worker import Work


def steps(num_envs: int = 4096, length: int = 200) -> Work:
    """Random play with Pgx's own auto-reset. Its state holds the observation and the mask."""
    env = pgx.make("connect_four")
    step_all = jax.vmap(auto_reset(env.step, env.init))

    def step(carry: Any, actions: jax.Array) -> Any:
        key, state, rewards = carry
        key, step_key = jax.random.split(key)
        state = step_all(state, actions, jax.random.split(step_key, num_envs))
        return key, state, rewards + state.rewards

    key, reset_key = jax.random.split(jax.random.key(0))
    state = jax.jit(jax.vmap(env.init))(jax.random.split(reset_key, num_envs))
    actions = random_actions(length, num_envs, env.num_actions)
    return scanned(step, (key, state, jnp.zeros((num_envs, 2))), actions, num_envs)
