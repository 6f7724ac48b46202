"""A comparison as a table: for people, or as CSV, Markdown or LaTeX. Names stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxrl.runs.errors import InputError
from jaxrl.runs.intervals import Estimate
from jaxrl.runs.reports.comparison import Comparison, Point
from jaxrl.runs.reports.marks import HIDDEN_STATE, marked
from jaxrl.runs.reports.settings import as_cell
from jaxrl.runs.reports.text import printable
from jaxrl.runs.store.files import Output, require_replaceable, write_atomically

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
    # A chance is as marked as either of the rows that it comes from.
    first_marks = [x for x in comparison.points[0].marks if x == HIDDEN_STATE]
    for point in comparison.points:
        seeds = marked(f"{len(point.returns)}", [f"{point.failed} failed"] if point.failed else [])
        estimates = [spell(point.mean, point.marks), spell(point.iqm, point.marks)]
        estimates.append(spell(point.improvement, point.marks or first_marks))
        figures = [seeds, *estimates, f"{point.steps:,}", f"{point.seconds:.1f}"]
        rows.append([point.run, *(setting(point, key) for key in settings), *figures])
    return rows


def setting(point: Point, key: str) -> str:
    value = as_cell(point.settings.get(key, ""))
    return str(value).lower() if isinstance(value, bool) else str(value)


def spell(estimate: Estimate, marks: Sequence[str]) -> str:
    if estimate.value is None:
        return ""
    interval = " [{:.2f}, {:.2f}]".format(*estimate.interval) if estimate.interval else ""
    return marked(f"{estimate.value:.2f}{interval}", marks)


def inert(value: Any) -> Any:
    """For a cell of CSV. A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if re.match(r"\s*[-=+@]", value) else printable(value)


def _csv(comparison: Comparison) -> str:
    estimates = ("mean", "iqm", "improvement")
    ends = [f"{name}{end}" for name in estimates for end in ("", "_low", "_high")]
    text = io.StringIO()
    writer = csv.writer(text)
    counts = ["seeds", "failed", "cut_episodes"]
    headings = ["run", *comparison.differing, *counts, *ends, "steps", "seconds", "marks"]
    writer.writerow(map(inert, headings))
    for point in comparison.points:
        row = [point.run, *(as_cell(point.settings.get(key)) for key in comparison.differing)]
        row += [len(point.returns), point.failed, point.cut_episodes]
        for estimate in (point.mean, point.iqm, point.improvement):
            row += [estimate.value, *(estimate.interval or (None, None))]
        marks = [*point.marks, "failed"] if point.failed else point.marks
        writer.writerow(map(inert, [*row, point.steps, round(point.seconds, 3), ", ".join(marks)]))
    return text.getvalue()


def _markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        # An underscore between letters or digits starts nothing, and keys read better with it bare.
        special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(special, r"\\\g<0>", printable(text))

    names = 1 + len(comparison.differing)
    rows = [[*map(escape, x[:names]), *x[names:]] for x in cells(comparison, comparison.differing)]
    rows.insert(1, ["---"] * names + ["---:"] * len(_FIGURES))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(x, x) for x in printable(text)))

    names = 1 + len(comparison.differing)
    heading, *rows = (
        " & ".join([*map(escape, row[:names]), *(x.replace("-", "$-$") for x in row[names:])])
        + r" \\"
        for row in cells(comparison, comparison.differing)
    )
    opening = rf"\begin{{tabular}}{{{'l' * names}{'r' * len(_FIGURES)}}}"
    lines = [r"% Needs \usepackage{booktabs}.", opening, r"\toprule", heading, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


# A table is known by its shape from the first line to the last, which a document that holds one
# among other things does not have.
_CSV_SHAPE = (
    rb"run,(.*,)?seeds,failed,cut_episodes,mean,.*,improvement_high,steps,seconds(,marks)?\r?\n"
    rb"(?>.*,\d+,\d+,\d+(,[-+.e\d]*){11}(,.*)?\r?\n)+\Z"
)
_MARKDOWN_SHAPE = (
    rb"\| run \|.* seeds \| mean \| IQM \| P\(beats first\) \| steps \| seconds \|\n(\|.*\|\n)+\Z"
)
_LATEX_SHAPE = (
    rb"% Needs \\usepackage\{booktabs\}\.\n\\begin\{tabular\}\{l+r+\}\n\\toprule\n"
    rb"run &.* P\(beats first\) & steps & seconds \\\\\n\\midrule\n(.* \\\\\n)+"
    rb"\\bottomrule\n\\end\{tabular\}\n\Z"
)
_FORMATS: dict[str, tuple[Callable[[Comparison], str], bytes]] = {
    ".csv": (_csv, _CSV_SHAPE),
    ".md": (_markdown, _MARKDOWN_SHAPE),
    ".tex": (_latex, _LATEX_SHAPE),
}


def check_format(out: Path) -> None:
    """Raises `InputError` unless a table can be written there, in place of no other file."""
    suffix = out.suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"out must end in {', '.join(_FORMATS)}, got {out}")
    require_replaceable(out, Output("compare", suffix, mark=_FORMATS[suffix][1]))


def write_table(comparison: Comparison, out: Path) -> None:
    """In the format that the suffix names."""
    check_format(out)
    write_atomically(out, _FORMATS[out.suffix.lower()][0](comparison).encode())
