"""Times `jaxrl train` here and in another checkout, in turns, as whole processes.

python -m experiments.against CHECKOUT [--preset NAME] [--warm] [--first-row] [-- FLAGS]

Each round has a seed of its own, from 0. `FLAGS` go to `jaxrl train` on both sides.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from experiments.benchmarks.race import ROOT

_FILLING_SEED = 999


def measure(checkout: Path, command: Sequence[str], cache: str, *, whole: bool) -> dict[str, float]:
    """Of a whole run, or of one that is killed at its first row of metrics.

    `python -m` takes the jaxrl of its working folder before an installed one.
    """
    with tempfile.TemporaryDirectory() as out:
        log, began = Path(out, "metrics.jsonl"), time.perf_counter()
        variables = os.environ | {"XDG_CACHE_HOME": cache}
        process = subprocess.Popen(
            [*command, f"--out={out}"], cwd=checkout, env=variables, stdout=subprocess.DEVNULL
        )
        while not (ended := os.wait4(process.pid, 0 if whole else os.WNOHANG))[0]:
            if log.exists() and log.stat().st_size:
                process.kill()
            time.sleep(0.05)
        figures = {"seconds": time.perf_counter() - began, "megabytes": ended[2].ru_maxrss / 976.6}
        if not whole:
            return figures | {"steps": json.loads(log.read_text().splitlines()[0])["step"]}
        result = json.loads(Path(out, "result.json").read_text())
    parts = {name: result[name] for name in ("compile_seconds", "train_seconds")}
    return figures | parts | {"return": result["members"][0]["eval_return_mean"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--preset", default="snake-dqn")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--python", default=sys.executable, help="for the other checkout")
    parser.add_argument("--warm", action="store_true", help="with a cache that another seed filled")
    parser.add_argument("--first-row", action="store_true", help="only up to the first log entry")
    arguments = parser.parse_intermixed_args()
    sides = {"here": (ROOT, sys.executable), "there": (arguments.checkout, arguments.python)}
    flags = [*arguments.flags, *([] if arguments.warm else ["--no-cache"])]
    found: dict[str, list[dict[str, float]]] = {side: [] for side in sides}

    def run(side: str, seed: int) -> dict[str, float]:
        checkout, python = sides[side]
        command = python, "-m", "jaxrl", "train", arguments.preset, f"--seed={seed}", *flags
        return measure(checkout, command, f"{caches}/{side}", whole=not arguments.first_row)

    with tempfile.TemporaryDirectory() as caches:
        for side in sides if arguments.warm else ():
            run(side, _FILLING_SEED)
        for seed in range(arguments.rounds):
            for side in sorted(sides, reverse=bool(seed % 2)):
                found[side].append(figures := run(side, seed))
                print(side, *(f"{x} {y:.2f}" for x, y in figures.items()), sep="  ", flush=True)
    for name in found["here"][0]:
        ratios = [here[name] / there[name] for here, there in zip(*found.values(), strict=True)]
        middle, low, high = statistics.median(ratios), min(ratios), max(ratios)
        print(f"{name}, here over there: {middle:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
