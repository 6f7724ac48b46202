"""Stable-Baselines3 and SBX on Gymnasium's environments, with the settings of jaxrl's presets.

    python -m experiments.benchmarks.peers.with_sbx PRESET STEPS SEED

prints the returns of SB3's greedy policy, at the steps at which the preset is evaluated.
"""

import importlib
import json
import sys
import tomllib
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger

from experiments.benchmarks.worker import Work

_EVALUATION_SEED = 1_000_000


def read_preset(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parents[2] / "presets" / f"{name}.toml").read_text())


def build(library: str, env_id: str, agent: dict[str, Any], seed: int) -> Any:
    """The presets' networks are the defaults of both libraries."""
    module, env = importlib.import_module(library), make_vec_env(env_id, agent["num_envs"], seed)
    shared = {name: agent[name] for name in ("learning_rate", "batch_size", "gamma")}
    if agent["name"] == "ppo":
        own = {"n_steps": agent["rollout_steps"], "n_epochs": agent["epochs"]}
        own |= {"gae_lambda": agent["gae_lambda"], "ent_coef": agent["entropy_weight"]}
        model = module.PPO("MlpPolicy", env, seed=seed, **shared, **own)
    else:
        own = {name: agent[name] for name in ("learning_starts", "gradient_steps", "tau")}
        model = module.SAC(
            "MlpPolicy", env, seed=seed, buffer_size=agent["capacity"], **shared, **own
        )
    model.set_logger(Logger(None, []))
    return model


def training(
    library: str, preset: str, env_id: str, steps: int, threads: int, **changes: Any
) -> Work:
    """A round is `steps` transitions after the warm-up. `threads` are PyTorch's."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # as XLA does
    model = build(library, env_id, read_preset(preset)["agent"] | changes, 0)

    def learn(steps: int) -> None:
        model.learn(steps, log_interval=None, reset_num_timesteps=False)

    learn(getattr(model, "learning_starts", 0) + 1)
    return Work(lambda: learn(steps), steps)


def print_curve(preset: str, steps: int, seed: int) -> None:
    torch.set_num_threads(1)
    config = read_preset(preset)
    env_id = config["env"]["name"].removeprefix("gymnasium/")
    model = build("stable_baselines3", env_id, config["agent"], seed)
    while model.num_timesteps < steps:
        model.learn(config["eval_every"], log_interval=None, reset_num_timesteps=False)
        env = make_vec_env(env_id, 1, _EVALUATION_SEED + seed)
        mean, _ = evaluate_policy(model, env, config["eval_every_episodes"])
        print(json.dumps({"step": model.num_timesteps, "return": float(mean)}), flush=True)


if __name__ == "__main__":
    print_curve(sys.argv[1], *map(int, sys.argv[2:]))
