"""Reinforcement learning as pure JAX functions.

Names load on first use, so importing the package, or asking the command for help, is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import (
        agents,
        envs,
        exploration,
        losses,
        networks,
        replay,
        returns,
        simulation,
        spaces,
        wrappers,
    )
    from jaxrl.agents import (
        DQN,
        PPO,
        PQN,
        SAC,
        TD3,
        UNREAL,
        Agent,
        Algorithm,
        AlphaZero,
        OffPolicy,
        OnPolicy,
        Planner,
        SelfPlay,
    )
    from jaxrl.agents.dqn_update import dqn_update
    from jaxrl.core.description import static
    from jaxrl.core.env import Env, MultiPlayerEnv, Outcome
    from jaxrl.core.seeds import Seeds
    from jaxrl.core.transition import Transition
    from jaxrl.core.turns import Symmetry, TurnBasedEnv
    from jaxrl.exploration import epsilon_greedy
    from jaxrl.host.accepting import from_gymnasium
    from jaxrl.losses import td_loss, td_target
    from jaxrl.runs.reports.loggers import Logger
    from jaxrl.runs.reports.records import read_runs
    from jaxrl.runs.runner import resume, run
    from jaxrl.runs.store.policies import load_policy, save_policy
    from jaxrl.simulation import VectorEnv, check_env, evaluate, match, rollout
    from jaxrl.training.checker import check_agent
    from jaxrl.training.whole_run import train

__version__ = "0.2.0"

__all__ = [
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "UNREAL",
    "Agent",
    "Algorithm",
    "AlphaZero",
    "Env",
    "Logger",
    "MultiPlayerEnv",
    "OffPolicy",
    "OnPolicy",
    "Outcome",
    "Planner",
    "Seeds",
    "SelfPlay",
    "Symmetry",
    "Transition",
    "TurnBasedEnv",
    "VectorEnv",
    "agents",
    "check_agent",
    "check_env",
    "dqn_update",
    "envs",
    "epsilon_greedy",
    "evaluate",
    "exploration",
    "from_gymnasium",
    "load_policy",
    "losses",
    "match",
    "networks",
    "read_runs",
    "replay",
    "resume",
    "returns",
    "rollout",
    "run",
    "save_policy",
    "simulation",
    "spaces",
    "static",
    "td_loss",
    "td_target",
    "train",
    "wrappers",
]

_HOMES = {
    "Agent": "agents",
    "Algorithm": "agents",
    "AlphaZero": "agents",
    "DQN": "agents",
    "Env": "core.env",
    "Logger": "runs.reports.loggers",
    "MultiPlayerEnv": "core.env",
    "OffPolicy": "agents",
    "OnPolicy": "agents",
    "Outcome": "core.env",
    "PPO": "agents",
    "PQN": "agents",
    "Planner": "agents",
    "SAC": "agents",
    "Seeds": "core.seeds",
    "SelfPlay": "agents",
    "Symmetry": "core.turns",
    "TD3": "agents",
    "Transition": "core.transition",
    "TurnBasedEnv": "core.turns",
    "UNREAL": "agents",
    "VectorEnv": "simulation",
    "check_agent": "training.checker",
    "check_env": "simulation",
    "dqn_update": "agents.dqn_update",
    "epsilon_greedy": "exploration",
    "evaluate": "simulation",
    "from_gymnasium": "host.accepting",
    "load_policy": "runs.store.policies",
    "match": "simulation",
    "read_runs": "runs.reports.records",
    "resume": "runs.runner",
    "rollout": "simulation",
    "run": "runs.runner",
    "save_policy": "runs.store.policies",
    "static": "core.description",
    "td_loss": "losses",
    "td_target": "losses",
    "train": "training.whole_run",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxrl.{_HOMES[name]}"), name)
    if name in __all__:  # the rest are modules
        return importlib.import_module(f"jaxrl.{name}")
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
