"""Printing, in which names and paths stay text: no markup, and no control characters."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from jaxrl.runs.reports.text import printable

_COLUMN_GAP = 3


def plain(text: object, style: str = "") -> Text:
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable(text).encode(encoding, "replace").decode(encoding), style)


def say(text: object, style: str = "") -> None:
    """One line on standard output."""
    Console(soft_wrap=True).print(plain(text, style))


def tell(text: object, style: str = "") -> None:
    """One line on standard error."""
    Console(soft_wrap=True, stderr=True).print(plain(text, style))


def waiting(text: object) -> Status:
    """A context that shows a spinner on standard error, if that is a terminal."""
    return Console(stderr=True).status(plain(text), spinner="line")


def print_in_parts(headings: Sequence[str], rows: Sequence[Sequence[object]], labels: int) -> None:
    """A table that is too wide for the terminal as several, which repeat `labels` first columns."""
    widths = _widths(headings, rows)
    room = _room() + _COLUMN_GAP - sum(widths[:labels])
    parts: list[list[int]] = [[]]
    for column in range(labels, len(headings)):
        if parts[-1] and sum(widths[x] for x in (*parts[-1], column)) > room:
            parts.append([])
        parts[-1].append(column)
    for part in parts:
        first, *others = ([row[x] for x in (*range(labels), *part)] for row in (headings, *rows))
        print_table(list(map(str, first)), others)


def fits(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> bool:
    """Whether a table can be printed without folding a cell."""
    return sum(_widths(headings, rows)) - _COLUMN_GAP <= _room()


def _widths(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[int]:
    columns = zip(headings, *rows, strict=True)
    return [max(plain(cell).cell_len for cell in column) + _COLUMN_GAP for column in columns]


def _room() -> int:
    """In a file or a pipe there is no width to wrap to."""
    console = Console()
    return console.width if console.is_terminal else 10_000


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console = Console(width=_room())
    console.print(table)
    console.print()
