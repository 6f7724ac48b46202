"""Jumanji's Snake, under either of its two ways to map and reset."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jumanji import wrappers
from jumanji.environments import Snake

from experiments.benchmarks.loops import scanned
from experiments.benchmarks.peers.workloads import random_actions
from experiments.benchmarks.worker import Work

_WRAPPERS = {
    "VmapAutoReset": wrappers.VmapAutoResetWrapper,
    "Vmap(AutoReset)": lambda env: wrappers.VmapWrapper(wrappers.AutoResetWrapper(env)),
}


def steps(
    rows: int,
    columns: int,
    observes: bool,
    wrapper: Literal["VmapAutoReset", "Vmap(AutoReset)"],
    num_envs: int = 4096,
    length: int = 50,
) -> Work:
    """Random play with auto-reset. Unless it `observes`, the compiler drops the planes."""
    envs = _WRAPPERS[wrapper](Snake(rows, columns))

    def step(carry: Any, actions: jax.Array) -> Any:
        state, timestep = envs.step(carry[0], actions)
        return state, carry[1] + timestep.reward, timestep.observation.grid if observes else None

    state, timestep = jax.jit(envs.reset)(jax.random.split(jax.random.PRNGKey(0), num_envs))
    carry = state, jnp.zeros(num_envs), timestep.observation.grid if observes else None
    return scanned(step, carry, random_actions(length, num_envs, 4), num_envs)
