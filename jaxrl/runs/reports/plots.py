"""Draws curves of returns: over a run, or over the settings of an evaluation."""

import contextlib
import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.curves import Axis, Curve, curve_of, read_curves
from jaxrl.runs.reports.records import run_names
from jaxrl.runs.reports.settings import as_cell
from jaxrl.runs.reports.text import printable
from jaxrl.runs.reports.variations import describe
from jaxrl.runs.store.files import Output, require_replaceable, write_atomically
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.summary import task_return

# For each format, the key of the metadata that names the maker, and how the file then begins. A
# document that has one of our figures inside it begins otherwise.
_MAKER = "jaxrl plot"
_PNG = rb"(?s)\x89PNG.{,100}tEXtSoftware\x00"
_FORMATS = {
    ".png": (
        "Software",
        Output("plot", ".png", _PNG + rb"jaxrl plot", r"curve\.png", _PNG + b"Matplotlib"),
    ),
    ".svg": ("Creator", Output("plot", ".svg", rb"(?s)<\?xml.{,1000}<dc:title>jaxrl plot<")),
    ".pdf": (
        "Creator",
        Output("plot", ".pdf", rb"(?s)%PDF-1\.\d\n%\xac\xdc \xab\xba\n.*/Creator \(jaxrl plot\)"),
    ),
}
# Names are text: a dollar sign in one must not start a formula.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_COLOURS = 10
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)))
_MARKERS = "os^DvP*"
_CROSS: dict[str, Any] = {"marker": "x", "markersize": 6, "linestyle": "none"}
_LEGEND_CHARACTERS = 100  # that fit under the axes
_TITLE_CHARACTERS = 76
_NAMES_IN_A_TITLE = 3


def plot_runs(
    paths: Sequence[Path], out: Path, metric: str | None = None, axis: Axis = "steps"
) -> None:
    """Draws every sweep point of every run on one figure: by default, the task's own return.

    That is the return of the evaluations if every run has some, and otherwise that of training.
    """
    check_plot(out)
    named = zip(paths, run_names(list(paths)), strict=True)
    is_greedy = metric is None and all(RunFolder.open(path).read_evaluations() for path in paths)
    curves = [x for path, name in named for x in read_curves(path, name, metric, axis, is_greedy)]
    with _figure(curves, _title(paths), out) as axes:
        axes.set_xlabel("environment steps" if axis == "steps" else "seconds of training")
        metric = metric or ("greedy_return" if is_greedy else "episode_return")
        axes.set_ylabel(printable(metric.replace("_", " ")))
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(left=0)


def plot_variations(entries: Sequence[dict[str, Any]], key: str, source: Path, out: Path) -> None:
    """Draws the returns of `jaxrl eval --sweep` against `key`, with a line for all else."""
    values = list(dict.fromkeys(as_cell(entry["overrides"][key]) for entry in entries))
    are_numbers = all(type(value) in (int, float) for value in values)
    places = {value: value if are_numbers else index for index, value in enumerate(values)}
    lines: dict[str, dict[float, list[dict[str, Any]]]] = {}
    for entry in entries:
        others = {name: x for name, x in entry["overrides"].items() if name != key}
        place = places[as_cell(entry["overrides"][key])]
        row = entry | {"step": place, "return": task_return(entry)}
        lines.setdefault(describe(others) or source.name, {}).setdefault(place, []).append(row)
    curves = [
        curve_of(label, [x[place] for place in sorted(x)], "return", "steps", 1)
        for label, x in lines.items()
    ]
    with _figure(curves, f"{_title([source])}, by {key}", out, marker="o") as axes:
        axes.set(xlabel=printable(key), ylabel="greedy return")
        if not are_numbers:
            axes.set_xticks(range(len(values)), list(map(printable, values)))


def check_plot(out: Path) -> None:
    """Raises `InputError` unless a figure can be written there, in place of no other file."""
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"out must end in {', '.join(_FORMATS)}, got {out}")
    require_replaceable(out, _FORMATS[out.suffix.lower()][1])


def _title(paths: Sequence[Path]) -> str:
    """The agents and the environments, or the name of a folder of policies."""
    if not all(RunFolder(path).has_begun() for path in paths):
        return paths[0].resolve().name
    configs = [RunFolder.open(path).read_config() for path in paths]

    def named(table: str) -> str:
        names = dict.fromkeys(
            name
            for config in configs
            for name in config.get("sweep", {}).get(f"{table}.name") or [config[table]["name"]]
        )
        return ", ".join(names) if len(names) <= _NAMES_IN_A_TITLE else f"{len(names)} {table}s"

    return f"{named('agent')} on {named('env')}"


@contextlib.contextmanager
def _figure(curves: Sequence[Curve], title: str, out: Path, **look: Any) -> Iterator[Axes]:
    """Draws the curves, lets the caller name the axes, and writes the file."""
    maker_key, output = _FORMATS[out.suffix.lower()]
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(7.6, 4.2), dpi=120)
        axes = figure.subplots()
        _add_legend(axes, curves, _draw(axes, curves, look))
        has_intervals = any(np.isfinite(curve.interval).any() for curve in curves)
        if has_intervals:
            axes.set_title("mean over seeds, with 95% interval", loc="right", fontsize=9)
        wrapped = textwrap.fill(printable(title), _TITLE_CHARACTERS // (1 + has_intervals))
        axes.set_title(wrapped, loc="left", fontsize=11)
        axes.grid(alpha=0.25)
        yield axes
        content, metadata = io.BytesIO(), {maker_key: _MAKER}
        # The picture grows to hold the legend, so the axes keep their size.
        figure.savefig(content, format=output.suffix[1:], metadata=metadata, bbox_inches="tight")
    write_atomically(out, content.getvalue())


def _draw(axes: Axes, curves: Sequence[Curve], shared: dict[str, Any]) -> list[Line2D]:
    lines = []
    for curve, look in zip(curves, _looks(curves), strict=True):
        lines += axes.plot(curve.x, curve.mean, **shared | look)
        if curve.is_marked.any():
            x, y = curve.x[curve.is_marked], curve.mean[curve.is_marked]
            axes.plot(x, y, color=look["color"], **_CROSS)
        for extreme in curve.extremes:
            axes.update_datalim(np.column_stack([curve.x, extreme]))
    # The scale is that of the seeds. The interval of two is 13 times as wide as they lie apart.
    axes.autoscale_view()
    axes.set_autoscaley_on(False)
    opacity = 0.2 if len(curves) <= _COLOURS // 2 else 0.08
    for curve, line in zip(curves, lines, strict=True):
        axes.fill_between(curve.x, *curve.interval, color=line.get_color(), alpha=opacity, lw=0)
    return lines


def _looks(curves: Sequence[Curve]) -> list[dict[str, Any]]:
    """No two are alike: ten colours in each kind of dash, and beyond those more, with markers."""
    count = max(_COLOURS, math.ceil(len(curves) / len(_DASHES)))
    palette = mpl.colormaps["tab10"]
    if count > _COLOURS:
        shades = mpl.colormaps["turbo"](np.linspace(0, 1, 32))
        palette = LinearSegmentedColormap.from_list("", shades, count)
    looks = []
    for index, curve in enumerate(curves):
        dash, colour = divmod(index, count)
        look = {"color": palette(colour), "linestyle": _DASHES[dash], "markersize": 5}
        if count > _COLOURS:  # neighbouring colours are then too near to tell apart
            look |= {"marker": _MARKERS[(colour + dash) % len(_MARKERS)]}
            look |= {"markevery": max(1, len(curve.x) // 5)}
        elif len(curve.x) == 1:
            look |= {"marker": _MARKERS[dash]}
        looks.append(look)
    return looks


def _add_legend(axes: Axes, curves: Sequence[Curve], lines: list[Line2D]) -> None:
    """Under the axes, where it hides nothing."""
    labels = [x.label + (f" ({x.seeds} seeds)" if x.seeds > 1 else "") for x in curves]
    labels = [textwrap.fill(printable(label), _LEGEND_CHARACTERS) for label in labels]
    fitting = _LEGEND_CHARACTERS // (max(map(len, labels)) + 10)
    if any(curve.is_marked.any() for curve in curves):
        lines = [*lines, Line2D([], [], color="black", **_CROSS)]
        labels.append("cut or failed")
    legend = axes.legend(
        lines,
        ["label"] * len(lines),
        loc="upper left",
        bbox_to_anchor=(0, -0.15),
        ncols=max(fitting, math.ceil(math.sqrt(len(labels) / 20))),
        handlelength=3,
        fontsize=9,
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # set afterwards, or a leading underscore would hide it
