"""Printing, in which names and paths stay text: no markup, and no control characters."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from jaxrl.runs.reports.text import printable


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


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    # In a file or a pipe there is no width to wrap to.
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)
    console.print()
