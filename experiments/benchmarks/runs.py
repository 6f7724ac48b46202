"""What the run layer costs on `snake-dqn`: logging and checkpoints, memory, and mapped seeds."""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jaxrl
from jaxrl.runs.config.sources import read_source
from jaxrl.runs.listeners import Watcher
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import Row
from jaxrl.training.trainer import Trainer

CHECKPOINT_SECONDS = 15


class Stopwatch(Watcher):
    """Times from the start of the first chunk to the end of the last checkpoint."""

    first_chunk: float | None = None
    seconds = 0.0

    def advanced(self, trainer: Trainer, rows: Sequence[Row]) -> None:
        self.first_chunk = self.first_chunk or time.perf_counter() - trainer.train_seconds

    def working(self, activity: str) -> None:
        if activity == "evaluating" and self.first_chunk is not None:
            self.seconds = time.perf_counter() - self.first_chunk


def _run(overrides: dict[str, Any]) -> dict[str, float]:
    stopwatch = Stopwatch()
    settings = {"pictures": False, "checkpoint_seconds": CHECKPOINT_SECONDS, "keep_checkpoints": 99}
    with tempfile.TemporaryDirectory() as folder:
        result = jaxrl.run("snake-dqn", folder, overrides=settings | overrides, watcher=stopwatch)
        saves = len(list(RunFolder(folder).checkpoints.iterdir()))
    return {
        "train_seconds": result["train_seconds"],
        "host_seconds": stopwatch.seconds - result["train_seconds"],
        "compile_seconds": result["compile_seconds"],
        "saves": saves,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def run_alone(overrides: dict[str, Any]) -> dict[str, float]:
    """In a process of its own, whose peak memory is then the run's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, overrides).result()


def measure(platform: str) -> dict[str, Any]:
    tenth = {"total_steps": read_source("snake-dqn")["total_steps"] // 10}
    whole, short, eight = map(run_alone, [{}, tenth, tenth | {"seeds": 8}])
    return {
        "whole": whole,
        "a tenth": short,
        "a tenth, eight seeds": eight,
        "host_share": whole["host_seconds"] / (whole["host_seconds"] + whole["train_seconds"]),
        "memory_ratio": whole["peak_megabytes"] / short["peak_megabytes"],
        "train_cost_per_mapped_agent": eight["train_seconds"] / 8 / short["train_seconds"],
    }
