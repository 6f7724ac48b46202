"""Rows of metrics and of evaluations: in their files, and in the copy in each checkpoint."""

import dataclasses
import gzip
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.runs.errors import writing
from jaxrl.runs.store.files import read_if_present, set_link_aside, write_atomically

Row = dict[str, Any]

_PENDING_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class LogContent:
    rows: list[Row]
    bad_lines: list[int]  # numbered from 1; a last line that a kill has torn is not among them


@dataclasses.dataclass(frozen=True)
class LogFile:
    path: Path

    def read(self) -> LogContent:
        return _parse(read_if_present(self.path) or b"")

    def replace(self, rows: Iterable[Row]) -> None:
        write_atomically(self.path, encode(rows))

    def append(self, rows: Iterable[Row]) -> None:
        set_link_aside(self.path)
        with writing(self.path), self.path.open("ab") as file:
            file.write(encode(rows))

    def sync(self) -> None:
        with writing(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())


@dataclasses.dataclass(frozen=True)
class Log:
    """Both kinds of rows as one log, in which an evaluation follows the metrics of its step."""

    metrics: LogFile
    evaluations: LogFile

    def split(self, rows: Sequence[Row]) -> dict[LogFile, list[Row]]:
        return {
            self.metrics: [row for row in rows if not is_evaluation(row)],
            self.evaluations: [row for row in rows if is_evaluation(row)],
        }

    def append(self, rows: Sequence[Row]) -> None:
        for file, own in self.split(rows).items():
            if own:
                file.append(own)

    def sync(self) -> None:
        for file in (self.metrics, *[self.evaluations] * self.evaluations.path.exists()):
            file.sync()


def is_evaluation(row: Row) -> bool:
    return "eval_episodes" in row and "seconds" not in row


def merged(metrics: Sequence[Row], evaluations: Sequence[Row]) -> list[Row]:
    """Each group's rows come in the order in which they were logged."""
    return sorted([*metrics, *evaluations], key=lambda row: row["step"])


class LogCopy:
    """One group's rows so far, compressed. A resume rebuilds the log from it."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._packed, self._pending = bytearray(), bytearray()
        self.add(rows)

    def add(self, rows: Iterable[Row]) -> None:
        self._pending += encode(rows)
        if len(self._pending) > _PENDING_BYTES:
            self._pack()

    def as_array(self) -> np.ndarray:
        self._pack()
        return np.array(self._packed, np.uint8)

    @staticmethod
    def rows_of(array: np.ndarray) -> list[Row]:
        return _parse(gzip.decompress(array.tobytes())).rows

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
