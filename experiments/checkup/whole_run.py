"""The job that trains a preset as `jaxrl train` does, with its chunks and its logging."""

import tempfile
import time
from collections.abc import Sequence
from typing import Any

import jaxrl
from experiments.checkup.job import Context
from jaxrl.runs.listeners import Watcher
from jaxrl.training.trainer import Trainer


class _Stopwatch(Watcher):
    """Takes the job's turn after the first chunk, which loads the kernels, and times the rest."""

    def __init__(self, job: Context) -> None:
        self._job = job
        self.marks: list[tuple[int, float]] = []  # the step and the time after each chunk

    def advanced(self, trainer: Trainer, rows: Sequence[Any]) -> None:
        if not self.marks:
            self._job.take_turn()
        self.marks.append((trainer.step, time.perf_counter()))


def measure(job: Context, preset: str, overrides: dict[str, Any]) -> None:
    stopwatch = _Stopwatch(job)
    with tempfile.TemporaryDirectory() as folder:
        result = jaxrl.run(preset, folder, overrides=overrides, watcher=stopwatch)
    (first, began), (last, ended) = stopwatch.marks[0], stopwatch.marks[-1]
    job.record(
        "whole" if overrides.get("deterministic", True) else "not deterministic",
        steps=last,
        seconds=ended - began,
        rate=(last - first) / (ended - began),
        score=result["members"][0]["eval_return_mean"],
        compile_seconds=result["compile_seconds"],
    )
