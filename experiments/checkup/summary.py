"""Writes the records so far as a page of Markdown."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from experiments.benchmarks.tables import short
from experiments.checkup.records import Record, facts, outcomes, problems, read, select

FILE = "summary.md"

AIM_RETURN = 45
_AIM_TRAINING_RATE = 50e6
_AIM_SECONDS = 1
_AIM_STEP_RATE = 5e9

_FACTS = ("device", "card", "cores", "versions", "missing", "xla_flags", "total_steps", "agent")
_RUN = ("Steps", "Seconds", "Steps/s", "Return")
_KERNELS_SHOWN = 12


def write(folder: Path) -> None:
    (folder / FILE).write_text(summarize(read(folder)), encoding="utf-8")


def summarize(records: Sequence[Record]) -> str:
    machine, found = facts(records), problems(records)
    steps = ([x["job"], _rate(x["rate"])] for x in select(records, "steps"))
    digests = ([x["job"], f"{x['steps']:,}", x["digest"][:16]] for x in select(records, "digest"))
    counts = collections.Counter(x["outcome"] for x in outcomes(records).values())
    sections: dict[str, Iterable[str]] = {
        "Machine": [_bullets(f"{x}: {_words(machine[x])}" for x in _FACTS if machine.get(x))],
        "Training": _training(records),
        "Kernels": _kernels(records),
        "Environment steps": [_table(["Snake", "Steps/s"], steps)],
        "Grid": _grid(records),
        "Determinism and resume": [_table(["Run", "Steps", "Digest"], digests)],
        "Tests": [", ".join(f"{count} {outcome}" for outcome, count in counts.items())],
        # Last, where they are still on the screen when the page has been printed.
        "Aims": [_table(["Aim", "Result", "Met"], _aims(records))],
        "Problems": [_bullets(found)],
    }
    seconds = sum(x["seconds"] for x in select(records, "ended"))
    blocks = [f"# Checkup: {'not passed' if found else 'passed'}, after {seconds:.0f} s"]
    for title, parts in sections.items():
        if filled := [part for part in parts if part]:
            blocks += [f"## {title}", *filled]
    return "\n\n".join(blocks) + "\n"


def _aims(records: Sequence[Record]) -> Iterator[tuple[str, str, bool]]:
    if facts(records).get("platform") != "gpu":
        return
    for run in select(records, "whole"):
        aim = f"{short(_AIM_TRAINING_RATE)} training steps/s, reaching {AIM_RETURN}"
        is_met = run["rate"] >= _AIM_TRAINING_RATE and run["score"] >= AIM_RETURN
        yield aim, f"{short(run['rate'])}, reaching {run['score']:.1f}", is_met
    for ladder in select(records, "ladder", stage="training"):
        aim = f"A return of {AIM_RETURN} within {_AIM_SECONDS} s after compiling"
        is_met = ladder["seconds"] is not None and ladder["seconds"] <= _AIM_SECONDS
        yield aim, _time_to_goal(ladder), is_met
    if rates := [x["rate"]["median"] for x in select(records, "steps", observes=False)]:
        aim = f"{short(_AIM_STEP_RATE)} Snake steps/s without observations"
        yield aim, short(max(rates)), max(rates) >= _AIM_STEP_RATE


def _training(records: Sequence[Record]) -> Iterator[str]:
    for run in select(records, "whole"):
        yield (
            f"The whole run: {short(run['rate'])} steps/s for {run['seconds']:.2f} s, after "
            f"{run['compile_seconds']:.0f} s of compiling, to a return of {run['score']:.1f}."
        )
        for other in select(records, "not deterministic"):
            yield (
                f"With `deterministic = false`: {short(other['rate'])} steps/s, so determinism "
                f"costs {1 - run['rate'] / other['rate']:.0%}."
            )
    rows = ([run["seed"], *_run_cells(run)] for run in select(records, "run", stage="training"))
    yield _table(["Seed", *_RUN], rows)
    for ladder in select(records, "ladder", stage="training"):
        yield f"Time to a return of {ladder['goal']} on every seed: {_time_to_goal(ladder)}."


def _grid(records: Sequence[Record]) -> Iterator[str]:
    last_runs = {run["job"]: run for run in select(records, "run", stage="grid")}
    times = {x["job"]: _time_to_goal(x) for x in select(records, "ladder", stage="grid")}
    rows = ([name, *_run_cells(run), times.get(name, "")] for name, run in last_runs.items())
    yield _table(["Cell", *_RUN, "Time to the goal"], rows)
    yield _bullets(f"{x['job']}: {x['reason']}" for x in select(records, "failure", may_fail=True))


def _kernels(records: Sequence[Record]) -> Iterator[str]:
    for pace in select(records, "pace"):
        yield (
            f"With a full replay and no tracing: {_rate(pace['rate'])} steps/s, or "
            f"{pace['iteration_seconds'] * 1e6:,.0f} µs an iteration."
        )
    for profile in select(records, "profile"):
        kernels = profile["kernels"]
        total = sum(kernel["seconds"] for kernel in kernels)
        products = sum(x["seconds"] for x in kernels if x["is_product"])
        yield (
            f"Traced, an iteration has {sum(x['launches'] for x in kernels):,.0f} launches that "
            f"take {total * 1e6:,.0f} µs together, {products / total:.0%} of it in matrix products."
        )
        rows = (
            [x["name"][:48], f"{x['seconds'] / total:.0%}", f"{x['launches']:.3g}", x["origin"]]
            for x in kernels[:_KERNELS_SHOWN]
        )
        yield _table(["Kernel", "Share", "Launches", "From"], rows)


def _run_cells(run: Record) -> list[str]:
    return [f"{run['steps']:,}", f"{run['seconds']:.2f}", short(run["rate"]), f"{run['score']:.1f}"]


def _time_to_goal(ladder: Record) -> str:
    return "not reached" if ladder["seconds"] is None else f"{ladder['seconds']:.2f} s"


def _rate(rate: Record) -> str:
    return f"{short(rate['median'])} ±{(rate['highest'] - rate['lowest']) / 2 / rate['median']:.0%}"


def _words(value: Any) -> Any:
    return ", ".join(f"{k} {x}" for k, x in value.items()) if isinstance(value, dict) else value


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Empty if there are no rows."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, x))} |" for x in lines) if len(lines) > 2 else ""
