"""Learning algorithms, and the parts that they are written from."""

from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.alphazero import AlphaZero
from jaxrl.agents.base import Agent, AgentState, ValueMeaning, Weights
from jaxrl.agents.dqn import DQN
from jaxrl.agents.offpolicy import OffPolicy, OffPolicyState, Update
from jaxrl.agents.onpolicy import OnPolicy
from jaxrl.agents.parts.averages import masked_mean, standardize
from jaxrl.agents.parts.gradients import gradient_step, trainable, update_target
from jaxrl.agents.parts.memory import Memory, unroll
from jaxrl.agents.parts.minibatches import Minibatches, on_policy
from jaxrl.agents.parts.model import Model, over_batch
from jaxrl.agents.parts.replay import Replay
from jaxrl.agents.parts.search import Search
from jaxrl.agents.planner import Planner
from jaxrl.agents.ppo import PPO
from jaxrl.agents.pqn import PQN
from jaxrl.agents.sac import SAC
from jaxrl.agents.self_play import SelfPlay
from jaxrl.agents.td3 import TD3
from jaxrl.agents.unreal import UNREAL
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env
from jaxrl.replay import Batch
from jaxrl.simulation.rollouts import Step, View

AGENTS: dict[str, type[Agent]] = {
    "alphazero": AlphaZero,
    "dqn": DQN,
    "ppo": PPO,
    "pqn": PQN,
    "sac": SAC,
    "self-play": SelfPlay,
    "td3": TD3,
    "unreal": UNREAL,
}
"""The agents that a config can name without a module."""

__all__ = [
    "AGENTS",
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "UNREAL",
    "Agent",
    "AgentState",
    "Algorithm",
    "AlphaZero",
    "Batch",
    "Memory",
    "Minibatches",
    "Model",
    "OffPolicy",
    "OffPolicyState",
    "OnPolicy",
    "Planner",
    "Replay",
    "Search",
    "SelfPlay",
    "Step",
    "Update",
    "ValueMeaning",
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
