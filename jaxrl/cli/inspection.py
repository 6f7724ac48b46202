"""What `jaxrl inspect` prints."""

import collections
from collections.abc import Sequence
from pathlib import Path

from jaxrl._checks.origins import is_users
from jaxrl.cli.text import say
from jaxrl.inspection.census import Copy, Loop
from jaxrl.inspection.hlo import Frame
from jaxrl.inspection.report import Report
from jaxrl.inspection.targets import Target


def print_report(report: Report, target: Target) -> bool:
    """Returns whether the program fits in the target's memory."""
    census, copies = report.census, report.replay_copies
    serial = [loop for loop in census.loops if loop.is_serial]
    unbounded = [loop for loop in census.loops if loop.trips is None and not loop.is_serial]
    count, each = (f"{report.devices} x ", " on each") if report.devices > 1 else ("", "")

    say(f"{report.title}, for {count}{target.model}", "bold")
    _row("launches", f"{census.launches:,} an iteration of {report.steps_per_iteration:,} steps")
    _row("branches", f"{census.branches:,} an iteration" if census.branches else "none")
    _row("serial loops", len(serial) or "none", "red" if serial else "")
    _print_loops(serial)
    if unbounded:
        _row("open loops", f"{len(unbounded)}, counted as one trip each", "yellow")
        _print_loops(unbounded)
    if report.replay_bytes:
        _row("replay copies", _describe_copies(copies) or "none", "red" if copies else "")

    fits = report.needed_bytes <= target.memory
    needed = f"{_bytes(report.needed_bytes)} of {_bytes(target.memory)}{each}"
    parts = f"state {_bytes(report.state_bytes)}, temporaries {_bytes(report.temporary_bytes)}"
    _row("memory", f"{needed} ({parts})", "" if fits else "red")
    if not fits:
        _row("", "it does not fit", "red")
    elif report.needed_bytes > target.default_share * target.memory:
        advice = "raise XLA_PYTHON_CLIENT_MEM_FRACTION"
        _row("", f"JAX takes only {target.default_share:.0%} by default; {advice}", "yellow")
    return fits


def _row(name: str, value: object, style: str = "") -> None:
    say(f"  {name:<15}{value}", style)


def _print_loops(loops: Sequence[Loop]) -> None:
    """Each under the user's own line if there is one, and the library's line that this led to."""
    by_source: dict[tuple[Frame, ...], list[Loop]] = {}
    for loop in loops:
        own = [frame for frame in loop.stack if is_users(frame.file)]
        by_source.setdefault(tuple(dict.fromkeys([*own[:1], *loop.stack[:1]])), []).append(loop)
    for frames, group in by_source.items():
        say(f"    {_describe_frame(frames[0]) if frames else 'no source line is known'}")
        for frame in frames[1:]:
            say(f"      through {_describe_frame(frame)}")
        for kind, count in collections.Counter(map(_describe_loop, group)).items():
            say(f"      {kind}, in {count} places" if count > 1 else f"      {kind}")


def _describe_loop(loop: Loop) -> str:
    kind = "a loop of no fixed length" if loop.trips is None else f"a loop of {loop.trips:,} trips"
    return kind if loop.written else f"{loop.cause or 'an operation'} became {kind}"


def _describe_frame(frame: Frame) -> str:
    path = Path(frame.file)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{shown}:{frame.line} in {frame.function}"


def _describe_copies(copies: Sequence[Copy]) -> str:
    totals: collections.Counter[str] = collections.Counter()
    for copy in copies:
        totals["each iteration" if copy.each_iteration else "each chunk"] += copy.array.size
    return ", ".join(f"{_bytes(size)} in {when}" for when, size in totals.items())


def _bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
