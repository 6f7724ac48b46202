"""A run's logs as learning curves."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from jaxrl._checks.names import suggest
from jaxrl.runs import intervals
from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.marks import marked, marks_of
from jaxrl.runs.reports.records import diverged_members, result_entries
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import Row
from jaxrl.runs.store.migrations import lacks_task_returns
from jaxrl.runs.summary import sound_return, task_return

Axis = Literal["steps", "seconds"]

_RETURN, _TASK_RETURN = "episode_return", "episode_task_return"


@dataclasses.dataclass(frozen=True)
class Curve:
    """One sweep point of one run: the mean over its seeds."""

    label: str
    seeds: int
    x: np.ndarray  # float[points]
    mean: np.ndarray  # float[points]
    interval: np.ndarray  # float[2, points]: Student's 95%, or NaN if marked or of one seed
    extremes: np.ndarray  # float[2, points]: the lowest and the highest seed
    is_marked: np.ndarray  # bool[points]: an episode was cut, or a seed that failed is missing


def read_curves(
    path: Path, name: str, metric: str | None, axis: Axis, is_greedy: bool = False
) -> Iterator[Curve]:
    folder = RunFolder.open(path)
    rows, config = folder.read_rows(), folder.read_config()
    if not rows:
        raise InputError(f"{path} has logged nothing yet")
    evaluations = _with_seconds(folder.read_evaluations(), rows)
    # Row by row, because a sweep may wrap the reward at some of its points only.
    if is_greedy:
        metric = "eval_return_mean"
        evaluations = [row | {metric: task_return(row)} for row in evaluations]
    if metric is None:
        if lacks_task_returns(config, rows):
            name += ", wrapped reward"
        metric = _RETURN
        rows = [row | {metric: row[_TASK_RETURN]} if _TASK_RETURN in row else row for row in rows]
    scalars = {
        key for row in rows + evaluations for key, x in row.items() if not isinstance(x, list | str)
    }
    if metric not in scalars:
        raise InputError(f"metric {metric!r} is not in {path}; {suggest(metric, scalars)}")

    # Members are numbered by sweep point and then by seed. Reading that from the config imports no
    # environment, so a run can be plotted anywhere.
    sweep, seeds = config.get("sweep", {}), config.get("seeds", 1)
    rows = rows if any(metric in row for row in rows) else evaluations
    if all(row.get(metric) is None for row in rows):
        raise InputError(f"metric {metric!r} has no values in {path} yet")
    stopped = _stopped_members(folder, config.get("stop_at_return", math.inf), evaluations)
    diverged = diverged_members(folder)
    points: dict[int, dict[int, list[Row]]] = collections.defaultdict(dict)
    for row in _held_after_stops(rows, stopped, seeds):
        points[row["member"] // seeds].setdefault(row["step"], []).append(row)
    for index, values in enumerate(itertools.product(*sweep.values())):
        by_step = [group for _, group in sorted(points[index].items())]
        own = [row for group in by_step for row in group]
        members = set(range(index * seeds, (index + 1) * seeds))
        failed = (members & diverged) | {row["member"] for row in own if "error" in row}
        if by_step:  # a member that diverged before any checkpoint has left no other sign yet
            failed |= members - {row["member"] for row in by_step[-1]}
        settings = [f"{key}={value}" for key, value in zip(sweep, values, strict=True)]
        label = marked(", ".join([name, *settings]), marks_of([x for x in own if x["step"]]))
        label += f", {len(failed)} failed" if failed else ""
        curve = curve_of(label, by_step, metric, axis, seeds)
        if len(curve.x) or failed:
            yield curve


def curve_of(label: str, by_step: list[list[Row]], metric: str, axis: Axis, seeds: int) -> Curve:
    """From the rows of each point on the axis, a row for each seed."""
    counts, points = [0], []
    for group in by_step:
        scores = np.array([row[metric] for row in group if row.get(metric) is not None], float)
        if not len(scores):
            continue
        is_marked = len(group) < seeds or any(
            "error" in x or x.get("eval_unfinished") for x in group
        )
        interval = None if is_marked else intervals.mean(scores).interval
        x = group[0]["step" if axis == "steps" else "seconds"]
        low, high = interval or (math.nan, math.nan)
        points.append((x, scores.mean(), low, high, scores.min(), scores.max(), is_marked))
        counts.append(len(scores))
    table = np.array(points, float).reshape(-1, 7).T
    return Curve(label, max(counts), table[0], table[1], table[2:4], table[4:6], table[6] > 0)


def _with_seconds(evaluations: list[Row], rows: list[Row]) -> list[Row]:
    """Evaluations hold no timings, so theirs are read off between the rows of metrics."""
    clocks: dict[int, list[tuple[int, float]]] = collections.defaultdict(lambda: [(0, 0.0)])
    for row in rows:
        clocks[row["member"]].append((row["step"], row["seconds"]))
    arrays = {member: np.array(clock).T for member, clock in clocks.items()}
    return [
        row | {"seconds": float(np.interp(row["step"], *arrays[row["member"]]))}
        for row in evaluations
        if row["member"] in arrays
    ]


def _stopped_members(folder: RunFolder, aim: float, evaluations: list[Row]) -> set[int]:
    """An unfinished run has only its evaluations to tell by."""
    returns = ((row["member"], sound_return(row)) for row in evaluations)
    reached = {member for member, value in returns if value is not None and value >= aim}
    return reached | {entry["member"] for entry in result_entries(folder) if "stopped_at" in entry}


def _held_after_stops(rows: list[Row], stopped: set[int], seeds: int) -> list[Row]:
    """A seed that reached `stop_at_return` keeps its last value while its point's others go on.

    Without it, the mean would fall to that of the seeds that learn worst.
    """
    last = {row["member"]: row for row in rows if row["member"] in stopped}
    # A stop between two rows of the others would be a point of that one seed.
    reached = {row["member"] // seeds: row["step"] for row in sorted(rows, key=lambda x: x["step"])}
    others = [row for row in rows if row is not last.get(row["member"])]
    times = {
        (row["member"] // seeds, row["step"]): row["seconds"]
        for row in others + [x for x in last.values() if x["step"] == reached[x["member"] // seeds]]
    }
    return [row for row in rows if (row["member"] // seeds, row["step"]) in times] + [
        row | {"step": step, "seconds": seconds}
        for member, row in last.items()
        for (point, step), seconds in times.items()
        if point == member // seeds and step > row["step"]
    ]
