"""Runs benchmarks on this machine's default device, and prints their tables.

The figures replace those in `experiments/results/PLATFORM/`. This process never starts JAX, which
would keep the device from the processes that it times.
"""

import argparse
import importlib
import subprocess
import sys
from typing import Any

from experiments import recording
from experiments.benchmarks import pairs, tables
from experiments.benchmarks.race import Side, child_environment, race

RACES = (
    "snake",
    "control",
    "games",
    "replay",
    "memory",
    "training",
    "sac",
    "td3",
    "host",
    "scaling",
)
NAMES = (*RACES, "launch", "startup", "runs")
SIDES_IN_A_HEAT = 12


def default_platform() -> str:
    command = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    return subprocess.check_output(command, env=child_environment(), text=True).split()[-1]


def measure_ceilings(platform: str) -> dict[str, Any]:
    sides = {"bytes": Side(".ceilings:copying")}
    for precision in ("float32", "bfloat16"):
        sides[precision] = Side(".ceilings:multiplying", {"precision": precision})
    figures = race(sides, platform)
    return {
        "hardware": figures["bytes"]["hardware"],
        "jax": figures["bytes"]["versions"]["jax"],
        "ceilings": {name: side["rate"]["highest"] for name, side in figures.items()},
    }


def measure(name: str, platform: str) -> dict[str, Any]:
    if name not in RACES:
        return importlib.import_module(f"experiments.benchmarks.{name}").measure(platform)
    rows: pairs.Rows = getattr(pairs, name)(platform)
    # For an accelerator several rows compile side by side, as many as fit in its memory.
    size = 1 if platform == "cpu" else max(SIDES_IN_A_HEAT // max(map(len, rows.values())), 1)
    figures: dict[str, Any] = {row: {} for row in rows}
    for first in range(0, len(rows), size):
        heat = list(rows)[first : first + size]
        places = {f"{row}: {side}": (row, side) for row in heat for side in rows[row]}
        results = race({key: rows[row][side] for key, (row, side) in places.items()}, platform)
        for key, result in results.items():
            figures[places[key][0]][places[key][1]] = result
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}; default all")
    parser.add_argument("--show", metavar="PLATFORM", help="only print what cpu, gpu or tpu gave")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; allowed: {', '.join(NAMES)}")
    platform = arguments.show or default_platform()
    if not arguments.show:
        setting = measure_ceilings(platform)
    elif not (recording.RESULTS / platform).is_dir():
        parser.error(f"there are no figures for {platform}")
    for name in arguments.names or NAMES:
        if not arguments.show:
            print(f"Measuring {name} on the {setting['hardware']}", file=sys.stderr, flush=True)
            recording.save(f"{platform}/{name}", measure(name, platform), setting)
        if figures := recording.load(f"{platform}/{name}"):
            print(tables.describe(name, figures), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
