"""Learning algorithms, one file each."""

from jaxrl.agents.base import Agent
from jaxrl.agents.dqn import DQN
from jaxrl.agents.ppo import PPO
from jaxrl.agents.pqn import PQN
from jaxrl.agents.unreal import UNREAL

AGENTS: dict[str, type[Agent]] = {"dqn": DQN, "ppo": PPO, "pqn": PQN, "unreal": UNREAL}
"""The agents that a config can name."""

__all__ = ["AGENTS", "DQN", "PPO", "PQN", "UNREAL", "Agent"]
