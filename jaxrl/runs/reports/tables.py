"""A comparison as a table: for people, or as CSV, Markdown or LaTeX. Names stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.comparison import Comparison, Estimate, Point
from jaxrl.runs.store.files import require_local, write_atomically

Cells = list[list[str]]

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    # After the end of a row, these two would be read as its options.
    **{"[": "{[}", "*": "{*}"},
}
_FIGURES = ("seeds", "mean", "IQM", "P(beats first)", "steps", "seconds")


def cells(comparison: Comparison, settings: Sequence[str]) -> Cells:
    """The headings, and then a row for each point with those `settings`."""
    rows = [["run", *settings, *_FIGURES]]
    for point in comparison.points:
        seeds = f"{len(point.returns)}" + f" ({point.failed} failed)" * bool(point.failed)
        estimates = map(_spell, (point.mean, point.iqm, point.improvement))
        figures = [seeds, *estimates, f"{point.steps:,}", f"{point.seconds:.1f}"]
        figures[1] += " (cut)" * bool(point.cut_episodes)
        rows.append([point.run, *(setting(point, key) for key in settings), *figures])
    return rows


def setting(point: Point, key: str) -> str:
    value = point.settings.get(key, "")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _spell(estimate: Estimate) -> str:
    if estimate.value is None:
        return ""
    interval = " [{:.2f}, {:.2f}]".format(*estimate.interval) if estimate.interval else ""
    return f"{estimate.value:.2f}{interval}"


def _csv(comparison: Comparison) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        is_formula = isinstance(value, str) and re.match(r"\s*[-=+@]|[\t\r\n]", value)
        return f"'{value}" if is_formula else value

    estimates = ("mean", "iqm", "improvement")
    ends = [f"{name}{end}" for name in estimates for end in ("", "_low", "_high")]
    text = io.StringIO()
    writer = csv.writer(text)
    counts = ["seeds", "failed", "cut_episodes"]
    writer.writerow(map(inert, ["run", *comparison.differing, *counts, *ends, "steps", "seconds"]))
    for point in comparison.points:
        row = [point.run, *(point.settings.get(key) for key in comparison.differing)]
        row += [len(point.returns), point.failed, point.cut_episodes]
        for estimate in (point.mean, point.iqm, point.improvement):
            row += [estimate.value, *(estimate.interval or (None, None))]
        writer.writerow(map(inert, [*row, point.steps, round(point.seconds, 3)]))
    return text.getvalue()


def _markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        # An underscore between letters or digits starts nothing, and keys read better with it bare.
        special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(special, r"\\\g<0>", _on_one_line(text))

    names = 1 + len(comparison.differing)
    rows = [[*map(escape, x[:names]), *x[names:]] for x in cells(comparison, comparison.differing)]
    rows.insert(1, ["---"] * names + ["---:"] * len(_FIGURES))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(x, x) for x in _on_one_line(text)))

    names = 1 + len(comparison.differing)
    heading, *rows = (
        " & ".join([*map(escape, row[:names]), *(x.replace("-", "$-$") for x in row[names:])])
        + r" \\"
        for row in cells(comparison, comparison.differing)
    )
    opening = rf"\begin{{tabular}}{{{'l' * names}{'r' * len(_FIGURES)}}}"
    lines = [r"% Needs \usepackage{booktabs}.", opening, r"\toprule", heading, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _on_one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


_FORMATS: dict[str, Callable[[Comparison], str]] = {".csv": _csv, ".md": _markdown, ".tex": _latex}


def check_format(out: Path) -> None:
    require_local(out)
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"out must end in {', '.join(_FORMATS)}, got {out}")


def write_table(comparison: Comparison, out: Path) -> None:
    """In the format that the suffix names, which `check_format` accepts."""
    write_atomically(out, _FORMATS[out.suffix.lower()](comparison).encode(errors="replace"))
