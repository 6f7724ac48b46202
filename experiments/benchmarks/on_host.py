"""jaxrl's side of the races on Gymnasium's environments, and those environments alone."""

import time
from typing import Any

import gymnasium
import jax

from experiments.benchmarks.ours import preset_agent
from experiments.benchmarks.worker import Work
from jaxrl.runs import backend
from jaxrl.training.host_population import HostPopulation


def training(preset: str, env_id: str, steps: int, devices: int = 1, **changes: Any) -> Work:
    """Rounds of what `jaxrl train` runs, with its checks and its metrics, after the warm-up."""
    backend.start(devices=devices)
    agent = preset_agent(preset, {"env.name": f"gymnasium/{env_id}"} | changes)
    began, options = time.perf_counter(), backend.compiler_options()
    population = HostPopulation([agent], [(0, 0)], 10**9, options, jax.devices()[:devices])
    population.compile()
    compile_seconds, progress = time.perf_counter() - began, population.start()

    def advance(steps: int) -> None:
        nonlocal progress
        progress, row = population.advance(progress, steps // agent.steps_per_iteration, True)
        jax.block_until_ready(row)

    advance(getattr(agent, "learning_starts", 0))
    return Work(lambda: advance(steps), steps, compile_seconds)


def bare(env_id: str, steps: int) -> Work:
    """Random actions in a plain loop over one instance."""
    env = gymnasium.make(env_id)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]

    def run() -> None:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return Work(run, steps)
