"""Sums the scores of members up over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_RESAMPLES = 2000


def task_return(entry: dict[str, Any]) -> float | None:
    """The mean return of a member's evaluation, by the task's own rewards."""
    score: float | None = entry.get("eval_task_return_mean", entry["eval_return_mean"])
    return score


def summarize_seeds(members: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each sweep point, the mean and interquartile mean of its members' task returns.

    With several seeds, each comes with a 95% percentile bootstrap interval over those seeds.
    `failed` counts the members that are left out, and `unfinished` the episodes that were cut.
    """
    points: dict[str, list[dict[str, Any]]] = {}
    for member in members:
        points.setdefault(repr(member["overrides"]), []).append(member)
    summary = []
    for point in points.values():
        scores = np.array([task_return(x) for x in point if _is_scored(x)])
        entry: dict[str, Any] = {"overrides": point[0]["overrides"], "seeds": len(scores)}
        entry["failed"] = len(point) - len(scores)
        entry["unfinished"] = sum(x.get("eval_unfinished", 0) for x in point)
        for name, statistic in (("mean", np.mean), ("iqm", interquartile_mean)):
            entry[name] = float(statistic(scores, axis=0)) if len(scores) else None
            several = len(scores) > 1
            entry[f"{name}_interval"] = bootstrap(scores, statistic).tolist() if several else None
        summary.append(entry)
    return summary


def _is_scored(entry: dict[str, Any]) -> bool:
    return "error" not in entry and task_return(entry) is not None


def interquartile_mean(values: np.ndarray, axis: int = 0) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down to whole values."""
    count = values.shape[axis]
    middle = np.arange(count // 4, count - count // 4)
    return np.sort(values, axis).take(middle, axis).mean(axis)


def bootstrap(values: np.ndarray, statistic: Any = np.mean) -> np.ndarray:
    """The ends of the 95% interval of `statistic` over the seeds in `values`. It is repeatable."""
    picks = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    return np.percentile(statistic(values[picks], axis=0), [2.5, 97.5])
