"""Sets the sweep points of finished runs side by side."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxrl.runs.errors import InputError
from jaxrl.runs.intervals import Estimate, improvement
from jaxrl.runs.reports.marks import DIVERGED_LATER, marks_of
from jaxrl.runs.reports.records import has_diverged, require_result, run_names
from jaxrl.runs.reports.settings import Settings, optimizer_defaults, point_settings
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.migrations import lacks_task_returns
from jaxrl.runs.summary import summarize_point, task_returns

# Seeds and steps have columns of their own, and these others change no last score.
_NOT_SHOWN = ("seed", "total_steps", "log_every", "eval_every", "eval_every_episodes")
_CHOOSE_A_POLICY = ("total_steps", "eval_every", "eval_every_episodes")
_NO_SCORE = {"eval_return_mean": None}


@dataclasses.dataclass(frozen=True)
class Point:
    """One sweep point of one run."""

    run: str
    settings: Settings
    returns: np.ndarray  # of each seed that has a score
    failed: int  # members without a score, or whose best policy is from before they diverged
    cut_episodes: int
    marks: list[str]
    mean: Estimate
    iqm: Estimate
    steps: int  # the mean over seeds, as are the seconds
    seconds: float  # of training, which the members of a group share
    improvement: Estimate = dataclasses.field(default_factory=Estimate)  # over the first point

    @property
    def is_sound(self) -> bool:
        return not (self.failed or self.cut_episodes)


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
        if lacks_task_returns(folder.read_config(), require_result(folder)["members"]):
            warnings.append(f"{name} has only its wrapped returns; jaxrl eval gives the task's own")
        if folder.final_result() is None:
            warnings.append(f"{name} is being made longer, and this is its earlier result")
    for index, point in enumerate(points[1:], 1):
        if point.is_sound and points[0].is_sound:
            chance = improvement(point.returns, points[0].returns)
            points[index] = dataclasses.replace(point, improvement=chance)
    differing = list(_differing(points, best))
    return Comparison(points, differing, [*warnings, *_doubts(points, differing)])


def _read_points(folder: RunFolder, name: str, best: bool) -> Iterator[Point]:
    result, config = require_result(folder), folder.read_config()
    entries, seeds = result["members"], config.get("seeds", 1)
    if best and not any("best" in entry for entry in entries):
        cause = "only a run with eval_every keeps one"
        if config.get("eval_every"):
            cause = "each of its evaluations failed or had episodes that were cut"
        raise InputError(f"{folder.path} has no best policy; {cause}")
    logged = (row for row in folder.read_rows() if row["step"] <= result["env_steps"])
    last_rows = {row["member"]: row for row in logged}
    total = result["total_steps"]
    earlier_ends = [end for end in folder.totals()[:-1] if end != total]
    for index, settings in enumerate(point_settings(folder)):
        members = entries[index * seeds : (index + 1) * seeds]
        trained = [x for x in members if x["state_digest"]]
        ends = [x.get("stopped_at", total) for x in trained]
        finals = [last_rows.get(x["member"], {"step": 0}) for x in trained]
        if any(row["step"] < end for row, end in zip(finals, ends, strict=True)):
            raise InputError(f"{folder.log.metrics.path} is cut short; jaxrl resume rebuilds it")
        finals = finals or [last_rows[x["member"]] for x in members if x["member"] in last_rows]

        scores = [x.get("best", _NO_SCORE) for x in members] if best else members
        summary, marks = summarize_point(scores), marks_of(scores)
        later = sum(
            has_diverged(x) and not has_diverged(score)
            for x, score in zip(members, scores, strict=True)
        )
        if later:
            marks.append(f"{later} {DIVERGED_LATER}")
            summary |= {"mean_interval": None, "iqm_interval": None}
        if earlier_ends:  # its schedules are not those of a run that had this length from the start
            settings |= {"earlier_total_steps": earlier_ends}
        yield Point(
            run=name,
            settings=_with_optimizer(settings | {"total_steps": total}),
            returns=task_returns(scores),
            failed=summary["failed"] + later,
            cut_episodes=summary["unfinished"],
            marks=marks,
            mean=Estimate(summary["mean"], summary["mean_interval"]),
            iqm=Estimate(summary["iqm"], summary["iqm_interval"]),
            steps=round(statistics.fmean([row["step"] for row in finals] or [0])),
            seconds=statistics.fmean([row["seconds"] for row in finals] or [0]),
        )


def _with_optimizer(settings: Settings) -> Settings:
    """An `Algorithm` without an `[optimizer]` table trains with Adam at Optax's defaults."""
    if "agent.max_grad_norm" not in settings:  # which every `Algorithm` has
        return settings
    name = settings.get("optimizer.name", "adam")
    return settings | {"optimizer.name": name} | optimizer_defaults(name) | settings


def _differing(points: Sequence[Point], best: bool) -> Iterator[str]:
    """An option that only one class has is no difference beyond that of the classes' names.

    An optimiser has few options, so one of those is named wherever it is not at its default.
    """
    chooses = best or any("stop_at_return" in point.settings for point in points)
    for key in dict.fromkeys(key for point in points for key in point.settings):
        if key in _NOT_SHOWN and not (chooses and key in _CHOOSE_A_POLICY):
            continue
        name = key.partition(".")[0] + ".name"
        owners = [point.settings for point in points if key in point.settings]
        classes = {settings.get(name) for settings in owners}
        is_option = name == "optimizer.name" and key != name
        is_set = is_option and any(x[key] != optimizer_defaults(x[name]).get(key) for x in owners)
        rivals = [x for x in points if is_set or x.settings.get(name) in classes]
        if any(point.settings.get(key) != owners[0][key] for point in rivals):
            yield key


def _doubts(points: Sequence[Point], differing: Sequence[str]) -> Iterator[str]:
    if of_env := [key for key in differing if key.startswith("env.")]:
        yield f"the environments differ in {', '.join(of_env)}, so returns may not be comparable"
    withheld = "so their rows have no interval and no P(beats first)"
    if failed := sum(point.failed for point in points):
        yield f"{failed} members failed or have no score, {withheld}"
    if cut := sum(point.cut_episodes for point in points):
        yield f"{cut:,} episodes were cut before their end, {withheld}"
