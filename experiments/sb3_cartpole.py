"""Trains Stable-Baselines3's PPO on jaxrl's `cartpole` through the Gymnasium adapter.

The exit status is 1 if the mean return is below Gymnasium's threshold for CartPole-v1.

    pip install ".[gymnasium]" stable-baselines3
    python experiments/sb3_cartpole.py
"""

import argparse
import sys

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import jaxrl.interop  # noqa: F401 (registers the ids)

NAME = "jaxrl/cartpole-v0"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    envs = make_vec_env(NAME, n_envs=8, seed=arguments.seed)
    model = PPO("MlpPolicy", envs, n_steps=256, seed=arguments.seed, device="cpu")
    model.learn(arguments.steps)

    fresh = make_vec_env(NAME, n_envs=10, seed=arguments.seed + 1000)
    mean, deviation = evaluate_policy(model, fresh, arguments.episodes)
    print(f"{NAME}: {mean:.1f} ± {deviation:.1f} over {arguments.episodes} episodes")
    return int(mean < gymnasium.spec("CartPole-v1").reward_threshold)


if __name__ == "__main__":
    sys.exit(main())
