"""Compiles one step in a loop, without the training loop's own work, and judges the result."""

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.inspection.programs import measure
from jaxrl.inspection.topology import described_devices
from jaxrl.runs import backend
from jaxrl.runs.config.schema import Config

NUM_ENVS = 2048
# A compiler may loop over a few members. The fewest samples on one device here are 128.
FEW_TRIPS = 64


def compile_steps(target, init, step):
    """The report on a loop of `step(state) -> (state, results)`, from `init(key)`."""
    state = jax.eval_shape(init, jax.random.key(0))
    place = jax.sharding.SingleDeviceSharding(described_devices(target)[0])
    # The results are carried, or the compiler would drop the work that only they need.
    carried = jax.tree.map(lambda x: x.update(sharding=place), jax.eval_shape(step, state))

    def repeat(carried, count):
        return jax.lax.fori_loop(0, count, lambda _, last: step(last[0]), carried)

    options = backend.compiler_options(Config().deterministic)  # as a run has them by default
    lowered = jax.jit(repeat, donate_argnums=0, compiler_options=options).lower(
        carried, jnp.int32(0)
    )
    return measure("a step", lowered, state, devices=1, steps=NUM_ENVS)


def compile_env(target, env):
    """The report on all that an agent asks of `NUM_ENVS` instances in a step."""
    envs = jaxrl.VectorEnv(env, num_envs=NUM_ENVS)

    def init(key):
        return envs.reset(key), envs.action_space.sample(key)

    def step(carried):
        state, actions = carried
        state, transition = envs.step(state, actions)
        return (state, actions), (transition, envs.observe(state), envs.action_mask(state))

    return compile_steps(target, init, step)


def faults(report):
    """A line for each serial loop and each copy of replay."""
    return [
        f"a serial {loop.cause} of {loop.trips} trips, at {loop.stack[:1]}"
        for loop in report.census.loops
        if loop.is_serial and (loop.trips is None or loop.trips > FEW_TRIPS)
    ] + [f"a copy of replay: {copy}" for copy in report.replay_copies]
