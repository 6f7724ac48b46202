"""Times `jaxrl train` here and in another checkout, in turns, and without a compilation cache.

python -m experiments.against CHECKOUT [--preset NAME] [--rounds N] [--python PATH]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.benchmarks.race import ROOT


def measure(checkout: Path, python: str, preset: str, seed: int) -> dict[str, float]:
    """`python -m` takes the jaxrl of its working folder before an installed one."""
    with tempfile.TemporaryDirectory() as out:
        command = python, "-m", "jaxrl", "train", preset, f"--seed={seed}", f"--out={out}"
        began = time.perf_counter()
        subprocess.run([*command, "--no-cache"], cwd=checkout, stdout=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - began
        result = json.loads(Path(out, "result.json").read_text())
    parts = {name: result[name] for name in ("compile_seconds", "train_seconds")}
    return {"seconds": seconds, **parts, "return": result["members"][0]["eval_return_mean"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--preset", default="snake-dqn")
    parser.add_argument("--rounds", type=int, default=7, help="each has a seed of its own")
    parser.add_argument("--python", default=sys.executable, help="for the other checkout")
    arguments = parser.parse_args()
    sides = {"here": (ROOT, sys.executable), "there": (arguments.checkout, arguments.python)}
    found: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for seed in range(arguments.rounds):
        for side in sorted(sides, reverse=bool(seed % 2)):
            found[side].append(figures := measure(*sides[side], arguments.preset, seed))
            print(side, *(f"{name} {x:.2f}" for name, x in figures.items()), sep="  ", flush=True)
    for name in ("seconds", "compile_seconds", "train_seconds"):
        ratios = [here[name] / there[name] for here, there in zip(*found.values(), strict=True)]
        middle, low, high = statistics.median(ratios), min(ratios), max(ratios)
        print(f"{name}, here over there: {middle:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
