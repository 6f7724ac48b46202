"""Writes a run's logs, policies and result from its checkpoints."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxrl.runs.config.plan import Group, Plan
from jaxrl.runs.store.files import set_copy_aside, write_if_changed
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import LogCopy, LogFile, Row, encode
from jaxrl.runs.store.policies import mark_policy, write_policy
from jaxrl.runs.store.results import GroupResult, combined
from jaxrl.training.arrays import Arrays
from jaxrl.training.members import Member
from jaxrl.training.trainer import Snapshot


@dataclasses.dataclass(frozen=True)
class Position:
    """How far one group has come."""

    step: int = 0  # of its newest whole checkpoint
    result: GroupResult | None = None  # if it has nothing left to do


def publish(
    folder: RunFolder, plan: Plan, positions: Sequence[Position], warn: Callable[[str], None]
) -> list[list[Row]]:
    """Makes the logs, the policies and result.json say what the checkpoints at `positions` do.

    It may be run again at any time, and then writes only what differs. Returns each group's rows.
    """
    results = [position.result for position in positions if position.result]
    is_complete = len(results) == len(positions) and any(result.survivors for result in results)
    shows_policies = is_complete or not folder.has_earlier_result(plan.total_steps)
    logged, rows = rows_by_group(folder, plan), []
    for group, position in zip(plan.groups, positions, strict=True):
        checkpoints, result, own = folder.checkpoints_of(group.index), position.result, []
        saved_until = -1  # without a checkpoint, even step 0 is evaluated again
        if position.step in checkpoints.steps():
            checkpoint = checkpoints.read(position.step)
            own, saved_until = LogCopy.rows_of(checkpoint.log), position.step
            if shows_policies and (result is None or result.step <= position.step):
                publish_policies(folder, plan, group, checkpoint.snapshot, result)
        # Rows beyond a checkpoint are logged again, unless the group has finished. It may then have
        # lost its last checkpoint, since people delete them to save room.
        until = group.timetable.end if result else saved_until
        logged[group.index] = [row for row in logged[group.index] if row["step"] <= until]
        rows.append(max(own, logged[group.index], key=len) if result else own)
    for file in folder.log.files:
        _publish_log(file, rows, logged, warn)
    if is_complete and folder.result_for(plan.total_steps) is None:
        folder.write_result(combined(results))
    return rows


def publish_policies(
    folder: RunFolder,
    plan: Plan,
    group: Group,
    snapshot: Snapshot,
    result: GroupResult | None = None,
) -> None:
    """The part of `publish` that follows each save. The log has its rows by then."""

    def write(directory: Path, member: Member, weights: Arrays, **notes: object) -> None:
        origin = {"seed": member.seed, "env_seed": member.env_seed, "overrides": member.overrides}
        limit = plan.recipe.eval_max_steps
        write_policy(
            directory, member.index, weights, member.tables, **origin, **notes, eval_max_steps=limit
        )

    errors = {entry["member"]: entry.get("error") for entry in result.members} if result else {}
    for member, status in zip(group.members, snapshot.statuses, strict=True):
        error = errors.get(member.index)
        if status.diverged_at is not None:
            error = member.describe_divergence(status.diverged_at)
        if status.weights is not None:
            write(folder.policies, member, status.weights, error=error)
        elif error:
            mark_policy(folder.policies, member.index, error)
        if status.best_weights is not None:
            write(folder.best, member, status.best_weights, step=status.best_step)


def rows_by_group(folder: RunFolder, plan: Plan) -> list[list[Row]]:
    """What the logs hold for each group, and last the rows that are no member's."""
    owners = {member.index: group.index for group in plan.groups for member in group.members}
    rows: list[list[Row]] = [[] for _ in range(len(plan.groups) + 1)]
    for row in folder.log.read():
        rows[owners.get(row["member"], -1)].append(row)
    return rows


def _publish_log(
    file: LogFile, rows: list[list[Row]], logged: list[list[Row]], warn: Callable[[str], None]
) -> None:
    """`logged` is what the logs hold of `rows`. If that differs, a copy of the file is kept."""
    wanted, found = (file.own(itertools.chain(*groups)) for groups in (rows, logged))
    if found != wanted or file.read().bad_lines:
        copy = set_copy_aside(file.path, "damaged")
        kept = f"; what it held is in {copy.name}" if copy else ""
        warn(f"{file.path} was missing or damaged, and is rebuilt{kept}")
    if wanted or file.path.exists():
        write_if_changed(file.path, encode(wanted))
