"""Whole processes: the time from launch to a Snake return of 40."""

import json
import subprocess
import sys
import tempfile
import time
from typing import Any

from experiments.benchmarks.peers.environments import python_for
from experiments.benchmarks.race import ROOT, child_environment, spread

SEEDS = (0, 1, 2)
ROW = "Launch to a Snake return of 40"


def measure(platform: str) -> dict[str, Any]:
    """Each script trains for its tuned number of steps, and is evaluated once the clock stops.

    Each runs twice: compiling from nothing, and with a cache that another seed filled.
    """
    scripts = {
        "jaxrl": (sys.executable, "snake_to_40"),
        "SB3": (python_for("sb3"), "peers.sb3_snake"),
        "Rejax": (python_for("rejax"), "peers.rejax_snake"),
    }
    present = {name: script for name, script in scripts.items() if script[0] is not None}
    runs: dict[str, list[dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in SEEDS:
            for name, script in present.items():
                runs.setdefault(name, []).append(_launch(*script, seed, f"{scratch}/{name}{seed}"))
        for seed, other in zip(SEEDS, SEEDS[1:] + SEEDS[:1], strict=True):
            for name, script in present.items():
                run = _launch(*script, seed, f"{scratch}/{name}{other}")
                runs.setdefault(f"{name}, cached", []).append(run)
    return {
        ROW: {
            name: {
                "seconds": spread([run["seconds"] for run in each]),
                "returns": [run["return"] for run in each],
                **{key: each[0][key] for key in ("steps", "peak_megabytes", "versions")},
            }
            for name, each in runs.items()
        }
    }


def _launch(python: Any, module: str, seed: int, cache: str) -> dict[str, Any]:
    variables = child_environment() | {
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [python, "-m", f"experiments.benchmarks.{module}", str(seed)]
    run: dict[str, Any] = {}
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            if line.startswith(b"{"):
                run = {"seconds": time.perf_counter() - began} | run | json.loads(line)
    if process.returncode:
        raise RuntimeError(f"{module} ended with status {process.returncode}; see above")
    return run
