"""The share of each preset's time that its evaluations during training take.

    python -m experiments.evaluation_cost [PRESET ...]

Two whole runs differ by more than that share, so it is timed within one: playing the evaluations,
and scoring the best policy at the end. Both use the program of the evaluation that ends every run.
"""

import collections
import functools
import sys
import tempfile
import time
from typing import Any

import jaxrl
from jaxrl.runs import groups
from jaxrl.runs.config.sources import presets
from jaxrl.runs.reports.scoring import Evaluator

_SECONDS: dict[str, list[float]] = collections.defaultdict(list)


def _time(owner: Any, name: str) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def timed(*arguments: Any, **options: Any) -> Any:
        began = time.perf_counter()
        result = function(*arguments, **options)
        _SECONDS[name].append(time.perf_counter() - began)
        return result

    setattr(owner, name, timed)


def measure(preset: str) -> str:
    _SECONDS.clear()
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        jaxrl.run(preset, folder)
        whole = time.perf_counter() - began
    parts = {
        "playing": sum(_SECONDS["_evaluate"]),
        "scoring the best": sum(_SECONDS["__call__"][1:]),
    }
    shares = ", ".join(f"{name} {seconds / whole:.1%}" for name, seconds in parts.items())
    return f"{preset}: {sum(parts.values()) / whole:.1%} of {whole:.0f} s ({shares})"


if __name__ == "__main__":
    _time(groups.Group, "_evaluate")
    _time(Evaluator, "__call__")
    for name in sys.argv[1:] or presets():
        print(measure(name), flush=True)
