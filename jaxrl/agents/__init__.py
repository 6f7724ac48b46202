"""Learning algorithms, and the parts that they are written from."""

from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.alphazero import AlphaZero
from jaxrl.agents.base import Agent, AgentState, Weights
from jaxrl.agents.collect import Step, View
from jaxrl.agents.dqn import DQN
from jaxrl.agents.experience import Batch, Minibatches, Replay, on_policy
from jaxrl.agents.learning import (
    Model,
    gradient_step,
    masked_mean,
    over_batch,
    standardize,
    trainable,
    update_target,
)
from jaxrl.agents.memory import Memory
from jaxrl.agents.planner import Planner
from jaxrl.agents.ppo import PPO
from jaxrl.agents.pqn import PQN
from jaxrl.agents.recurrence import unroll
from jaxrl.agents.sac import SAC
from jaxrl.agents.search import Search
from jaxrl.agents.unreal import UNREAL
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env

AGENTS: dict[str, type[Agent]] = {
    "alphazero": AlphaZero,
    "dqn": DQN,
    "ppo": PPO,
    "pqn": PQN,
    "sac": SAC,
    "unreal": UNREAL,
}
"""The agents that a config can name without a module."""

__all__ = [
    "AGENTS",
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "UNREAL",
    "Agent",
    "AgentState",
    "Algorithm",
    "AlphaZero",
    "Batch",
    "Memory",
    "Minibatches",
    "Model",
    "Planner",
    "Replay",
    "Search",
    "Step",
    "View",
    "Weights",
    "gradient_step",
    "masked_mean",
    "on_policy",
    "over_batch",
    "per_env",
    "record",
    "standardize",
    "trainable",
    "unroll",
    "update_target",
]
