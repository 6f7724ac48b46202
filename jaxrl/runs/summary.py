"""Sums the scores of members up over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.runs import intervals


def task_return(entry: dict[str, Any]) -> float | None:
    """The mean return of a member's evaluation, by the task's own rewards."""
    score: float | None = entry.get("eval_task_return_mean", entry["eval_return_mean"])
    return score


def sound_return(entry: dict[str, Any]) -> float | None:
    """The task's return if it may decide something: with no error, and from whole episodes."""
    if "error" in entry or entry.get("eval_unfinished"):
        return None
    return task_return(entry)


def summarize_seeds(members: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each sweep point, the mean and interquartile mean of its members' task returns.

    `failed` counts the members that are left out, and `unfinished` the episodes that were cut.
    Either biases the scores, so only a point with neither has 95% intervals over its seeds.
    """
    points: dict[str, list[dict[str, Any]]] = {}
    for member in members:
        points.setdefault(repr(member["overrides"]), []).append(member)
    return [{"overrides": x[0]["overrides"]} | summarize_point(x) for x in points.values()]


def summarize_point(members: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One entry of `summarize_seeds`, without its `overrides`."""
    scores = task_returns(members)
    entry: dict[str, Any] = {"seeds": len(scores), "failed": len(members) - len(scores)}
    entry["unfinished"] = sum(member.get("eval_unfinished", 0) for member in members)
    if any(member.get("eval_hidden_state") for member in members):
        entry["hidden_state"] = True
    is_biased = entry["failed"] or entry["unfinished"]
    for name, statistic in (("mean", intervals.mean), ("iqm", intervals.interquartile_mean)):
        estimate = statistic(scores)
        entry |= {
            name: estimate.value,
            f"{name}_interval": None if is_biased else estimate.interval,
        }
    return entry


def task_returns(entries: Sequence[dict[str, Any]]) -> np.ndarray:
    """Of the members that have not failed. Those of cut episodes are among them."""
    returns = (task_return(entry) for entry in entries if "error" not in entry)
    return np.array([value for value in returns if value is not None])
