"""Finds where a stopped run stands, and only then mends its folder to go on from there."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jaxrl.runs import cluster
from jaxrl.runs.errors import Damaged, InputError
from jaxrl.runs.groups import Group
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.files import read_if_present, set_aside, unused_name, write_atomically
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.group_results import GroupResult, read_group_result
from jaxrl.runs.store.log import LogFile, Row, is_evaluation, merged
from jaxrl.runs.store.policies import has_whole_policy, policy_files


@dataclasses.dataclass
class Standing:
    """Where one group goes on from."""

    step: int = 0
    rows: list[Row] = dataclasses.field(default_factory=list)  # its log up to that step
    result: GroupResult | None = None  # if nothing is left to do
    damaged: dict[int, str] = dataclasses.field(default_factory=dict)  # newer checkpoints, and why
    starts_over: bool = False  # it had a checkpoint, and has none now


def is_intact(folder: RunFolder, result: dict[str, Any]) -> bool:
    """Whether a finished run still has its logs and its policies, whole."""
    entries, log = result["members"], folder.log
    metrics, evaluations = log.metrics.read(), log.evaluations.read()
    return (
        not (metrics.bad_lines or evaluations.bad_lines)
        and _reach(metrics.rows + evaluations.rows, entries, folder.totals()[-1])
        and _have_policies(folder, entries)
    )


def _scored(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those of the members that trained to their end."""
    return [entry for entry in entries if entry.get("state_digest")]


def _reach(rows: Iterable[Row], entries: Iterable[dict[str, Any]], end: int) -> bool:
    """Whether each member's metrics, and its evaluations if it had any, go on to its end."""
    last = {(row["member"], is_evaluation(row)): row["step"] for row in rows}
    return all(
        last.get((entry["member"], kind), 0) >= entry.get("stopped_at", end)
        for entry in _scored(entries)
        for kind in {False, "best" in entry}
    )


def _have_policies(folder: RunFolder, entries: Iterable[dict[str, Any]]) -> bool:
    return all(
        has_whole_policy(directory, entry["member"])
        for entry in _scored(entries)
        for directory in (folder.policies, *[folder.best] * ("best" in entry))
    )


class Recovery:
    """Making one reads the folder and changes nothing. It raises where it would have to guess.

    It also restores the first group that has work left, whose checkpoint is then read only once.
    """

    def __init__(
        self,
        folder: RunFolder,
        groups: Sequence[Group],
        stores: Sequence[Checkpoints],
        start_over: bool,
    ) -> None:
        self._folder, self._groups, self._stores = folder, groups, stores
        self._saved = folder.saved_groups()
        self._found = {file: file.read() for file in (folder.log.metrics, folder.log.evaluations)}
        self.result, self._result_is_damaged = None, False
        self._earlier: list[dict[str, Any]] = []  # the members' results before it was made longer
        try:
            self.result = folder.final_result()
            self._earlier = (folder.read_result() or {}).get("members", [])
        except Damaged:
            self._result_is_damaged = True

        owners = {member.index: n for n, group in enumerate(groups) for member in group.members}
        self._logged: list[list[Row]] = [[] for _ in range(len(groups) + 1)]  # the last is nobody's
        for row in merged(*(content.rows for content in self._found.values())):
            self._logged[owners.get(row["member"], -1)].append(row)
        self._has_restored = False
        self.standings = [
            self._find_standing(index, start_over)
            if self.result is None
            else self._find_what_is_lost(index, self.result["members"])
            for index in range(len(groups))
        ]

    @property
    def history(self) -> list[Row]:
        return [row for standing in self.standings for row in standing.rows]

    def _owned(self, index: int) -> set[int]:
        return {member.index for member in self._groups[index].members}

    def _find_standing(self, index: int, start_over: bool) -> Standing:
        folder, group, logged = self._folder, self._groups[index], self._logged[index]
        # Several processes restore every group, since they must all take the same steps.
        result = None if cluster.is_shared() else read_group_result(folder, index, logged)
        if result is not None and _have_policies(folder, result.members):
            return Standing(result.step, logged, result)

        step, snapshot, damaged = self._stores[index].newest_whole()
        if snapshot is None:
            policies = any(policy_files(folder.policies, member.index) for member in group.members)
            had_progress = bool(damaged) or policies or index in self._saved
            had_progress |= any(x["member"] in self._owned(index) for x in _scored(self._earlier))
            if had_progress and not start_over:
                found = "; ".join(f"{self._stores[index].path(x)}: {damaged[x]}" for x in damaged)
                raise InputError(
                    f"{folder.path} had made progress, but has no whole checkpoint "
                    f"({found or f'none is in {folder.checkpoints}'}); nothing was changed. "
                    "Restore one from a copy, or add --start-over to train from step 0"
                )
            # Version 0.1.0 did not record its saves, so its rows may be all that is left of one.
            may_have = bool(logged) and folder.defaults_version() == 1
            return Standing(damaged=damaged, starts_over=had_progress or may_have)

        rows = snapshot.rows
        rows = [row for row in logged if row["step"] <= step] if rows is None else rows
        if not self._has_restored:
            group.restore(step, snapshot, rows)
            self._has_restored = True
        return Standing(step, rows, damaged=damaged)

    def _find_what_is_lost(self, index: int, entries: list[dict[str, Any]]) -> Standing:
        """In a finished run, where nothing is trained again, and so no row may be dropped."""
        folder, group, logged = self._folder, self._groups[index], self._logged[index]
        logged = [row for row in logged if row["step"] <= group.total_steps]  # a length taken back
        entries = [entries[member.index] for member in group.members]
        ends = (entry.get("stopped_at", group.total_steps) for entry in _scored(entries))
        end = max(ends, default=group.total_steps)
        kept = Standing(end, logged, GroupResult(end, 0, 0, entries))
        has_policies = _have_policies(folder, entries)
        is_garbled = any(content.bad_lines for content in self._found.values())
        if has_policies and logged and _reach(logged, entries, end) and not is_garbled:
            return kept
        step, snapshot, kept.damaged = self._stores[index].newest_whole()
        kept.rows = max((snapshot and snapshot.rows) or [], logged, key=len)
        if not has_policies and step < end:
            raise InputError(
                f"{folder.path} has finished, but has lost a policy and the last checkpoint, from "
                "which to rebuild that. Restore either from a copy, or train anew with: "
                f"jaxrl train {folder.config_file}"
            )
        return kept if has_policies else dataclasses.replace(kept, step=step, result=None)

    def mend(self, warn: Callable[[str], None]) -> None:
        """Sets aside what is damaged, and takes the log back to the checkpoints."""
        folder = self._folder
        for index, standing in enumerate(self.standings):
            group, store = self._groups[index], self._stores[index]
            if standing.starts_over:
                for member, place in itertools.product(
                    group.members, (folder.policies, folder.best)
                ):
                    for path in policy_files(place, member.index):
                        set_aside(path, "old")
                self._saved.discard(index)
                folder.record_saved(self._saved)
            for step, cause in standing.damaged.items():
                aside = set_aside(store.path(step), "damaged")
                warn(f"checkpoint {store.path(step)} is damaged ({cause}), and is now {aside.name}")
        if self._result_is_damaged:
            aside = set_aside(folder.result_file, "damaged")
            warn(f"{folder.result_file} is damaged, and is now {aside.name}")
        self._mend_log(warn)

    def _mend_log(self, warn: Callable[[str], None]) -> None:
        log, has_gaps = self._folder.log, False
        for file in self._found:
            self._keep_a_copy_if_needed(file, warn)
        for group, standing in zip(self._groups, self.standings, strict=True):
            metrics = log.split(standing.rows)[log.metrics]
            counts = collections.Counter(row["member"] for row in metrics)
            lost = group.timetable.rows_until(standing.step) - max(counts.values(), default=0)
            if lost > 0 and (standing.result is None or _scored(standing.result.members)):
                has_gaps = True
                warn(
                    f"{log.metrics.path} lacks {lost} rows a member, of which no checkpoint holds "
                    "a copy; restore it from your own, or train config.toml anew"
                )
        events = self._folder.path / "tensorboard"  # which is written anew from the log
        if events.exists() and (has_gaps or any(x.starts_over for x in self.standings)):
            set_aside(events, "old")
        for file, rows in log.split(self.history).items():
            if rows or file.path.exists():
                file.replace(rows)

    def _keep_a_copy_if_needed(self, file: LogFile, warn: Callable[[str], None]) -> None:
        """Rows beyond a checkpoint need none, because they are logged again."""

        def own(rows: Sequence[Row]) -> list[Row]:
            return self._folder.log.split(rows)[file]

        is_damaged = bool(self._found[file].bad_lines or own(self._logged[-1])) or any(
            own(standing.rows) != [row for row in own(logged) if row["step"] <= standing.step]
            for standing, logged in zip(self.standings, self._logged, strict=False)
        )
        content, kept = read_if_present(file.path), ""
        if is_damaged or (content and any(standing.starts_over for standing in self.standings)):
            if content:
                copy = unused_name(file.path, "damaged" if is_damaged else "old")
                write_atomically(copy, content)
                kept = f"; what it held is in {copy.name}"
            what = "was missing or damaged, and is rebuilt" if is_damaged else "starts over"
            warn(f"{file.path} {what}{kept}")
