"""Rows of metrics: in metrics.jsonl, and in the copy that each checkpoint holds."""

import dataclasses
import gzip
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.runs.errors import writing
from jaxrl.runs.store.files import read_if_present, write_atomically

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
        with writing(self.path), self.path.open("ab") as file:
            file.write(encode(rows))

    def sync(self) -> None:
        with writing(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())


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
