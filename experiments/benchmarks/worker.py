"""One side of a race, in a process of its own. Peers' environments run it, so it needs no package.

`python -m experiments.benchmarks.worker MODULE:FUNCTION OPTIONS` calls the function, which returns
a `Work`. Each line on standard input then times one round, and each answer is a line of JSON.
"""

import dataclasses
import importlib
import importlib.metadata
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

_PACKAGES = ("jax", "torch", "jumanji", "gymnax", "flashbax", "rejax", "envpool")


@dataclasses.dataclass
class Work:
    run: Callable[[], object]  # one round, which returns only when the device has finished
    units: int  # the steps or operations in a round
    compile_seconds: float = 0.0
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # copied into the result
    program: Any = None  # what JAX compiled, for the profiler


def versions() -> dict[str, str]:
    """The versions of the libraries under test that this process has loaded."""
    names = [name for name in (*_PACKAGES, "stable_baselines3", "sbx") if name in sys.modules]
    return {name: importlib.metadata.version(name.replace("sbx", "sbx-rl")) for name in names}


def peak_megabytes() -> dict[str, float]:
    """The most memory that this process has held on the host, and on an accelerator if any."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and torch.cuda.is_initialized():
        peaks["device"] = torch.cuda.max_memory_allocated()
    elif jax is not None and (stats := jax.local_devices()[0].memory_stats()):
        peaks["device"] = stats["peak_bytes_in_use"]
    return {place: size / 1e6 for place, size in peaks.items()}


def main(target: str, options: str) -> None:
    # Whatever a library prints goes to standard error, and cannot be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(value: Any) -> None:
        print(json.dumps(value), file=answers, flush=True)

    module, function = target.split(":")
    make_work = getattr(importlib.import_module(module, __package__), function)
    work: Work = make_work(**json.loads(options))
    work.run()
    answer({"compile_seconds": work.compile_seconds, **work.facts})
    for _ in sys.stdin:
        began = time.perf_counter()
        work.run()
        answer(work.units / (time.perf_counter() - began))
    answer({"peak_megabytes": peak_megabytes(), "versions": versions()})


if __name__ == "__main__":
    main(*sys.argv[1:])
