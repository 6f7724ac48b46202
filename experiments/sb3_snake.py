"""Trains Stable-Baselines3's DQN on jaxrl's Snake, as the start of a run of `snake-dqn-rlop`.

RLOP's DQN follows SB3's, so this tells a fault of jaxrl's learner from one of chance.

    pip install stable-baselines3
    python -m experiments.sb3_snake SEED
"""

import argparse

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

from experiments.benchmarks.peers.with_sb3 import PRESET, build, games

_EVAL_EVERY, _GAMES = 250_000, 400


def score(model: DQN, seed: int) -> float:
    return float(evaluate_policy(model, games(_GAMES, seed), _GAMES, warn=False)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("seed", type=int)
    parser.add_argument("--steps", type=int, default=2_000_000, help="where to stop")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = build(arguments.seed)

    def goes_on(*_: object) -> bool:
        step = model.num_timesteps
        if step % _EVAL_EVERY == 0:
            print(f"{step:,} steps: {score(model, arguments.seed + step):.1f}", flush=True)
        return step < arguments.steps

    model.learn(PRESET["total_steps"], goes_on, log_interval=None)


if __name__ == "__main__":
    main()
