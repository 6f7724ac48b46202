"""jaxrl's side of each race. Every `Work` states the least that it must move and multiply."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp

import jaxrl
from experiments.benchmarks.arithmetic import product_flops
from experiments.benchmarks.loops import repeated, scanned
from experiments.benchmarks.peers import workloads
from experiments.benchmarks.peers.workloads import BATCH, LENGTH, NUM_ENVS
from experiments.benchmarks.worker import Work
from jaxrl import replay
from jaxrl._checks.fields import INT32_MAX
from jaxrl._trees import size_in_bytes
from jaxrl.envs import make
from jaxrl.runs.backend import compiler_options
from jaxrl.runs.config.schema import apply_overrides, resolve
from jaxrl.runs.config.sources import read_source
from jaxrl.training import loop


def steps(name: str, observes: bool, num_envs: int, length: int, **options: Any) -> Work:
    """Random play with auto-reset. It must read and write each state, and write what it sees."""
    envs = jaxrl.VectorEnv(make(name, **options), num_envs)

    def step(carry: Any, actions: jax.Array) -> Any:
        state, transition = envs.advance(carry[0], actions)
        return state, carry[1] + transition.reward, envs.observe(state) if observes else None

    state = jax.jit(envs.reset)(jax.random.key(0))
    carry = state, jnp.zeros(num_envs), envs.observation_space.zeros() if observes else None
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


def preset(name: str, iterations: int, deterministic: bool = True, **changes: Any) -> Work:
    """Training with a preset, whose agent's settings `changes` replace."""
    return training(preset_agent(name, changes), iterations, deterministic)


def cartpole(algorithm: Literal["dqn", "ppo"], steps: int, **changes: Any) -> Work:
    """Training with the settings that Rejax's side has."""
    network = jaxrl.networks.MLP(**workloads.CARTPOLE_NETWORKS[algorithm])
    settings = workloads.CARTPOLE_AGENTS[algorithm] | changes
    agent = {"dqn": jaxrl.DQN, "ppo": jaxrl.PPO}[algorithm](make("cartpole"), network, **settings)
    return training(agent, steps // agent.steps_per_iteration, total=workloads.CARTPOLE_STEPS)


def pendulum_sac(width: int, steps: int, **changes: Any) -> Work:
    """Likewise."""
    network = jaxrl.networks.MLP((width, width), layer_norm=False)
    agent = jaxrl.SAC(make("pendulum"), network, **workloads.PENDULUM_SAC | changes)
    return training(agent, steps // agent.steps_per_iteration)


def preset_agent(name: str, changes: dict[str, Any]) -> Any:
    overrides = {f"agent.{key}": value for key, value in changes.items()}
    return resolve(apply_overrides(read_source(name), overrides))[1][0].agent


def training(agent: Any, iterations: int, deterministic: bool = True, total: int = 10**9) -> Work:
    """Rounds of the loop that `jaxrl train` runs, metrics included. Any replay is filled first."""

    def advance(progress: Any, agent: Any, iterations: jax.Array) -> Any:
        return loop.advance(agent, progress, iterations)

    progress = jax.jit(loop.start, static_argnums=2)(agent, jax.random.key(0), total)
    stride, filling = agent.steps_per_iteration, None
    if isinstance(agent, jaxrl.DQN | jaxrl.SAC):
        rows = max(agent.replay.buffer.rows, agent.learning_starts // agent.num_envs + 1)
        filling = dataclasses.replace(agent, learning_starts=INT32_MAX), jnp.int32(rows)
    facts = {
        "flops": product_flops(agent.step, progress.state) / stride,
        # Each environment is read and written, and so are the weights and Adam's two moments.
        "bytes": 2 * size_in_bytes((progress.state.envs, [progress.state.params] * 3)) / stride,
        "precision": "bfloat16" if agent.precision == "bfloat16" else "float32",
    }
    work = repeated(
        advance,
        progress,
        *jax.device_put((agent, jnp.int32(iterations))),
        units=iterations * stride,
        first=filling,
        options=compiler_options(deterministic),
    )
    work.facts = facts
    return work
