"""Times sides against each other, each in a process of its own, in alternating rounds."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
ROUNDS = 7


@dataclasses.dataclass(frozen=True)
class Side:
    target: str  # `module:function`, which returns a `Work`; a leading dot stands for this package
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # its arguments
    python: str | None = sys.executable  # `None` for a peer that is absent
    is_peer: bool = False


def child_environment() -> dict[str, str]:
    """Sides share one accelerator, and compile from nothing."""
    return os.environ | {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "lowest": min(values), "highest": max(values)}


def race(
    sides: Mapping[str, Side], platform: str, rounds: int = ROUNDS
) -> dict[str, dict[str, Any]]:
    """Each side's `rate` in units a second, compile time, peak memory and versions.

    The sides take turns, so that a noisy moment falls on all of them. Compiling and a first round
    are not timed. Absent peers are left out, and so, with a warning, are those that fail to start.

    Raises:
        RuntimeError: A side's process died, other than that of a peer at its start.
    """
    present = {name: side for name, side in sides.items() if side.python is not None}
    if platform == "tpu" and len(present) > 1:  # only one process at a time can hold a TPU
        alone = (race({name: side}, platform, rounds) for name, side in present.items())
        return {name: side for figures in alone for name, side in figures.items()}

    with contextlib.ExitStack() as stack:
        workers = {}

        def prepare(name: str) -> dict[str, Any] | None:
            workers[name] = stack.enter_context(_start(present[name]))
            try:
                return _answer(name, workers[name])
            except RuntimeError as error:
                if not present[name].is_peer:
                    raise
                print(f"Skipping a peer: {error}", file=sys.stderr, flush=True)
                return None

        # Beside an accelerator there are cores to spare, and its time is costly.
        at_once = 1 if platform == "cpu" else max((os.cpu_count() or 1) * 3 // 4, 1)
        with ThreadPoolExecutor(at_once) as pool:
            started = dict(zip(present, pool.map(prepare, present), strict=True))
        figures = {name: facts for name, facts in started.items() if facts is not None}
        rates: dict[str, list[float]] = {name: [] for name in figures}
        for _ in range(rounds):
            for name in figures:
                print(file=workers[name].stdin, flush=True)
                rates[name].append(_answer(name, workers[name]))
        for name, facts in figures.items():
            workers[name].stdin.close()
            facts |= {"rate": spread(rates[name]), **_answer(name, workers[name])}
    return figures


def _start(side: Side) -> Any:
    options = json.dumps(dict(side.options))
    return subprocess.Popen(
        [str(side.python), "-m", "experiments.benchmarks.worker", side.target, options],
        cwd=ROOT,
        env=child_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _answer(name: str, worker: Any) -> Any:
    line = worker.stdout.readline()
    if not line:
        raise RuntimeError(f"the side {name} ended with status {worker.wait()}; see above")
    return json.loads(line)
