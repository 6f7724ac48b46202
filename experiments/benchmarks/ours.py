"""jaxrl's side of each race. Every `Work` states the least that it must move and multiply."""

import dataclasses
import functools
import time
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from experiments.benchmarks.arithmetic import product_flops
from experiments.benchmarks.loops import scanned
from experiments.benchmarks.peers import workloads
from experiments.benchmarks.peers.workloads import BATCH, LENGTH, NUM_ENVS
from experiments.benchmarks.worker import Work
from jaxrl import replay
from jaxrl._checks.fields import INT32_MAX
from jaxrl._trees import size_in_bytes
from jaxrl.envs import make
from jaxrl.runs import backend
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.config.sources import read_source
from jaxrl.training.population import Population


def steps(name: str, observes: bool, num_envs: int, length: int, **options: Any) -> Work:
    """Random play with auto-reset. It must read and write each state, and write what it sees."""
    envs = jaxrl.VectorEnv(make(name, **options), num_envs)

    def step(carry: Any, actions: jax.Array) -> Any:
        state, transition = envs.advance(carry[0], actions)
        return state, carry[1] + transition.reward, look(state)

    def look(state: Any) -> Any:
        if isinstance(envs.env, jaxrl.TurnBasedEnv):
            return envs.observe(state), envs.action_mask(state)
        return envs.observe(state) if observes else None

    state = jax.jit(envs.reset)(jax.random.key(0))
    paid = (envs.env.num_players,) if isinstance(envs.env, jaxrl.TurnBasedEnv) else ()
    carry = state, jnp.zeros((num_envs, *paid)), jax.jit(look)(state)
    actions = workloads.random_actions(length, num_envs, envs.env.action_space.n)
    work = scanned(step, carry, actions, num_envs)
    moved = size_in_bytes((carry, carry[:2], actions[0]))
    work.facts = {"bytes": moved / num_envs}
    return work


def operations(kind: Literal["uniform", "sequence", "prioritized"], capacity: int) -> Work:
    """The buffer operations of `workloads`. Each must read and write its items once."""
    buffer: Any = {
        "uniform": replay.Uniform(capacity, NUM_ENVS),
        "sequence": replay.Sequence(capacity, NUM_ENVS, length=LENGTH),
        "prioritized": replay.Prioritized(capacity, NUM_ENVS),
    }[kind]

    def sample(key: jax.Array, state: Any) -> Any:
        batch = buffer.sample(key, state, BATCH // LENGTH if kind == "sequence" else BATCH)
        if kind == "prioritized":
            state = buffer.set_priorities(state, batch, batch.items["reward"])
        return state, batch

    work = workloads.buffer_operations(buffer.init, buffer.add, sample, capacity)
    item = size_in_bytes(jax.eval_shape(workloads.items, jax.random.key(0))) / NUM_ENVS
    work.facts = {"bytes": item * (NUM_ENVS + 2 * BATCH)}
    return work


def snake_bytes() -> Work:
    """No work, and the fact `bytes_per_transition`: everything in the replay of `snake-dqn`."""
    agent = preset_agent("snake-dqn", {})
    size = size_in_bytes(jax.eval_shape(agent.init, jax.random.key(0)).replay)
    return Work(lambda: None, 1, facts={"bytes_per_transition": size / agent.capacity})


def preset(
    name: str, iterations: int, deterministic: bool = True, devices: int = 1, **changes: Any
) -> Work:
    """Training with a preset. `changes` replace settings of its agent, or any dotted key."""
    backend.start(devices=devices)
    return training(preset_agent(name, changes), iterations, deterministic, devices=devices)


def cartpole(algorithm: Literal["dqn", "ppo"], steps: int, **changes: Any) -> Work:
    """Training with the settings that Rejax's side has."""
    backend.start()
    network = jaxrl.networks.MLP(**workloads.CARTPOLE_NETWORKS[algorithm])
    settings = workloads.CARTPOLE_AGENTS[algorithm] | changes
    agent = {"dqn": jaxrl.DQN, "ppo": jaxrl.PPO}[algorithm](make("cartpole"), network, **settings)
    return training(agent, steps // agent.steps_per_iteration, total=workloads.CARTPOLE_STEPS)


def pendulum_sac(width: int, steps: int, devices: int = 1, **changes: Any) -> Work:
    """Likewise."""
    backend.start(devices=devices)
    network = jaxrl.networks.MLP((width, width), layer_norm=False)
    agent = jaxrl.SAC(make("pendulum"), network, **workloads.PENDULUM_SAC | changes)
    return training(agent, steps // agent.steps_per_iteration, devices=devices)


def pendulum_td3(steps: int, **changes: Any) -> Work:
    """Likewise, with the two layers of 64 that Rejax's TD3 always has."""
    backend.start()
    network = jaxrl.networks.MLP((64, 64), layer_norm=False)
    agent = jaxrl.TD3(make("pendulum"), network, **workloads.PENDULUM_SAC | changes)
    return training(agent, steps // agent.steps_per_iteration)


def preset_agent(name: str, changes: dict[str, Any]) -> Any:
    overrides = {key if "." in key else f"agent.{key}": x for key, x in changes.items()}
    return resolve(apply_overrides(read_source(name), overrides))[1][0].agent


def training(
    agent: Any, iterations: int, deterministic: bool = True, total: int = 10**9, devices: int = 1
) -> Work:
    """Rounds of the program that `jaxrl train` runs, with its metrics. Replay is filled first."""
    options, began = backend.compiler_options(deterministic), time.perf_counter()
    population = Population([agent], [(0, 0)], total, options, jax.devices()[:devices])
    program = population.lower().compile()
    compile_seconds = time.perf_counter() - began
    progress = population.start()

    def advance(agent: Any, iterations: int) -> None:
        nonlocal progress
        progress, _ = program(agent, progress, np.int32(iterations), np.True_)
        jax.block_until_ready(progress)

    if isinstance(agent, jaxrl.OffPolicy):
        rows = max(agent.replay.buffer.rows, agent.learning_starts // agent.num_envs + 1)
        advance(dataclasses.replace(agent, learning_starts=INT32_MAX), rows)
    stride, state = agent.steps_per_iteration, jax.eval_shape(agent.init, jax.random.key(0))
    facts = {
        "flops": product_flops(agent.step, state) / stride,
        # Each environment is read and written, and so are the weights and Adam's two moments.
        "bytes": 2 * size_in_bytes((state.envs, [state.params] * 3)) / stride,
        "precision": "bfloat16" if agent.precision == "bfloat16" else "float32",
    }
    run = functools.partial(advance, agent, iterations)
    return Work(run, iterations * stride, compile_seconds, facts, program)
