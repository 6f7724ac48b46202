"""UNREAL against A2C, and each task alone, on a maze seen as pixels that pays only at its goal.

    python -m experiments.unreal [VARIANT ...]

The settings were chosen on seed 100.
"""

import sys
import tempfile
from typing import Any

import jax
import numpy as np

import jaxrl
from experiments import recording
from jaxrl.runs.hardware import describe_devices

SEEDS = len(recording.SEEDS)
_TASKS = ("reward_prediction", "value_replay", "pixel_control")
VARIANTS = {"a2c": (), "unreal": _TASKS} | {task: (task,) for task in _TASKS}
CONFIG = {
    "total_steps": 640_000,
    "eval_every": 64_000,
    "eval_episodes": 200,
    "seed": recording.SEEDS.start,
    "seeds": SEEDS,
    "pictures": False,
    "env": {"name": "maze", "observation": "pixels", "rooms": 3, "num_apples": 0},
    "agent": {
        "name": "unreal",
        "num_envs": 32,
        "batch_size": 16,
        "gamma": 0.97,
        "gae_lambda": 0.9,
        "learning_rate": 0.003,
        "learning_rate_decay": 1.0,
    },
    "network": {
        "name": "cnn",
        "channels": [16],
        "kernel_sizes": [6],
        "strides": [6],
        "hidden": [64],
        "layer_norm": True,
    },
}


def measure(tasks: tuple[str, ...]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = jaxrl.run(CONFIG, folder, overrides={f"agent.{x}": x in tasks for x in _TASKS})
        rows = jaxrl.read_runs([folder], "evaluations")
    return {
        "steps": result["env_steps"],
        "train_seconds": result["train_seconds"] / SEEDS,
        "seeds": list(recording.SEEDS),
        "returns": [member["eval_return_mean"] for member in result["members"]],
        "curves": [[x["eval_return_mean"] for x in rows if x["member"] == i] for i in range(SEEDS)],
    }


if __name__ == "__main__":
    setting = {"hardware": describe_devices(jax.devices()[:1]), "jax": jax.__version__}
    for name in sys.argv[1:] or VARIANTS:
        recording.save(f"learning/pixels-{name}", figures := measure(VARIANTS[name]), setting)
        print(name, np.mean(figures["curves"], axis=0).round(2), figures["returns"], flush=True)
