"""What the commands print when they end."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.cli.text import fits, print_in_parts, print_table, say, tell
from jaxrl.runs.intervals import ROBUST_SEEDS, Estimate
from jaxrl.runs.reports.comparison import Comparison
from jaxrl.runs.reports.contests import Contest
from jaxrl.runs.reports.marks import CUT, DIVERGED_LATER, HIDDEN_STATE, marked, marks_of
from jaxrl.runs.reports.records import has_diverged
from jaxrl.runs.reports.tables import cells, setting, spell
from jaxrl.runs.reproduction import Verdict
from jaxrl.runs.summary import summarize_seeds, task_return

_TOTALS_SHOWN = 5
_SETTINGS_BESIDE = 3


def print_result(result: dict[str, Any], folder: Path | None) -> int:
    """Prints the closing summary, and returns the exit status."""
    members = result["members"]
    speed = result["env_steps"] * len(members) / max(result["train_seconds"], 1e-3)
    each = f" for each of {len(members)} members" if len(members) > 1 else ""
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
        if "best" not in member:
            return [member["member"], "none: each evaluation failed or was cut", ""]
        best, score = member["best"], task_return(member["best"])
        marks = [*marks_of([best]), DIVERGED_LATER] if has_diverged(member) else marks_of([best])
        shown = "not finite" if score is None else marked(f"{score:.2f}", marks)
        stop = ", where it stopped" if "stopped_at" in member else ""
        return [member["member"], shown, f"{best['step']:,}{stop}"]

    if any("best" in member for member in members):
        print_table(["member", "best policy's return", "from step"], map(describe, members))


def print_comparison(comparison: Comparison) -> None:
    """Settings that do not fit beside the figures get a table of their own, and rows a number."""
    keys, points = comparison.differing, comparison.points
    headings, *rows = cells(comparison, keys)
    if len(keys) > _SETTINGS_BESIDE or not fits(headings, rows):
        numbers = [f"#{number}" for number in range(1, len(points) + 1)]
        if len(keys) > _SETTINGS_BESIDE:
            settings = [[key, *(setting(point, key) for point in points)] for key in keys]
            print_in_parts(["setting", *numbers], settings, labels=1)
            headings, *rows = cells(comparison, ())
        numbered = [[number, *row] for number, row in zip(numbers, rows, strict=True)]
        print_in_parts(["", *headings], numbered, labels=1)
    else:
        print_table(headings, rows)
    say(f"the task's own returns; [95% interval] from 2 seeds for a mean, else {ROBUST_SEEDS}")
    for warning in comparison.warnings:
        tell(f"warning: {warning}", "yellow")


def print_contests(contests: Sequence[Contest]) -> None:
    def describe(contest: Contest) -> list[Any]:
        marks = [CUT] if contest.unfinished else []
        counts = contest.member, contest.wins, contest.draws, contest.losses
        return [*counts, spell(contest.score, marks), spell(contest.mean_return, marks)]

    print_table(
        ["member", "wins", "draws", "losses", "score", "mean return"], map(describe, contests)
    )
    opening = f"; the first {contests[0].opening} moves were random" if contests[0].opening else ""
    say(f"each seat in turn; in the score a draw counts half; [95% interval]{opening}")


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
    errors = dict.fromkeys(member["error"] for member in members if "error" in member)
    for error in errors:
        tell(f"error: {error}", "red")
    return 1 if errors else 0


def print_members(members: Sequence[dict[str, Any]]) -> None:
    """A row for each member's evaluation, then one for each sweep point that has several seeds."""
    swept = list(members[0]["overrides"] or {})
    is_shaped = any("eval_task_return_mean" in member for member in members)

    def describe(member: dict[str, Any]) -> list[Any]:
        seed = "" if member["seed"] is None else member["seed"]
        row = [member["member"], seed, *_values(member, swept)]
        if member["eval_return_mean"] is None:
            absence = "no best policy" if member.get("state_digest") else "diverged"
            return [*row, "not finite" if member["eval_episodes"] else absence]
        deviation = member.get("eval_task_return_std", member["eval_return_std"])
        row.append(marked(f"{task_return(member):.2f}", _marks(member)))
        row += [f"{deviation:.2f}", f"{member['eval_length_mean']:.2f}"]
        row.append(f"{member['eval_episodes']:,}")
        return [*row, f"{member['eval_return_mean']:.2f}"] if is_shaped else row

    headings = ["member", "seed", *swept, "mean return", "deviation", "length", "episodes"]
    headings += ["wrapped return"] * is_shaped
    rows = [[*row, *[""] * (len(headings) - len(row))] for row in map(describe, members)]
    print_in_parts(headings, rows, labels=2 + len(swept))
    has_variations = len({member["member"] for member in members}) < len(members)
    _print_totals(members, swept if has_variations else ())
    _print_points(members, swept)
    if cut := sum(member.get("eval_unfinished", 0) for member in members):
        tell(
            f"warning: {cut:,} episodes were cut before their end; eval_max_steps sets where",
            "yellow",
        )


def _values(entry: dict[str, Any], swept: Sequence[str]) -> list[Any]:
    """Of a sweep point. A table is short, as it is typed after `--sweep`."""

    def typed(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return "{" + ",".join(f"{key}={typed(x)}" for key, x in value.items()) + "}"

    return [typed(entry["overrides"][key]) for key in swept]


def _marks(member: dict[str, Any]) -> list[str]:
    if not has_diverged(member):
        return marks_of([member])
    return ["failed" if task_return(member) is None else DIVERGED_LATER, *marks_of([member])]


def _print_points(members: Sequence[dict[str, Any]], swept: Sequence[str]) -> None:
    def describe(point: dict[str, Any]) -> list[Any]:
        flags = (CUT, point["unfinished"]), (HIDDEN_STATE, point.get("hidden_state"))
        marks = [mark for mark, applies in flags if applies]
        failed = [f"{point['failed']} more failed"] if point["failed"] else []
        estimates = (Estimate(point[name], point[f"{name}_interval"]) for name in ("mean", "iqm"))
        return [
            *_values(point, swept),
            marked(f"{point['seeds']}", failed),
            *(spell(estimate, marks) for estimate in estimates),
        ]

    if points := [x for x in summarize_seeds(members) if x["seeds"] + x["failed"] > 1]:
        headings = [
            f"{heading} [95% interval]" if any(x[f"{name}_interval"] for x in points) else heading
            for name, heading in (("mean", "mean"), ("iqm", "interquartile mean"))
        ]
        print_in_parts([*swept, "seeds", *headings], list(map(describe, points)), len(swept))


def _print_totals(members: Sequence[dict[str, Any]], swept: Sequence[str]) -> None:
    """An environment's own, if there are few enough for a terminal."""

    def describe(member: dict[str, Any], key: str) -> str:
        return "" if member.get(key) is None else marked(f"{member[key]:.5g}", _marks(member))

    found = (re.fullmatch("eval_(.+)_mean", key) for member in members for key in member)
    keys = {x[1]: x[0] for x in found if x and x[1] not in ("return", "task_return", "length")}
    if 0 < len(keys) <= _TOTALS_SHOWN:
        rows = [
            [x["member"], *_values(x, swept), *(describe(x, key) for key in keys.values())]
            for x in members
        ]
        print_in_parts(["member", *swept, *(f"mean {x}" for x in keys)], rows, 1 + len(swept))


def print_verdict(verdict: Verdict) -> int:
    """Returns the exit status."""
    if verdict.mismatch is None:
        rest = "and every final state" if verdict.finished else "of this unfinished run"
        say(f"matched: all {verdict.rows:,} rows of metrics {rest}", "green")
    else:
        say(f"mismatch, first at {verdict.mismatch}", "red")
        if not (verdict.changes or verdict.inexact_resumes):
            say("no version, hardware or setting is known to differ")
    for change in verdict.changes:
        say(f"changed: {change}")
    for resume in verdict.inexact_resumes:
        say(resume, "yellow")
    return 0 if verdict.mismatch is None else 1
