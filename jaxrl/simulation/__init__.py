"""Stepping many instances, running policies in them, and counting what happens."""

from jaxrl.simulation.checker import check_env
from jaxrl.simulation.evaluation import Evaluation, evaluate
from jaxrl.simulation.matches import Match, match
from jaxrl.simulation.monitor import Monitor
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import random_policy, rollout
from jaxrl.simulation.routing import route_actions
from jaxrl.simulation.statistics import EvaluationSummary, Summary, summarize
from jaxrl.simulation.streams import (
    PartialStep,
    Successor,
    collect_episodes,
    fold_transitions,
    map_transitions,
    successor,
    take_aligned_steps,
    take_episodes,
    to_partial,
    to_transitions,
)
from jaxrl.simulation.vector import VectorEnv, VectorState
from jaxrl.statistics.moments import Moments

__all__ = [
    "Evaluation",
    "EvaluationSummary",
    "Match",
    "Moments",
    "Monitor",
    "PartialStep",
    "PlayerBatch",
    "Successor",
    "Summary",
    "VectorEnv",
    "VectorState",
    "check_env",
    "collect_episodes",
    "evaluate",
    "fold_transitions",
    "map_transitions",
    "match",
    "random_policy",
    "rollout",
    "route_actions",
    "successor",
    "summarize",
    "take_aligned_steps",
    "take_episodes",
    "to_partial",
    "to_transitions",
]
