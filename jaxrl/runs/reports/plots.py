"""Learning curves."""

import dataclasses
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxrl.core.names import suggest
from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.summary import bootstrap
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
    """Draws every sweep point of every run on one figure: by default, the task's own return."""
    require_local(out)
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"out must end in {', '.join(_FORMATS)}, got {out}")
    names = [path.resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    curves = [c for p, n in zip(paths, names, strict=True) for c in read_curves(p, n, metric, axis)]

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
        axes.set_ylabel((metric or _RETURN).replace("_", " "))
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(left=0)
        axes.grid(alpha=0.25)
        content = io.BytesIO()
        figure.savefig(content, format=out.suffix.lower()[1:])
    write_atomically(out, content.getvalue())


def read_curves(path: Path, name: str, metric: str | None, axis: Axis) -> Iterator[Curve]:
    folder = RunFolder.open(path)
    rows, config = folder.read_rows(), folder.read_config()
    if not rows:
        raise InputError(f"{path} has logged nothing yet")
    scalars = {key for row in rows for key, value in row.items() if not isinstance(value, list)}
    if metric is None:  # version 0.1.0 logged only the wrapped return
        metric = _TASK_RETURN if _TASK_RETURN in rows[0] else _RETURN
        wrappers = {x.get("name") for x in config.get("env", {}).get("wrappers", ())}
        is_wrapped = metric == _RETURN and bool(wrappers & {"clip-reward", "scale-reward"})
        name += ", wrapped reward" * is_wrapped
    if metric not in scalars:
        raise InputError(f"metric {metric!r} is not in {path}; {suggest(metric, scalars)}")

    # Members are numbered by sweep point and then by seed. Reading that from the config imports no
    # environment, so a run can be plotted anywhere.
    sweep = config.get("sweep", {})
    failed = [member // config.get("seeds", 1) for member in failures(path)]
    points: dict[int, dict[int, list[Row]]] = {}
    for row in rows:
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
