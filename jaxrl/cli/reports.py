"""What the commands print when they end."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.cli.text import print_table, say, tell
from jaxrl.runs.reports.scoring import summarize_seeds
from jaxrl.runs.reproduction import Verdict
from jaxrl.simulation.evaluation import MAX_EPISODE_STEPS


def print_result(result: dict[str, Any], folder: Path | None) -> int:
    """Prints the closing summary, and returns the exit status."""
    members = result["members"]
    speed = result["env_steps"] * len(members) / max(result["train_seconds"], 1e-3)
    each = f" for each of {len(members)} members" * (len(members) > 1)
    say("")
    print_members(members)
    say(
        f"{result['env_steps']:,} steps{each} in {result['train_seconds']:.1f} s "
        f"({speed:,.0f} steps/s), after {result['compile_seconds']:.1f} s of compiling"
    )
    say(f"saved in {folder}", "bold")
    errors = [member["error"] for member in members if "error" in member]
    for error in errors:
        tell(f"error: {error}", "red")
    return 1 if errors else 0


def print_members(members: Sequence[dict[str, Any]]) -> None:
    """A row for each member's evaluation, then one for each sweep point that has several seeds."""
    swept = list(members[0]["overrides"] or {})

    def settings(entry: dict[str, Any]) -> list[Any]:
        return [entry["overrides"][key] for key in swept]

    def scores(member: dict[str, Any]) -> list[str]:
        if member["eval_return_mean"] is None:
            return ["diverged" if "error" in member else "not finite", "", "", ""]
        figures = (member[f"eval_{name}"] for name in ("return_mean", "return_std", "length_mean"))
        return [*(f"{figure:.2f}" for figure in figures), f"{member['eval_episodes']:,}"]

    def with_interval(point: dict[str, Any], name: str) -> str:
        low, high = point[f"{name}_interval"]
        return f"{point[name]:.2f} [{low:.2f}, {high:.2f}]"

    print_table(
        ["member", "seed", *swept, "mean return", "deviation", "length", "episodes"],
        [
            [member["member"], member["seed"], *settings(member), *scores(member)]
            for member in members
        ],
    )
    points = [point for point in summarize_seeds(members) if point["seeds"] > 1]
    if points:
        print_table(
            [*swept, "seeds", "mean [95% interval]", "interquartile mean [95% interval]"],
            [
                [*settings(x), x["seeds"], with_interval(x, "mean"), with_interval(x, "iqm")]
                for x in points
            ],
        )
    if cut := sum(member.get("eval_unfinished", 0) for member in members):
        tell(f"warning: {cut:,} episodes were cut after {MAX_EPISODE_STEPS:,} steps", "yellow")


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
