"""Sums the scores of members up over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_RESAMPLES = 2000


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

    With several seeds, each comes with a 95% percentile bootstrap interval over those seeds.
    `failed` counts the members that are left out, and `unfinished` the episodes that were cut.
    """
    points: dict[str, list[dict[str, Any]]] = {}
    for member in members:
        points.setdefault(repr(member["overrides"]), []).append(member)
    summary = []
    for point in points.values():
        scores = task_returns(point)
        entry: dict[str, Any] = {"overrides": point[0]["overrides"], "seeds": len(scores)}
        entry["failed"] = len(point) - len(scores)
        entry["unfinished"] = sum(x.get("eval_unfinished", 0) for x in point)
        for name, statistic in (("mean", np.mean), ("iqm", interquartile_mean)):
            entry[name] = float(statistic(scores, axis=0)) if len(scores) else None
            several = len(scores) > 1
            entry[f"{name}_interval"] = bootstrap(scores, statistic).tolist() if several else None
        summary.append(entry)
    return summary


def task_returns(entries: Sequence[dict[str, Any]]) -> np.ndarray:
    """Of the members that have a score to be trusted."""
    returns = (task_return(entry) for entry in entries if "error" not in entry)
    return np.array([value for value in returns if value is not None])


def interquartile_mean(values: np.ndarray, axis: int = 0) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down to whole values."""
    count = values.shape[axis]
    middle = np.arange(count // 4, count - count // 4)
    return np.sort(values, axis).take(middle, axis).mean(axis)


def bootstrap(values: np.ndarray, statistic: Any = np.mean) -> np.ndarray:
    """The ends of the 95% interval of `statistic` over the seeds in `values`. It is repeatable."""
    picks = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    return np.percentile(statistic(values[picks], axis=0), [2.5, 97.5])


def improvement(scores: np.ndarray, baseline: np.ndarray) -> tuple[float, list[float] | None]:
    """The chance that a seed of `scores` beats one of `baseline`, a tie counting half.

    Its 95% interval resamples both sets of seeds, and is `None` unless each has several.
    """
    ordered, rng = np.sort(baseline), np.random.default_rng(0)
    below, up_to = (np.searchsorted(ordered, scores, side) for side in ("left", "right"))

    def chance(ours: np.ndarray, theirs: np.ndarray) -> float:
        """Given how often each seed was drawn."""
        drawn = np.concatenate([[0], np.cumsum(theirs)])
        return float(ours @ (drawn[below] + drawn[up_to]) / (2 * len(scores) * len(baseline)))

    def resample(size: int) -> np.ndarray:
        return np.bincount(rng.integers(size, size=size), minlength=size)

    value = chance(np.ones(len(scores)), np.ones(len(baseline)))
    if min(len(scores), len(baseline)) < 2:
        return value, None
    chances = [chance(resample(len(scores)), resample(len(baseline))) for _ in range(_RESAMPLES)]
    return value, np.percentile(chances, [2.5, 97.5]).tolist()
