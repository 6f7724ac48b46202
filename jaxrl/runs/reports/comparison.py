"""Sets the sweep points of finished runs side by side."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.records import REWARD_WRAPPERS, member_settings, require_result, run_names
from jaxrl.runs.reports.summary import improvement, summarize_seeds, task_returns
from jaxrl.runs.store.folder import RunFolder

_ENOUGH_SEEDS = 5
# Seeds and steps have columns of their own, and these others change no score.
_NOT_SHOWN = ("seed", "total_steps", "log_every", "eval_every", "eval_every_episodes")


@dataclasses.dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: Sequence[float] | None  # 95%, over seeds


@dataclasses.dataclass(frozen=True)
class Point:
    """One sweep point of one run."""

    run: str
    settings: dict[str, Any]
    returns: np.ndarray  # of each seed that has a score
    failed: int
    cut_episodes: int
    mean: Estimate
    iqm: Estimate
    steps: int  # the mean over seeds, as are the seconds
    seconds: float  # of training, which the members of a group share
    improvement: Estimate = Estimate(None, None)  # over the first point


@dataclasses.dataclass(frozen=True)
class Comparison:
    points: list[Point]
    differing: list[str]  # the keys of settings
    warnings: list[str]


def compare(paths: Sequence[Path], best: bool = False) -> Comparison:
    """By the task's own return: that of the last policies, or else of the `best`."""
    points: list[Point] = []
    warnings = []
    for path, name in zip(paths, run_names(list(paths)), strict=True):
        folder = RunFolder.open(path)
        points += _read_points(folder, name, best)
        wrappers = {x.get("name") for x in folder.read_config()["env"].get("wrappers", ())}
        has_own = any("eval_task_return_mean" in x for x in require_result(folder)["members"])
        if wrappers & REWARD_WRAPPERS and not has_own:
            warnings.append(f"{name} has only its wrapped returns; jaxrl eval gives the task's own")
        if folder.final_result() is None:
            warnings.append(f"{name} is being made longer, and this is its earlier result")
    for index, point in enumerate(points[1:], 1):
        if len(point.returns) and len(points[0].returns):
            chance = Estimate(*improvement(point.returns, points[0].returns))
            points[index] = dataclasses.replace(point, improvement=chance)
    differing = list(_differing(points))
    return Comparison(points, differing, [*warnings, *_doubts(points, differing)])


def _read_points(folder: RunFolder, name: str, best: bool) -> Iterator[Point]:
    result, settings = require_result(folder), member_settings(folder)
    entries, config = result["members"], folder.read_config()
    if best and not any("best" in entry for entry in entries):
        raise InputError(f"{folder.path} has no best policy; only a run with eval_every keeps one")
    logged = (row for row in folder.read_rows() if row["step"] <= result["env_steps"])
    last_rows, seeds = {row["member"]: row for row in logged}, config.get("seeds", 1)
    for first in range(0, len(entries), seeds):
        members = entries[first : first + seeds]
        trained = [x for x in members if x["state_digest"]]
        ends = [
            x.get("stopped_at", result.get("total_steps", config["total_steps"])) for x in trained
        ]
        finals = [last_rows.get(x["member"], {"step": 0}) for x in trained]
        if any(row["step"] < end for row, end in zip(finals, ends, strict=True)):
            raise InputError(f"{folder.log.metrics.path} is cut short; jaxrl resume rebuilds it")
        finals = finals or [last_rows[x["member"]] for x in members if x["member"] in last_rows]
        if best:
            members = [x["best"] | {"overrides": {}} if "best" in x else x for x in members]
        [summary] = summarize_seeds([member | {"overrides": {}} for member in members])
        yield Point(
            run=name,
            settings={key: x for key, x in settings[first].items() if key not in _NOT_SHOWN},
            returns=task_returns(members),
            failed=summary["failed"],
            cut_episodes=summary["unfinished"],
            mean=Estimate(summary["mean"], summary["mean_interval"]),
            iqm=Estimate(summary["iqm"], summary["iqm_interval"]),
            steps=round(statistics.fmean([row["step"] for row in finals] or [0])),
            seconds=statistics.fmean([row["seconds"] for row in finals] or [0]),
        )


def _differing(points: Sequence[Point]) -> Iterator[str]:
    """An option that only one class has is no difference beyond that of the classes' names."""
    for key in dict.fromkeys(key for point in points for key in point.settings):
        name = key.partition(".")[0] + ".name"
        owners = {x.settings.get(name) for x in points if key in x.settings}
        rivals = [x for x in points if key == name or x.settings.get(name) in owners]
        values = {repr(point.settings.get(key)) for point in rivals}
        if len(values) > 1:
            yield key


def _doubts(points: Sequence[Point], differing: Sequence[str]) -> Iterator[str]:
    if of_env := [key for key in differing if key.startswith("env.")]:
        yield f"the environments differ in {', '.join(of_env)}, so returns may not be comparable"
    if (fewest := min(len(point.returns) for point in points)) < _ENOUGH_SEEDS:
        yield (
            f"too few seeds: a row has {fewest}, and with fewer than {_ENOUGH_SEEDS} the intervals "
            "are far too narrow"
        )
    if failed := sum(point.failed for point in points):
        yield f"{failed} failed members have no score and are left out, which flatters their rows"
    if cut := sum(point.cut_episodes for point in points):
        yield f"{cut:,} episodes were cut before their end"
