"""Reruns a run in memory, and compares it with its folder."""

import contextlib
import dataclasses
import json
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.runs import hardware
from jaxrl.runs.config.plan import Group, planned
from jaxrl.runs.errors import InputError
from jaxrl.runs.listeners import Watcher
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import Row, is_evaluation, merged
from jaxrl.runs.trainers import Trainers
from jaxrl.runs.trust import opening
from jaxrl.training.members import describe_inexact
from jaxrl.training.trainer import TIMING_KEYS


@dataclasses.dataclass(frozen=True)
class Verdict:
    mismatch: str | None  # the first difference
    rows: int  # in the folder
    finished: bool  # whether there were final states to compare too
    changes: list[str]  # in versions, hardware, settings or the config, since the run
    inexact_resumes: Sequence[str] = ()  # after which no rerun can match


def reproduce(path: str | Path, platform: str | None, watcher: Watcher) -> Verdict:
    """Stops at the first difference, and writes nothing. An unfinished run is checked so far."""
    folder = RunFolder.open(path)
    result = folder.final_result()
    try:
        rows = merged(folder.read_rows(), folder.read_evaluations())
    except InputError as error:
        return Verdict(str(error), 0, result is not None, [])
    if not rows and result is None:
        raise InputError(f"{folder.path} has logged nothing yet, so there is nothing to compare")

    raw = folder.config_to_resume() | ({"platform": platform} if platform else {})
    with opening(folder.path), planned(raw, folder.defaults_version(), folder.legs()) as plan:
        trainers = Trainers.of_run(plan, folder)
        changes = hardware.differences(folder.read_run()["launches"], plan.setup)
        if folder.config_was_edited():
            changes.append("config.toml was edited after the run began")
        watcher.began(folder.path, plan)

        recorded: dict[int, deque[Row]] = {}
        for row in rows:
            recorded.setdefault(row["member"], deque()).append(row)
        entries = None if result is None else {x.get("member"): x for x in result["members"]}
        mismatches = (
            _compare_group(group, trainers, recorded, entries, watcher) for group in plan.groups
        )
        with contextlib.closing(trainers):
            mismatch = next(filter(None, mismatches), None)
    if mismatch is None and (left := next(filter(None, recorded.values()), None)):
        mismatch = f"{_place(left[0])}: the log has a row that the rerun does not"
    inexact = list(map(describe_inexact, folder.inexact_resumes()))
    return Verdict(mismatch, len(rows), result is not None, changes, inexact)


def _compare_group(
    group: Group,
    trainers: Trainers,
    recorded: dict[int, deque[Row]],
    entries: dict[int, dict[str, Any]] | None,
    watcher: Watcher,
) -> str | None:
    """Takes the rows that match out of `recorded`, and describes the first that does not."""

    def log_has_ended() -> bool:
        return entries is None and not any(recorded.get(x.index) for x in group.members)

    if log_has_ended():
        return None
    watcher.working("compiling")
    trainers.prepare(trainer := trainers.of(group))
    for chunk in trainer.chunks():
        watcher.advanced(trainer, chunk.rows)
        for row in chunk.rows:
            if log_has_ended():
                return None
            left = recorded.get(row["member"])
            if not left or _order(left[0]) > _order(row):
                return f"{_place(row)}: the row is missing from the log"
            if difference := _difference(left.popleft(), row):
                return f"{_place(row)}: {difference}"
    if entries is not None:
        watcher.working("evaluating")
        for result in trainer.results(trainer.snapshot()):
            if difference := _difference(entries.get(result.member, {}), result.as_json()):
                return f"step {trainer.step}, the end, member {result.member}: {difference}"
    return None


def _difference(recorded: dict[str, Any], rerun: dict[str, Any]) -> str | None:
    for key in rerun | recorded:
        before, now = (
            json.dumps(row[key], default=str) if key in row else "absent"
            for row in (recorded, rerun)
        )
        if key not in TIMING_KEYS and before != now:
            return f"{key} was {before} and is now {now}"
    return None


def _order(row: Row) -> tuple[int, bool]:
    return row["step"], is_evaluation(row)


def _place(row: Row) -> str:
    place = f"step {row['step']}, member {row['member']}"
    return f"{place}, its evaluation" if is_evaluation(row) else place
