"""Times a study against the same trials in a process each, and scores its start and its end.

    python -m experiments.tuning  # keep the machine otherwise idle

Both sides begin with an empty compilation cache, and may then use it. The processes train
each trial to its end, as many at a time as there are cores.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optuna

CONFIG = Path(__file__).parents[1] / "examples" / "tune_cartpole.toml"
TRIALS, ALONE = 32, 6


def jaxrl(cache: Path, *arguments: object) -> None:
    command = [sys.executable, "-m", "jaxrl", *map(str, arguments), "--set=pictures=false"]
    variables = os.environ | {"XDG_CACHE_HOME": str(cache)}
    subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)


def returns(run: Path) -> list[float]:
    members = json.loads((run / "result.json").read_text())["members"]
    return [round(member["eval_return_mean"], 1) for member in members]


def main(scratch: Path) -> None:
    study, began = scratch / "study", time.time()
    jaxrl(scratch / "a", "tune", CONFIG, "--trials", TRIALS, "--out", study)
    searching, whole = (study / "study.db").stat().st_mtime - began, time.time() - began
    print(f"study: {60 * TRIALS / searching:.1f} trials a minute, and {whole:.0f} s in all")
    print(f"best settings on fresh seeds: {returns(next(study.glob('trial-*')))}", flush=True)

    def train(trial: optuna.trial.FrozenTrial) -> None:
        flags = [f"--set={key}={value}" for key, value in trial.params.items()]
        flags += ["--seeds=2", "--set=eval_every=0", "--set=eval_episodes=32"]
        jaxrl(scratch / "b", "train", CONFIG, "--out", scratch / str(trial.number), *flags)

    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{study}/study.db").trials
    began = time.time()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(train, trials[:ALONE]))
    print(f"a process each: {60 * ALONE / (time.time() - began):.1f} trials a minute", flush=True)

    jaxrl(scratch / "b", "train", CONFIG, "--out", scratch / "poor", "--seed=2", "--seeds=2")
    print(f"the config's own settings: {returns(scratch / 'poor')}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
