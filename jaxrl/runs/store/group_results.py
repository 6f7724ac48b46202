"""The results of a sweep's finished groups, so that a resume need not evaluate them again."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

from jaxrl.runs.store.files import read_if_present, write_json
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import Row, encode


@dataclasses.dataclass(frozen=True)
class GroupResult:
    step: int
    compile_seconds: float
    train_seconds: float
    members: list[dict[str, Any]]  # as in result.json


def write_group_result(
    folder: RunFolder, group: int, result: GroupResult, rows: Sequence[Row]
) -> None:
    write_json(
        folder.group_results / f"{group}.json", {"log": _digest(folder, rows), **vars(result)}
    )


def read_group_result(folder: RunFolder, group: int, rows: Sequence[Row]) -> GroupResult | None:
    """`None` unless there is a whole one, for the run's length and the group's `rows`."""
    content = read_if_present(folder.group_results / f"{group}.json")
    try:
        stored = json.loads(content or b"")
        return GroupResult(**stored) if stored.pop("log") == _digest(folder, rows) else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _digest(folder: RunFolder, rows: Sequence[Row]) -> str:
    return hashlib.sha256(encode([*rows, {"totals": folder.totals()}])).hexdigest()
