"""gymnax's classic control tasks."""

from typing import Any, Literal

import gymnax
import jax
import jax.numpy as jnp

from experiments.benchmarks.loops import scanned
from experiments.benchmarks.peers.workloads import GYM_IDS, random_actions
from experiments.benchmarks.worker import Work


def steps(name: Literal["cartpole", "acrobot"], num_envs: int = 4096, length: int = 200) -> Work:
    """Random play with gymnax's own auto-reset, and its parameters as compile-time constants.

    One split a step gives every instance its key. JAX's `rbg` generators were no faster on a CPU.
    """
    env, params = gymnax.make(GYM_IDS[name])
    step_all = jax.vmap(lambda key, state, action: env.step(key, state, action, params))

    def step(carry: Any, actions: jax.Array) -> Any:
        key, state, rewards, _ = carry
        key, step_key = jax.random.split(key)
        keys = jax.random.split(step_key, num_envs)
        observations, state, reward, *_ = step_all(keys, state, actions)
        return key, state, rewards + reward, observations

    key, reset_key = jax.random.split(jax.random.key(0))
    reset_all = jax.jit(jax.vmap(lambda key: env.reset(key, params)))
    observations, state = reset_all(jax.random.split(reset_key, num_envs))
    actions = random_actions(length, num_envs, env.num_actions)
    return scanned(step, (key, state, jnp.zeros(num_envs), observations), actions, num_envs)
