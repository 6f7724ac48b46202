"""Rows of metrics and of evaluations: in their files, and in the copy in each checkpoint."""

import dataclasses
import gzip
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxrl.runs.errors import Damaged, writing
from jaxrl.runs.store.files import read_if_present, set_link_aside

Row = dict[str, Any]

_PENDING_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class LogContent:
    rows: list[Row]
    bad_lines: list[int]  # numbered from 1; a last line that a kill has torn is not among them


@dataclasses.dataclass(frozen=True)
class LogFile:
    path: Path
    holds_evaluations: bool

    def own(self, rows: Iterable[Row]) -> list[Row]:
        return [row for row in rows if is_evaluation(row) == self.holds_evaluations]

    def read(self) -> LogContent:
        return _parse(read_if_present(self.path) or b"")

    def whole_rows(self) -> list[Row]:
        """Without a torn last line. Raises `Damaged` for any other that is no row."""
        content = self.read()
        if content.bad_lines:
            raise Damaged(
                f"{self.path}: line {content.bad_lines[0]} is not a row of {self.path.stem}; "
                "jaxrl resume rebuilds it"
            )
        return content.rows


class Log:
    """Both kinds of rows as one log, in which an evaluation follows the metrics of its step."""

    def __init__(self, folder: Path) -> None:
        self.metrics = LogFile(folder / "metrics.jsonl", holds_evaluations=False)
        self.evaluations = LogFile(folder / "evaluations.jsonl", holds_evaluations=True)
        self.files = self.metrics, self.evaluations

    def read(self) -> list[Row]:
        """The lines that are rows."""
        return merged(self.metrics.read().rows, self.evaluations.read().rows)

    def append(self, rows: Sequence[Row]) -> None:
        for file in self.files:
            if own := file.own(rows):
                set_link_aside(file.path)
                with writing(file.path), file.path.open("ab") as opened:
                    opened.write(encode(own))

    def sync(self) -> None:
        for path in (file.path for file in self.files if file.path.exists()):
            with writing(path), path.open("ab") as opened:
                os.fsync(opened.fileno())


def is_evaluation(row: Row) -> bool:
    return "eval_episodes" in row and "seconds" not in row


def merged(metrics: Sequence[Row], evaluations: Sequence[Row]) -> list[Row]:
    """Each group's rows come in the order in which they were logged."""
    return sorted([*metrics, *evaluations], key=lambda row: row["step"])


class LogCopy:
    """One group's rows so far, compressed. A resume rebuilds the log from it."""

    def __init__(self, packed: bytes = b"") -> None:
        self._packed, self._pending = bytearray(packed), bytearray()

    @staticmethod
    def of(rows: Iterable[Row]) -> "LogCopy":
        return LogCopy(gzip.compress(encode(rows), mtime=0))

    def add(self, rows: Iterable[Row]) -> None:
        self._pending += encode(rows)
        if len(self._pending) > _PENDING_BYTES:
            self._pack()

    def as_bytes(self) -> bytes:
        self._pack()
        return bytes(self._packed)

    @staticmethod
    def rows_of(packed: bytes) -> list[Row]:
        return _parse(gzip.decompress(packed)).rows

    def _pack(self) -> None:
        self._packed += gzip.compress(self._pending, 6, mtime=0)  # gzip streams can be joined
        self._pending.clear()


def flattened(row: Row, separator: str) -> Row:
    """With an entry for each element of a list, such as `action_frequencies.0`."""
    flat: Row = {}
    for name, value in row.items():
        if isinstance(value, list):
            flat |= flattened({f"{name}{separator}{i}": x for i, x in enumerate(value)}, separator)
        else:
            flat[name] = value
    return flat


def figures_of(row: Row) -> dict[str, float]:
    """The numbers that a tracker plots against the step."""
    flat = flattened({k: x for k, x in row.items() if k not in ("step", "member", "seed")}, "/")
    return {name: x for name, x in flat.items() if isinstance(x, int | float)}


def encode(rows: Iterable[Row]) -> bytes:
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows).encode()


def _parse(content: bytes) -> LogContent:
    lines, found = content.split(b"\n"), LogContent([], [])
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line)
            is_row = isinstance(row["step"], int) and isinstance(row["member"], int)
        except (ValueError, KeyError, TypeError):
            is_row = False
        if is_row:
            found.rows.append(row)
        elif line.strip() and number < len(lines):
            found.bad_lines.append(number)
    return found
