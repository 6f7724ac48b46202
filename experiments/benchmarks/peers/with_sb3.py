"""Stable-Baselines3's DQN with the network and settings of the preset `snake-dqn-rlop`."""

import time
import tomllib
from pathlib import Path
from typing import Any

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from experiments.benchmarks.peers.sb3_env import JittedVecEnv
from experiments.benchmarks.worker import Work
from jaxrl.envs import make

PRESET = tomllib.loads((Path(__file__).parents[2] / "presets" / "snake-dqn-rlop.toml").read_text())


class Convolutions(BaseFeaturesExtractor):
    """3 × 3 ReLU convolutions, only the first padded. Memory stays channels-last throughout."""

    def __init__(self, space: Any, channels: list[int]) -> None:
        rows, columns, depth = space.shape
        lost = 2 * (len(channels) - 1)
        super().__init__(space, (rows - lost) * (columns - lost) * channels[-1])
        self.layers = nn.Sequential()
        for index, width in enumerate(channels):
            self.layers.append(nn.Conv2d(depth, width, 3, padding=0 if index else 1))
            self.layers.append(nn.ReLU(inplace=True))
            depth = width
        self.layers.to(memory_format=torch.channels_last)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


def games(count: int, seed: int) -> JittedVecEnv:
    options = dict(PRESET["env"])
    return JittedVecEnv(make(options.pop("name"), **options), count, seed)


def build(seed: int, epsilon: float | None = None) -> DQN:
    """With fused Adam. An `epsilon` replaces the preset's schedule."""
    torch.set_flush_denormal(True)  # as XLA does
    agent, network = PRESET["agent"], PRESET["network"]
    env = games(agent["num_envs"], seed)
    model = DQN(
        "MlpPolicy",
        env,
        learning_rate=agent["learning_rate"],
        buffer_size=agent["capacity"],
        learning_starts=agent["learning_starts"],
        batch_size=agent["batch_size"],
        tau=agent["tau"],
        gamma=agent["gamma"],
        train_freq=agent["train_frequency"],
        gradient_steps=agent["gradient_steps"],
        replay_buffer_kwargs={"handle_timeout_termination": False},
        optimize_memory_usage=True,
        target_update_interval=agent["target_interval"],
        exploration_initial_eps=agent["epsilon_start"] if epsilon is None else epsilon,
        exploration_final_eps=agent["epsilon_end"] if epsilon is None else epsilon,
        exploration_fraction=agent["epsilon_fraction"],
        max_grad_norm=agent["max_grad_norm"],
        policy_kwargs={
            "features_extractor_class": Convolutions,
            "features_extractor_kwargs": {"channels": network["channels"]},
            "net_arch": network["hidden"],
            "optimizer_kwargs": {"fused": True},
        },
        seed=seed,
    )
    model.set_logger(Logger(None, []))
    return model


def rlop(steps: int = 1920, epsilon: float = PRESET["agent"]["epsilon_end"]) -> Work:
    """A round is `steps` transitions of training, after the warm-up.

    SB3 skips the network whenever it explores, so ε stays at one value: by default the preset's
    last, which holds for nine tenths of its run. The fact `env_share` is the share of a round that
    the environment takes.
    """
    model = build(0, epsilon)
    env = model.env
    steps = max(steps // env.num_envs, 1) * env.num_envs

    def learn(steps: int) -> None:
        model.learn(steps, log_interval=None, reset_num_timesteps=False)
        if model.device.type == "cuda":
            torch.cuda.synchronize()

    learn(model.learning_starts + 10 * env.num_envs)
    env.seconds, updates, began = 0.0, model._n_updates, time.perf_counter()
    learn(steps)
    facts = {
        "env_share": env.seconds / (time.perf_counter() - began),
        "updates_per_round": model._n_updates - updates,
        "parameters": sum(leaf.numel() for leaf in model.q_net.parameters()),
        "device": model.device.type,
    }
    return Work(lambda: learn(steps), steps, facts=facts)
