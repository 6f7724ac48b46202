"""Migrates the settings that a stored run has, and that no agent takes any more.

A run's tables keep such a key as it was, so that it is migrated once each time that they are read.
"""

import dataclasses
import math
from typing import Any

from jaxrl.agents import UNREAL, Agent

_LAST_WITH_SCALE_TASKS = 2  # a version of the defaults


def without_retired(agent_class: type, table: dict[str, Any], defaults: int) -> dict[str, Any]:
    """The part of a stored `[agent]` that its class still takes."""
    if defaults > _LAST_WITH_SCALE_TASKS or not issubclass(agent_class, UNREAL):
        return table
    return {key: value for key, value in table.items() if key != "scale_tasks"}


def with_retired(agent: Agent, table: dict[str, Any]) -> Agent:
    """`agent`, with the settings that stand for the rest of that table."""
    if not isinstance(agent, UNREAL) or table.get("scale_tasks", True):
        return agent
    # Pixel control was then a sum over cells, and a reward window counted as a whole rollout.
    return dataclasses.replace(
        agent,
        pixel_control_weight=agent.pixel_control_weight * math.prod(agent.change_shape or ()),
        reward_prediction_weight=agent.reward_prediction_weight * agent.rollout_steps,
    )
