"""Starts every preset with 1, 2 and 8 seeds, on one core and on two, and trains it briefly.

    python -m experiments.starts [PRESET ...]  # Linux only; keep the machine otherwise idle

Programs that share XLA's threads can wait for one another for ever, which few cores bring out.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time

from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.sources import presets, read_source

_TIMEOUT_SECONDS = 600
_MOST_REPLAY = 2**19  # so that eight seeds of the largest presets fit a small machine
_SMALLER = {  # an iteration at its own size takes minutes on a CPU
    "craftax-classic-ppo": {"agent.num_envs": 16, "agent.batch_size": 128, "total_steps": 2048},
    "snake-fill-gpu": {"agent.num_envs": 256, "total_steps": 32_768},
}


def start(preset: str, seeds: int, cores: int) -> float:
    """The seconds that it takes to get past the warm-up, to evaluate and to end."""
    agent = resolve(read_source(preset))[1][0].agent
    warm_up = max(getattr(agent, name, 0) for name in ("learning_starts", "ready_at"))
    settings = {"total_steps": warm_up + 2 * agent.steps_per_iteration, "eval_episodes": 2}
    if getattr(agent, "capacity", 0) > _MOST_REPLAY:
        settings["agent.capacity"] = _MOST_REPLAY
    settings |= _SMALLER.get(preset, {})
    allowed, began = sorted(os.sched_getaffinity(0))[:cores], time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        command = ["taskset", "-c", ",".join(map(str, allowed)), sys.executable, "-m", "jaxrl"]
        command += ["train", preset, "--seeds", str(seeds), "--out", folder, "--set=pictures=false"]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        subprocess.run(command, check=True, timeout=_TIMEOUT_SECONDS, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


if __name__ == "__main__":
    for case in itertools.product(sys.argv[1:] or presets(), (1, 2, 8), (2, 1)):
        print("{}, {} seeds, {} cores: {:.0f} s".format(*case, start(*case)), flush=True)
