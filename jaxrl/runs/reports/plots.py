"""Learning curves."""

import collections
import dataclasses
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxrl.core.names import suggest
from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.records import REWARD_WRAPPERS, run_names
from jaxrl.runs.reports.summary import bootstrap, task_return
from jaxrl.runs.store.files import require_local, write_atomically
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import Row
from jaxrl.runs.store.policies import failures

Axis = Literal["steps", "seconds"]

_RETURN, _TASK_RETURN = "episode_return", "episode_task_return"
_FORMATS = (".png", ".svg", ".pdf")
# Names are text: a dollar sign in one must not start a formula.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclasses.dataclass(frozen=True)
class Curve:
    """One sweep point of one run: the mean over its seeds, and the 95% bootstrap interval."""

    label: str
    seeds: int
    x: np.ndarray
    mean: np.ndarray
    interval: np.ndarray  # [2, len(x)]


def plot_runs(
    paths: Sequence[Path], out: Path, metric: str | None = None, axis: Axis = "steps"
) -> None:
    """Draws every sweep point of every run on one figure: by default, the task's own return.

    That is the return of the evaluations if every run has some, and otherwise that of training.
    """
    require_local(out)
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"out must end in {', '.join(_FORMATS)}, got {out}")
    named = zip(paths, run_names(list(paths)), strict=True)
    is_greedy = metric is None and all(RunFolder.open(path).read_evaluations() for path in paths)
    curves = [x for path, name in named for x in read_curves(path, name, metric, axis, is_greedy)]

    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
        axes = figure.subplots()
        lines = []
        for curve in curves:
            [line] = axes.plot(curve.x, curve.mean, marker="o" if len(curve.x) == 1 else "")
            axes.fill_between(curve.x, *curve.interval, color=line.get_color(), alpha=0.2, lw=0)
            lines.append(line)
        labels = [c.label + (f" ({c.seeds} seeds)" if c.seeds > 1 else "") for c in curves]
        legend = axes.legend(lines, ["label"] * len(lines), frameon=False)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # set afterwards, or a leading underscore would hide it
        if any(curve.seeds > 1 for curve in curves):
            axes.set_title("mean over seeds, with 95% bootstrap interval", loc="right", fontsize=9)
        axes.set_xlabel("environment steps" if axis == "steps" else "seconds of training")
        axes.set_ylabel((metric or ("greedy_return" if is_greedy else _RETURN)).replace("_", " "))
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(left=0)
        axes.grid(alpha=0.25)
        content = io.BytesIO()
        figure.savefig(content, format=out.suffix.lower()[1:])
    write_atomically(out, content.getvalue())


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
        wrappers = {x.get("name") for x in config.get("env", {}).get("wrappers", ())}
        if wrappers & REWARD_WRAPPERS and not any(_TASK_RETURN in row for row in rows):
            name += ", wrapped reward"  # all that version 0.1.0 logged
        metric = _RETURN
        rows = [row | {metric: row[_TASK_RETURN]} if _TASK_RETURN in row else row for row in rows]
    scalars = {
        key for row in rows + evaluations for key, x in row.items() if not isinstance(x, list | str)
    }
    if metric not in scalars:
        raise InputError(f"metric {metric!r} is not in {path}; {suggest(metric, scalars)}")

    # Members are numbered by sweep point and then by seed. Reading that from the config imports no
    # environment, so a run can be plotted anywhere.
    sweep = config.get("sweep", {})
    failed = [member // config.get("seeds", 1) for member in failures(path)]
    rows = rows if any(metric in row for row in rows) else evaluations
    points: dict[int, dict[int, list[Row]]] = {}
    for row in _held_after_stops(rows, config, evaluations):
        if row.get(metric) is not None:
            point = points.setdefault(row["member"] // config.get("seeds", 1), {})
            point.setdefault(row["step"], []).append(row)
    if not points:
        raise InputError(f"metric {metric!r} has no values in {path} yet")
    for index, values in enumerate(itertools.product(*sweep.values())):
        by_step = [group for _, group in sorted(points.get(index, {}).items())]
        if not by_step:
            continue
        settings = [f"{key}={value}" for key, value in zip(sweep, values, strict=True)]
        if lost := failed.count(index):
            settings.append(f"{lost} failed")
        scores = [np.array([row[metric] for row in group], float) for group in by_step]
        yield Curve(
            label=", ".join([name, *settings]),
            seeds=max(map(len, scores)),
            x=np.array([group[0]["step" if axis == "steps" else "seconds"] for group in by_step]),
            mean=np.array([score.mean() for score in scores]),
            interval=np.array([bootstrap(score) for score in scores]).T,
        )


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


def _held_after_stops(rows: list[Row], config: dict[str, Any], evaluations: list[Row]) -> list[Row]:
    """A seed that reached `stop_at_return` keeps its last value while its point's others go on.

    Without it, the mean would fall to that of the seeds that learn worst.
    """
    aim, seeds = config.get("stop_at_return", math.inf), config.get("seeds", 1)
    returns = ((row["member"], task_return(row)) for row in evaluations)
    stopped = {member for member, value in returns if value is not None and value >= aim}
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
