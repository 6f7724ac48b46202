"""Finds where a stopped run stands, and only then mends its folder to go on from there."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jaxrl.runs import cluster
from jaxrl.runs.errors import Damaged, InputError
from jaxrl.runs.groups import Group
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.files import read_if_present, set_aside, unused_name, write_atomically
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.group_results import GroupResult, read_group_result
from jaxrl.runs.store.log import Row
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
    """Whether a finished run still has its log and its policies, whole."""
    log, end = folder.log.read(), folder.read_config().get("total_steps", 0)
    scored = _scored(result["members"])
    return not log.bad_lines and _reach(log.rows, scored, end) and _have_policies(folder, scored)


def _scored(entries: Iterable[dict[str, Any]]) -> set[int]:
    """The members that trained to the end."""
    return {entry["member"] for entry in entries if entry.get("state_digest")}


def _reach(rows: Iterable[Row], members: set[int], step: int) -> bool:
    return {row["member"] for row in rows if row["step"] >= step} >= members


def _have_policies(folder: RunFolder, members: set[int]) -> bool:
    return all(has_whole_policy(folder.policies, member) for member in members)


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
        self._saved, self._log = folder.saved_groups(), folder.log.read()
        self.result, self._result_is_damaged = None, False
        try:
            self.result = folder.read_result()
        except Damaged:
            self._result_is_damaged = True

        owners = {member.index: n for n, group in enumerate(groups) for member in group.members}
        self._logged: list[list[Row]] = [[] for _ in range(len(groups) + 1)]  # the last is nobody's
        for row in self._log.rows:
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

    def _find_standing(self, index: int, start_over: bool) -> Standing:
        folder, group, logged = self._folder, self._groups[index], self._logged[index]
        # Several processes restore every group, since they must all take the same steps.
        result = None if cluster.is_shared() else read_group_result(folder, index, logged)
        if result is not None and _have_policies(folder, _scored(result.members)):
            return Standing(result.step, logged, result)

        step, snapshot, damaged = self._stores[index].newest_whole()
        if snapshot is None:
            policies = any(policy_files(folder.policies, member.index) for member in group.members)
            had_progress = bool(damaged) or policies or index in self._saved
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
        entries = [entries[member.index] for member in group.members]
        scored, end = _scored(entries), group.total_steps
        kept = Standing(end, logged, GroupResult(end, 0, 0, entries))
        has_policies = _have_policies(folder, scored)
        if has_policies and logged and _reach(logged, scored, end) and not self._log.bad_lines:
            return kept
        step, snapshot, kept.damaged = self._stores[index].newest_whole()
        kept.rows = max((snapshot and snapshot.rows) or [], logged, key=len)
        if not has_policies and step < end:
            raise InputError(
                f"{folder.path} has finished, but has lost policy/ and the last checkpoint, from "
                "which to rebuild that. Restore either from a copy, or train anew with: "
                f"jaxrl train {folder.config_file}"
            )
        return kept if has_policies else dataclasses.replace(kept, result=None)

    def mend(self, warn: Callable[[str], None]) -> None:
        """Sets aside what is damaged, and takes the log back to the checkpoints."""
        folder = self._folder
        for index, standing in enumerate(self.standings):
            group, store = self._groups[index], self._stores[index]
            if standing.starts_over:
                for member in group.members:
                    for path in policy_files(folder.policies, member.index):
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
        """Rows beyond a checkpoint are dropped, because they are logged again."""
        log, pairs = self._folder.log, list(zip(self.standings, self._logged, strict=False))
        is_damaged = bool(self._log.bad_lines or self._logged[-1]) or any(
            standing.rows != [row for row in logged if row["step"] <= standing.step]
            for standing, logged in pairs
        )
        if is_damaged or any(standing.starts_over for standing in self.standings):
            kept = ""
            if content := read_if_present(log.path):
                copy = unused_name(log.path, "damaged" if is_damaged else "old")
                write_atomically(copy, content)
                kept = f"; what it held is in {copy.name}"
            what = "was missing or damaged, and is rebuilt" if is_damaged else "starts over"
            warn(f"{log.path} {what}{kept}")
        has_gaps = False
        for group, standing in zip(self._groups, self.standings, strict=True):
            counts = collections.Counter(row["member"] for row in standing.rows)
            lost = group.rows_until(standing.step) - max(counts.values(), default=0)
            if lost > 0 and (standing.result is None or _scored(standing.result.members)):
                has_gaps = True
                warn(
                    f"{log.path} lacks {lost} rows a member, of which no checkpoint holds a copy; "
                    "restore it from your own, or train config.toml anew"
                )
        events = self._folder.path / "tensorboard"  # which is written anew from the log
        if events.exists() and (has_gaps or any(x.starts_over for x in self.standings)):
            set_aside(events, "old")
        log.replace(self.history)
