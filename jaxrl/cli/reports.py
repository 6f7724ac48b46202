"""What the commands print when they end."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.cli.text import print_table, say, tell
from jaxrl.runs.reports.comparison import Comparison
from jaxrl.runs.reports.summary import summarize_seeds, task_return
from jaxrl.runs.reports.tables import cells, setting
from jaxrl.runs.reproduction import Verdict

_TOTALS_SHOWN = 4
_SETTINGS_BESIDE = 3


def print_result(result: dict[str, Any], folder: Path | None) -> int:
    """Prints the closing summary, and returns the exit status."""
    members = result["members"]
    speed = result["env_steps"] * len(members) / max(result["train_seconds"], 1e-3)
    each = f" for each of {len(members)} members" * (len(members) > 1)
    say("")
    print_members(members)
    _print_best(members)
    say(
        f"{result['env_steps']:,} steps{each} in {result['train_seconds']:.1f} s "
        f"({speed:,.0f} steps/s), after {result['compile_seconds']:.1f} s of compiling"
    )
    if folder is not None:  # or else the run had finished before
        say(f"saved in {folder}", "bold")
    return print_failures(members)


def _print_best(members: Sequence[dict[str, Any]]) -> None:
    def describe(member: dict[str, Any]) -> list[Any]:
        best, score = member["best"], task_return(member["best"])
        shown = (
            "not finite"
            if score is None
            else f"{score:.2f}" + " (cut)" * bool(best["eval_unfinished"])
        )
        step = f"{best['step']:,}" + ", where it stopped" * ("stopped_at" in member)
        return [member["member"], shown, step]

    if rows := [describe(member) for member in members if "best" in member]:
        print_table(["member", "best policy's return", "from step"], rows)


def print_comparison(comparison: Comparison) -> None:
    """Many settings would not fit beside the figures, so they get a table of their own."""
    keys, points = comparison.differing, comparison.points
    headings, *rows = cells(comparison, keys if len(keys) <= _SETTINGS_BESIDE else ())
    if len(keys) > _SETTINGS_BESIDE:
        numbers = [f"#{number}" for number in range(1, len(points) + 1)]
        settings = [[key, *(setting(point, key) for point in points)] for key in keys]
        print_table(["setting", *numbers], settings)
        headings, rows = ["", *headings], [[x, *row] for x, row in zip(numbers, rows, strict=True)]
    print_table(headings, rows)
    say("returns by the task's own rewards; [95% bootstrap interval over seeds]")
    for warning in comparison.warnings:
        tell(f"warning: {warning}", "yellow")


def print_signature(shapes: dict[str, Any]) -> None:
    """Of an exported policy."""
    results = "actions, carry" if "carry" in shapes else "actions"
    say(f"{results} = jax.export.deserialize(content).call({', '.join(shapes)})")
    for name, shape in shapes.items():
        for key, leaf in shape.items() if isinstance(shape, dict) else [(None, shape)]:
            entry = "" if key is None else f"[{key!r}]"
            say(f"  {name}{entry}: {leaf.dtype}[{', '.join(map(str, leaf.shape))}]")


def print_failures(members: Sequence[dict[str, Any]]) -> int:
    """Returns the exit status."""
    errors = [member["error"] for member in members if "error" in member]
    # Version 0.1.0 recorded no error beside a score that is not finite.
    unscored = (x for x in members if "error" not in x and x["eval_return_mean"] is None)
    errors += [f"member {member['member']} has no finite score" for member in unscored]
    for error in errors:
        tell(f"error: {error}", "red")
    return 1 if errors else 0


def print_members(members: Sequence[dict[str, Any]]) -> None:
    """A row for each member's evaluation, then one for each sweep point that has several seeds."""
    swept = list(members[0]["overrides"] or {})

    def settings(entry: dict[str, Any]) -> list[Any]:
        return [entry["overrides"][key] for key in swept]

    is_shaped = any("eval_task_return_mean" in member for member in members)

    def scores(member: dict[str, Any]) -> list[str]:
        if member["eval_return_mean"] is None:
            return ["not finite" if member["eval_episodes"] else "diverged", "", "", ""]
        deviation = member.get("eval_task_return_std", member["eval_return_std"])
        mark = " (diverged later)" * ("error" in member) + " (cut)" * bool(
            member["eval_unfinished"]
        )
        return [
            f"{task_return(member):.2f}{mark}",
            *(f"{figure:.2f}" for figure in (deviation, member["eval_length_mean"])),
            f"{member['eval_episodes']:,}",
            *[f"{member['eval_return_mean']:.2f}"] * is_shaped,
        ]

    def seeds(point: dict[str, Any]) -> str:
        return f"{point['seeds']}" + f" ({point['failed']} more failed)" * bool(point["failed"])

    def with_interval(point: dict[str, Any], name: str) -> str:
        low, high = point[f"{name}_interval"]
        return f"{point[name]:.2f} [{low:.2f}, {high:.2f}]"

    print_table(
        [
            "member",
            "seed",
            *swept,
            "mean return",
            "deviation",
            "length",
            "episodes",
            *["wrapped return"] * is_shaped,
        ],
        [
            [x["member"], "" if x["seed"] is None else x["seed"], *settings(x), *scores(x)]
            for x in members
        ],
    )
    _print_totals(members)
    points = [point for point in summarize_seeds(members) if point["seeds"] > 1]
    if points:
        print_table(
            [*swept, "seeds", "mean [95% interval]", "interquartile mean [95% interval]"],
            [
                [*settings(x), seeds(x), with_interval(x, "mean"), with_interval(x, "iqm")]
                for x in points
            ],
        )
    if cut := sum(member.get("eval_unfinished", 0) for member in members):
        tell(
            f"warning: {cut:,} episodes were cut before their end; eval_max_steps sets where",
            "yellow",
        )


def _print_totals(members: Sequence[dict[str, Any]]) -> None:
    """An environment's own, if there are few enough for a terminal."""
    found = (re.fullmatch("eval_(.+)_mean", key) for member in members for key in member)
    keys = {x[1]: x[0] for x in found if x and x[1] not in ("return", "task_return", "length")}
    if 0 < len(keys) <= _TOTALS_SHOWN:
        rows = [[x["member"], *(x.get(key) for key in keys.values())] for x in members]
        shown = [[row[0], *("" if x is None else f"{x:.5g}" for x in row[1:])] for row in rows]
        print_table(["member", *(f"mean {name}" for name in keys)], shown)


def print_verdict(verdict: Verdict) -> int:
    """Returns the exit status."""
    if verdict.mismatch is None:
        rest = "and every final state" if verdict.finished else "of this unfinished run"
        say(f"matched: all {verdict.rows:,} rows of metrics {rest}", "green")
    else:
        say(f"mismatch, first at {verdict.mismatch}", "red")
        if not verdict.changes:
            say("no version, hardware or setting is known to differ")
    for change in verdict.changes:
        say(f"changed: {change}")
    return 0 if verdict.mismatch is None else 1
