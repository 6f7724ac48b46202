"""Compares `simple-spread-ppo` with JaxMARL's own IPPO, at equal steps and in turns.

    python -m experiments.simple_spread JAXMARL/baselines/IPPO/ippo_ff_mpe.py

Their script is not in their package, so give its path, and install what it imports. Both sides are
scored by their training episodes in the last twentieth of a run, summed over the three players.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import jax
import jax.experimental
import numpy as np

from experiments import recording
from jaxrl.runs.hardware import describe_devices

PRESET, STEPS, PLAYERS = "simple-spread-ppo", 9_994_240, 3

# The values of their ippo_ff_mpe.yaml.
THEIR_SETTINGS = {
    "ENV_NAME": "MPE_simple_spread_v3",
    "ENV_KWARGS": {},
    "TOTAL_TIMESTEPS": STEPS,
    "NUM_ENVS": 16,
    "NUM_STEPS": 128,
    "UPDATE_EPOCHS": 4,
    "NUM_MINIBATCHES": 4,
    "LR": 2.5e-4,
    "ANNEAL_LR": True,
    "GAMMA": 0.99,
    "GAE_LAMBDA": 0.95,
    "CLIP_EPS": 0.2,
    "ENT_COEF": 0.01,
    "VF_COEF": 0.5,
    "MAX_GRAD_NORM": 0.5,
    "ACTIVATION": "tanh",
}


def train_theirs(script: Path, seed: int) -> float:
    sys.modules["wandb"] = types.SimpleNamespace(log=lambda entry: None)  # type: ignore[assignment]
    train = runpy.run_path(str(script))["make_train"](dict(THEIR_SETTINGS))
    returns = jax.jit(train)(jax.random.PRNGKey(seed))["metrics"]["returned_episode_returns"]
    return float(returns[-len(returns) // 20 :].mean())


def theirs(script: Path, seed: int) -> float:
    command = [sys.executable, "-m", __spec__.name, str(script), f"--their-seed={seed}"]
    return float(subprocess.check_output(command, text=True).split()[-1])


def ours(seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--seed={seed}", f"--out={folder}", "--no-cache", "--set=pictures=false"]
        command = [sys.executable, "-m", "jaxrl", "train", PRESET, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    last = [(x["episode_return"], x["episodes"]) for x in rows if x["step"] > 0.95 * STEPS]
    returns, counts = np.transpose(last)
    return PLAYERS * float(np.average(returns, weights=counts))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("script", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="each takes about five minutes")
    parser.add_argument("--their-seed", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.their_seed is not None:
        print(train_theirs(arguments.script, arguments.their_seed))
        return
    sides = {"JaxMARL": lambda seed: theirs(arguments.script, seed), "jaxrl": ours}
    figures: dict[str, dict[str, list[float]]] = {x: {"returns": [], "seconds": []} for x in sides}
    for seed in range(arguments.seeds):
        for name, train in sides.items():
            start = time.perf_counter()
            figures[name]["returns"].append(train(seed))
            figures[name]["seconds"].append(time.perf_counter() - start)
            print(name, figures[name], flush=True)
    setting = {"hardware": describe_devices(jax.devices()[:1]), "jax": jax.__version__}
    recording.save(f"learning/{PRESET}-against-ippo", figures, setting | {"steps": STEPS})


if __name__ == "__main__":
    main()
