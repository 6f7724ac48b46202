"""The job that finds how soon training reaches a return.

Schedules run over `total_steps`, so a long run that is stopped early says little about a short one.
Each rung of the ladder is therefore a whole run of its own length.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

import jaxrl
from experiments.benchmarks import ours
from experiments.checkup.job import Context
from jaxrl.runs.backend import compiler_options
from jaxrl.training import loop

_EPISODES = 1000


def measure(
    job: Context,
    preset: str,
    changes: dict[str, Any],
    rungs: list[int],
    seeds: list[int],
    goal: float,
) -> None:
    """Records each run of `climb`, and then its result. `changes` replace the agent's settings."""
    agent = ours.preset_agent(preset, changes)
    settings = jax.device_put(agent)
    start = jax.jit(loop.start, static_argnums=2)
    # A run's seed and length are in its state, so one compiled loop serves all runs.
    advance = jax.jit(loop.advance, donate_argnums=1, compiler_options=compiler_options())

    @jax.jit
    def score(policy: Any) -> jax.Array:
        return jaxrl.evaluate(jax.random.key(1), agent.env, policy, _EPISODES).returns.mean()

    def run(seed: int, steps: int, iterations: int) -> tuple[float, float]:
        key = jax.random.key(seed)
        began = time.perf_counter()
        progress = advance(settings, start(settings, key, steps), np.int32(iterations))
        jax.block_until_ready(progress)
        return time.perf_counter() - began, float(score(agent.policy(progress.state)))

    def train(seed: int, steps: int) -> tuple[float, float]:
        iterations = -(-steps // agent.steps_per_iteration)
        seconds, score = run(seed, steps, iterations)
        steps = iterations * agent.steps_per_iteration
        job.record(
            "run", seed=seed, steps=steps, seconds=seconds, rate=steps / seconds, score=score
        )
        return seconds, score

    # Each length has its own `start`. XLA compiles a program on one core, so they go side by side.
    with ThreadPoolExecutor() as pool:
        for steps in rungs[1:]:
            pool.submit(start.lower(settings, jax.random.key(0), steps).compile)
        run(seeds[0], rungs[0], 0)
    for steps in rungs:  # so that no timed run is the first call of a program
        run(seeds[0], steps, 0)
    job.take_turn()
    # The first updates load their kernels, and raise the clock of a card that has been idle.
    run(seeds[0], rungs[0], rungs[0] // agent.steps_per_iteration)
    job.record("ladder", goal=goal, seconds=climb(train, rungs, seeds, goal))


def climb(
    train: Callable[[int, int], tuple[float, float]],
    rungs: Sequence[int],
    seeds: Sequence[int],
    goal: float,
) -> float | None:
    """The seconds of the slowest run on the first rung where all `seeds` reach `goal`, if any.

    `train(seed, steps)` returns a run's seconds and its return.
    """
    for steps in rungs:
        slowest = 0.0
        for seed in seeds:
            seconds, score = train(seed, steps)
            if not score >= goal:  # true of NaN too
                break
            slowest = max(slowest, seconds)
        else:
            return slowest
    return None
