"""Learning algorithms, one file each."""

from jaxrl.agents.base import Agent
from jaxrl.agents.dqn import DQN

AGENTS: dict[str, type[Agent]] = {"dqn": DQN}
"""The agents that a config can name."""

__all__ = ["AGENTS", "DQN", "Agent"]
