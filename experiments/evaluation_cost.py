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
from jaxrl.runs.config.sources import presets
from jaxrl.training.scorer import Scorer
from jaxrl.training.trainer import Trainer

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
        "playing": sum(_SECONDS["evaluate"] + _SECONDS["_keep_the_best"]),
        "scoring the best": sum(_SECONDS["final"][1:]),
    }
    shares = ", ".join(f"{name} {seconds / whole:.1%}" for name, seconds in parts.items())
    return f"{preset}: {sum(parts.values()) / whole:.1%} of {whole:.0f} s ({shares})"


if __name__ == "__main__":
    _time(Trainer, "evaluate")
    _time(Trainer, "_keep_the_best")
    _time(Scorer, "final")
    for name in sys.argv[1:] or presets():
        print(measure(name), flush=True)
