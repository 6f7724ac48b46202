"""Trains PPO and PQN, with memory and without, on two tasks that need it.

    python -m experiments.memory [--seed FIRST] [TASK-AGENT ...]

The settings were chosen on seeds from 100 up.
"""

import argparse
import dataclasses
import tempfile
from typing import Any

import jax

import jaxrl
from experiments import recording
from jaxrl import spaces
from jaxrl.runs.hardware import describe_devices

SEEDS = len(recording.SEEDS)


@dataclasses.dataclass(frozen=True)
class PositionsOnly(jaxrl.wrappers.Wrapper):
    """CartPole without its two velocities."""

    observation_space = spaces.Box(-5.0, 5.0, (2,))

    def observe(self, state: Any) -> jax.Array:
        return self.env.observe(state)[::2]


_CHAIN = {"name": "gymnax/MemoryChain-bsuite", "memory_length": 10}
_POLE = {"name": "cartpole", "wrappers": ["experiments.memory:PositionsOnly"]}
_SHARED = {"num_envs": 64, "rollout_steps": 32, "batch_size": 512, "learning_rate_decay": 1.0}
_SHARED |= {"memory_size": 32, "learning_rate": 3e-3, "normalize_observations": True}
_PPO = _SHARED | {"name": "ppo", "epochs": 4, "shared_network": True, "normalize_rewards": True}
_PQN = _SHARED | {"name": "pqn", "epochs": 4, "reward_scale": 0.1}
ROWS = {
    "chain-ppo": {"total_steps": 200_000, "env": _CHAIN, "agent": _PPO},
    "chain-pqn": {"total_steps": 200_000, "env": _CHAIN, "agent": _PQN | {"reward_scale": 1.0}},
    "cartpole-ppo": {"total_steps": 1_000_000, "env": _POLE, "agent": _PPO},
    "cartpole-pqn": {"total_steps": 2_000_000, "env": _POLE, "agent": _PQN},
}


def measure(name: str, seed: int) -> dict[str, Any]:
    config = ROWS[name] | {"seed": seed, "seeds": SEEDS, "pictures": False, "eval_episodes": 200}
    config |= {"network": {"hidden": [32]}, "sweep": {"agent.memory": ["gru", "none"]}}
    with tempfile.TemporaryDirectory() as folder:
        scores = [x["eval_return_mean"] for x in jaxrl.run(config, folder)["members"]]
    setting = {"steps": config["total_steps"], "seeds": list(range(seed, seed + SEEDS))}
    return setting | {"gru": scores[:SEEDS], "none": scores[SEEDS:]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TASK-AGENT", help=", ".join(ROWS))
    first = recording.SEEDS.start
    parser.add_argument("--seed", type=int, default=first, help=f"only {first} is recorded")
    arguments = parser.parse_args()
    for row in arguments.names or ROWS:
        print(row, figures := measure(row, arguments.seed), flush=True)
        if arguments.seed == first:
            setting = {"hardware": describe_devices(jax.devices()[:1]), "jax": jax.__version__}
            recording.save(f"learning/memory-{row}", figures, setting)
