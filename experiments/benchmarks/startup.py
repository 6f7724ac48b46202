"""The command line as a user meets it: help, and a preset's first and second run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from experiments.benchmarks.race import ROOT, ROUNDS, spread

SEEDS = (0, 1, 2)


def measure(platform: str) -> dict[str, Any]:
    """The first seed finds an empty cache, and fills it for the others."""
    preset = "snake-dqn" if platform == "cpu" else "snake-dqn-gpu"
    figures: dict[str, Any] = {"help_seconds": spread([_seconds("--help") for _ in range(ROUNDS)])}
    with tempfile.TemporaryDirectory() as cache:
        for seed in SEEDS:
            out = Path(cache, str(seed))
            seconds = _seconds("train", preset, f"--seed={seed}", f"--out={out}", cache=cache)
            result = json.loads((out / "result.json").read_text())
            figures[f"{preset} --seed {seed}"] = {
                "return": result["members"][0]["eval_return_mean"],
                "seconds": seconds,
                **{key: result[key] for key in ("compile_seconds", "train_seconds", "env_steps")},
            }
    return figures


def _seconds(*arguments: str, cache: str = "") -> float:
    variables = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "jaxrl", *arguments],
        cwd=ROOT,
        env=variables | {"XDG_CACHE_HOME": cache},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - began
