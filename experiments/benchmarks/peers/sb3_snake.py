"""Stable-Baselines3 from launch to a Snake return of 40. The one argument is the seed.

The settings are the fastest found on one CPU core to clear 40 on the tuning seeds, 100 and up.
Python's cost for each step and update dominates, so both are wide and the network is small. The
search covered DQN and PPO on the egocentric view, and then DQN's width, number of environments,
batch, buffer, target interval, discount, learning rate and exploration. PPO, n-step returns, a
buffer that keeps the whole run, 1,024 environments and a network without LayerNorm all lost.
"""

import sys
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import jaxrl
from experiments.benchmarks import worker
from experiments.benchmarks.peers import trial
from experiments.benchmarks.peers.sb3_env import JittedVecEnv

NUM_ENVS, UPDATES, WIDTH = 512, 1_500, 64


class NormalizedMLP(BaseFeaturesExtractor):
    def __init__(self, space: Any) -> None:
        super().__init__(space, WIDTH)
        self.layers = nn.Sequential()
        for inputs in (space.shape[0], WIDTH):
            self.layers.extend([nn.Linear(inputs, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU(True)])

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def mean_return(model: DQN, envs: JittedVecEnv) -> float:
    """Of each instance's first episode, played greedily."""
    observations, returns = envs.reset(), np.zeros(envs.num_envs)
    playing = np.ones(envs.num_envs, bool)
    while playing.any():
        actions, _ = model.predict(observations, deterministic=True)
        observations, rewards, dones, _ = envs.step(actions)
        returns += rewards * playing
        playing &= ~dones
    return float(returns.mean())


def main(seed: int) -> None:
    torch.set_flush_denormal(True)  # as XLA does
    env = jaxrl.envs.make("snake", observation="egocentric")
    model = DQN(
        "MlpPolicy",
        JittedVecEnv(env, NUM_ENVS, seed),
        learning_rate=lambda remaining: 6e-3 * remaining,
        buffer_size=50_000,
        learning_starts=2_000,
        batch_size=512,
        gamma=0.955,
        train_freq=1,
        replay_buffer_kwargs={"handle_timeout_termination": False},
        target_update_interval=25 * NUM_ENVS,
        exploration_fraction=0.2,
        exploration_final_eps=0.01,
        policy_kwargs={
            "features_extractor_class": NormalizedMLP,
            "net_arch": [],
            "optimizer_kwargs": {"fused": True, "betas": (0.9, 0.99)},
        },
        seed=seed,
    )
    model.set_logger(Logger(None, []))
    model.learn(NUM_ENVS * UPDATES, log_interval=None)
    if model.device.type == "cuda":
        torch.cuda.synchronize()
    trial.announce_trained(model.num_timesteps)
    peaks = worker.peak_megabytes()

    envs = JittedVecEnv(env, trial.EPISODES, trial.EVALUATION_SEED + seed)
    trial.report(mean_return(model, envs), peaks)


if __name__ == "__main__":
    main(int(sys.argv[1]))
