"""Finds where a stopped run goes on from, and only then repairs its folder."""

import collections
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.runs.config.plan import Group, Plan
from jaxrl.runs.errors import Damaged, InputError, as_input_error
from jaxrl.runs.store import migrations
from jaxrl.runs.store.checkpoints import Checkpoint, Checkpoints
from jaxrl.runs.store.files import set_aside, set_copy_aside
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import LogCopy, Row, is_evaluation
from jaxrl.runs.store.policies import has_whole_policy, policy_files
from jaxrl.runs.store.publishing import Position, publish, rows_by_group
from jaxrl.runs.store.results import GroupResult, Result
from jaxrl.runs.trainers import MISFIT, Trainers
from jaxrl.training import processes


def is_intact(folder: RunFolder, result: Result) -> bool:
    """Whether a finished run still has its policies, and its logs up to each member's end."""
    last = {(row["member"], is_evaluation(row)): row["step"] for row in folder.log.read()}
    survivors = [entry for entry in result["members"] if entry["state_digest"]]
    reach_their_ends = all(
        last.get((entry["member"], kind), 0) >= entry.get("stopped_at", result["total_steps"])
        for entry in survivors
        for kind in {False, "best" in entry}
    )
    is_garbled = any(file.read().bad_lines for file in folder.log.files)
    return reach_their_ends and not is_garbled and _have_policies(folder, survivors)


def _have_policies(folder: RunFolder, entries: list[dict[str, Any]]) -> bool:
    return all(
        has_whole_policy(directory, entry["member"])
        for entry in entries
        for directory in ([folder.policies, folder.best] if "best" in entry else [folder.policies])
    )


class Recovery:
    """Making one removes and replaces nothing. It raises where it would have to guess.

    It restores the first group that has work left, whose state is then read only once.

    Attributes:
        positions: One for each group.
        had_finished: Whether the run has its result, so that it is only to be repaired.
    """

    def __init__(
        self, folder: RunFolder, plan: Plan, trainers: Trainers, *, start_over: bool
    ) -> None:
        self._folder, self._plan, self._trainers = folder, plan, trainers
        self._may_start_over, self._starting_over = start_over, list[Group]()
        self._damaged: dict[Path, str] = {}
        self._logged, self._result = rows_by_group(folder, plan), None
        try:
            self._result = folder.read_result()
        except Damaged:
            self._damaged[folder.result_file] = "it is cut short or garbled"
        self.had_finished = bool(self._result and self._result["total_steps"] == plan.total_steps)
        self.positions: list[Position] = []
        for group in plan.groups:
            self.positions.append(self._find_position(group))

    def repair(self, warn: Callable[[str], None]) -> list[Row]:
        """Sets aside what is damaged, and publishes the checkpoints. Returns the run's rows."""
        if self._starting_over:
            self._start_over(warn)
        for path, cause in self._damaged.items():
            warn(f"{path} is damaged ({cause}), and is now {set_aside(path, 'damaged').name}")
        rows = publish(self._folder, self._plan, self.positions, warn)
        for group, position, own in zip(self._plan.groups, self.positions, rows, strict=True):
            counts = collections.Counter(x["member"] for x in own if not is_evaluation(x))
            end = position.result.step if position.result else position.step
            lost = group.timetable.rows_until(end) - max(counts.values(), default=0)
            if lost > 0 and (position.result is None or position.result.survivors):
                self._keep_the_events()
                warn(
                    f"{self._folder.log.metrics.path} lacks {lost} rows a member, of which no "
                    "checkpoint holds a copy; restore it from your own, or train config.toml anew"
                )
        return list(itertools.chain(*rows))

    def _find_position(self, group: Group) -> Position:
        checkpoints = self._folder.checkpoints_of(group.index)
        # Several processes restore every group, since they must all take the same steps.
        is_alone, total = not processes.is_shared(), self._plan.total_steps
        final = self._final_result(group) if is_alone else None
        position = Position(0, final)
        for step in reversed(checkpoints.steps()):
            result = (checkpoints.read_scores(step, total) or final) if is_alone else None
            if migrations.is_old_checkpoint(checkpoints.path(step)):
                self._migrate(group, checkpoints, step)
            try:
                snapshot = checkpoints.read(step, with_state=result is None).snapshot
            except Damaged as error:
                self._damaged[checkpoints.path(step)] = str(error)
                continue
            if result is None and all(earlier.result for earlier in self.positions):
                self._trainers.restore(group, snapshot)
            position = Position(step, result)
            break
        if position == Position():
            self._require_a_fresh_start(group, checkpoints)
        lacks_its_end = final is not None and position.step < final.step
        if final and lacks_its_end and not _have_policies(self._folder, final.survivors):
            raise InputError(
                f"{self._folder.path} has finished, but has lost a policy and the last checkpoint, "
                "from which to rebuild that. Restore either from a copy, or train anew with: "
                f"jaxrl train {self._folder.config_file}"
            )
        return position

    def _final_result(self, group: Group) -> GroupResult | None:
        """The group's part of result.json, if the run has finished. It is never trained again."""
        if self._result is None or not self.had_finished:
            return None
        entries = [self._result["members"][member.index] for member in group.members]
        end = group.timetable.end
        ends = (entry.get("stopped_at", end) for entry in entries if entry["state_digest"])
        return GroupResult(self._plan.total_steps, max(ends, default=end), 0, 0, entries)

    def _migrate(self, group: Group, checkpoints: Checkpoints, step: int) -> None:
        """Adds today's file to an old checkpoint, beside those that it has."""
        trainer, logged = self._trainers.of(group), self._logged[group.index]
        with as_input_error(MISFIT):
            found, rows = migrations.read_checkpoint(checkpoints.path(step), step, trainer, logged)
        checkpoints.save(Checkpoint(found, LogCopy.of(rows).as_bytes()))

    def _require_a_fresh_start(self, group: Group, checkpoints: Checkpoints) -> None:
        """For a group without a whole checkpoint. One that ever had one needs the user's word."""
        folder, indices = self._folder, [member.index for member in group.members]
        damaged = [checkpoints.path(step) for step in reversed(checkpoints.steps())]
        had_progress = (
            bool(damaged)
            or group.index in folder.saved_groups()
            or any(policy_files(folder.policies, index) for index in indices)
            or any(self._result and self._result["members"][x]["state_digest"] for x in indices)
        )
        if had_progress and not self._may_start_over:
            found = "; ".join(f"{path}: {self._damaged[path]}" for path in damaged)
            raise InputError(
                f"{folder.path} had made progress, but has no whole checkpoint "
                f"({found or f'none is in {folder.checkpoints}'}); nothing was changed. "
                "Restore one from a copy, or add --start-over to train from step 0"
            )
        may_have = self._logged[group.index] and not migrations.records_saves(folder.read_run())
        if had_progress or may_have:
            self._starting_over.append(group)

    def _start_over(self, warn: Callable[[str], None]) -> None:
        folder = self._folder
        for file in folder.log.files:
            if copy := set_copy_aside(file.path, "old"):
                warn(f"{file.path} starts over; what it held is in {copy.name}")
        self._keep_the_events()
        if self._result is None:  # or else the policies are that result's
            members = [member for group in self._starting_over for member in group.members]
            for member, place in itertools.product(members, (folder.policies, folder.best)):
                for path in policy_files(place, member.index):
                    set_aside(path, "old")
        folder.record_saved(folder.saved_groups() - {x.index for x in self._starting_over})

    def _keep_the_events(self) -> None:
        """TensorBoard's are written anew from the log, and may hold more than that now does."""
        if (events := self._folder.path / "tensorboard").exists():
            set_aside(events, "old")
