"""Compares the start of `half-cheetah-sac` with Stable-Baselines3's SAC at the same settings.

    python -m experiments.half_cheetah  # half an hour on two cores

Both are scored by their greedy policies, at the preset's steps and on as many episodes.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from experiments import recording
from experiments.benchmarks.peers.environments import python_for

PRESET, STEPS = "half-cheetah-sac", 60_000
THEIR_SEEDS, OUR_SEEDS = range(3), range(3, 6)  # another first set of weights was scored on 0 to 2


def ours(seed: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"--set={x}" for x in (f"total_steps={STEPS}", "pictures=false", "threads=1")]
        command = ["-m", "jaxrl", "train", PRESET, f"--seed={seed}", f"--out={folder}", *settings]
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        lines = Path(folder, "evaluations.jsonl").read_text().splitlines()
    return [json.loads(line)["eval_return_mean"] for line in lines]


def theirs(seed: int) -> list[float]:
    command = ["-m", "experiments.benchmarks.peers.with_sbx", PRESET, str(STEPS), str(seed)]
    lines = subprocess.check_output([str(python_for("sbx")), *command], text=True).splitlines()
    return [json.loads(line)["return"] for line in lines]


def main() -> None:
    if python_for("sbx") is None:
        sys.exit(1)
    with ThreadPoolExecutor(2) as pool:
        started = {"SB3": pool.map(theirs, THEIR_SEEDS), "jaxrl": pool.map(ours, OUR_SEEDS)}
        curves = {name: list(results) for name, results in started.items()}
    recording.save(f"learning/{PRESET}-start", curves, {"steps": STEPS})
    for name, seeds in curves.items():
        print(name, np.mean(seeds, axis=0).round(), "; at the end:", np.round(seeds)[:, -1])


if __name__ == "__main__":
    main()
