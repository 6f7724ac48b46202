"""The commands that work on many runs: tuning, tables and figures."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from jaxrl.cli.arguments import parse_overrides, set_up_jax
from jaxrl.cli.options import (
    AllowEdits,
    Best,
    Cache,
    Devices,
    Folders,
    Platform,
    Settings,
    Source,
    Trust,
    whole_number,
)
from jaxrl.cli.text import say
from jaxrl.runs.errors import require_extra
from jaxrl.runs.trust import trusting


def tune(
    source: Source,
    trials: Annotated[int, whole_number(1, 10**6, "How many the study is to have.")],
    batch: Annotated[int, whole_number(1, 4096, "Trials that train together.")] = 8,
    seed: Annotated[str | None, Option(metavar="N|random", help="The root seed.")] = None,
    seeds: Annotated[str | None, Option(metavar="K", help="For each trial; by default 2.")] = None,
    platform: Platform = None,
    devices: Devices = None,
    settings: Settings = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder, or this study's, to continue it.")
    ] = None,
    trust: Trust = False,
    allow_edits: AllowEdits = False,
    cache: Cache = True,
) -> int:
    """Finds good settings within a config's [search] ranges."""
    require_extra("optuna", extra="tune")
    from jaxrl.cli.launch import follow_study
    from jaxrl.runs.config.schema import apply_overrides
    from jaxrl.runs.config.sources import read_source
    from jaxrl.runs.origin import Origin

    flags = {"seed": seed, "seeds": seeds, "platform": platform, "devices": devices}
    overrides = parse_overrides(settings, None, flags)
    with trusting(trust), Origin(source).opened(overrides):
        raw = apply_overrides(read_source(source), overrides, say)
        set_up_jax(cache, raw.get("platform"))
        return follow_study(raw, out, trials, batch, Path(source).stem, allow_edits=allow_edits)


def compare(
    folders: Folders,
    out: Annotated[
        list[Path] | None, Option(help="Also writes a .csv, .md or .tex. Can be repeated.")
    ] = None,
    best: Best = False,
) -> None:
    """Prints a table of runs, with intervals over seeds."""
    from jaxrl.cli.reports import print_comparison
    from jaxrl.runs.reports import comparison, tables

    for path in out or ():
        tables.check_format(path)
    found = comparison.compare(folders, best)
    print_comparison(found)
    for path in out or ():
        tables.write_table(found, path)
        say(f"wrote {path}")


def plot(
    folders: Folders,
    out: Annotated[
        Path | None, Option(help="A .png, .svg or .pdf; by default curve.png, in DIR if it is one.")
    ] = None,
    metric: Annotated[
        str | None, Option(help="A key of either log; by default the greedy return.")
    ] = None,
    axis: Annotated[Literal["steps", "seconds"], Option("--x", help="The x axis.")] = "steps",
) -> None:
    """Draws learning curves, with intervals over seeds."""
    from jaxrl.runs.reports.plots import plot_runs

    out = out or (folders[0] if len(folders) == 1 else Path()) / "curve.png"
    plot_runs(folders, out, metric, axis)
    say(f"wrote {out}")
