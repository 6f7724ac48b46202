"""The jobs that time a `Work` of the benchmarks: environment steps, and the training step."""

import timeit
from typing import Any

from experiments.benchmarks import kernels, ours
from experiments.benchmarks.race import ROUNDS, spread
from experiments.benchmarks.worker import Work
from experiments.checkup.job import Context


def steps(job: Context, **options: Any) -> None:
    job.record("steps", rate=_rate(job, ours.steps("snake", **options)), **options)


def profile(job: Context, preset: str, changes: dict[str, Any], iterations: int) -> None:
    """Records the untraced pace, and then each kernel's seconds and launches in one iteration."""
    work = ours.preset(preset, iterations, **changes)
    rate = _rate(job, work)
    job.record("pace", rate=rate, iteration_seconds=work.units / rate["median"] / iterations)
    seconds, launches = kernels.count_kernels(kernels.trace(work))
    origins = kernels.origins(work.program.as_text())
    found = [
        {
            "name": name,
            "seconds": spent / iterations,
            "launches": launches[name] / iterations,
            "origin": origins.get(name, ""),
            "is_product": kernels.is_product(name, origins),
        }
        for name, spent in seconds.items()
    ]
    job.record("profile", kernels=found)


def _rate(job: Context, work: Work) -> dict[str, float]:
    job.take_turn()
    # The first round loads the kernels, and raises the clock of a card that has been idle.
    _, *rounds = timeit.repeat(work.run, number=1, repeat=1 + ROUNDS)
    return spread([work.units / seconds for seconds in rounds])
