"""Writes checkpoints and policies while training goes on."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from jaxrl.runs import cluster
from jaxrl.runs.config.schema import Config, Member
from jaxrl.runs.groups import Group
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.policies import write_policy
from jaxrl.runs.store.snapshots import Snapshot

_Policy = tuple[Path, Member, Any, int | None]  # its folder, its weights and the step of a best one


class Saver:
    """One save is under way at a time, so the host holds one copy of a state.

    Leaving its context waits for that save. Every process calls it alike, and the leader writes.
    """

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self._folder, self._config = folder, config
        self._is_copying = False
        self._recorded: set[int] = set()
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def save(self, group: Group, store: Checkpoints) -> Snapshot:
        """Copies the group's state to the host, and returns before it is on the disk."""
        self.wait()
        self._is_copying = True
        try:
            snapshot, policies = group.snapshot(), self._policies(group)
        finally:
            self._is_copying = False
        # A member that diverged keeps the last checkpoint in which it was finite, and a run that is
        # made longer keeps the one at which it ended.
        step, kept = group.step, {*group.finite_until.tolist(), *group.timetable.ends[-2:-1]}

        def write() -> None:
            store.save(step, snapshot)
            if store.group not in self._recorded:
                self._recorded = self._folder.saved_groups() | {store.group}
                self._folder.record_saved(self._recorded)
            store.prune(self._config.keep_checkpoints, set(map(store.newest_up_to, kept)))
            self._write_policies(policies)

        if cluster.is_leader():
            self._pending = self._thread.submit(write)
        return snapshot

    def save_policies(self, group: Group) -> None:
        policies = self._policies(group)
        if cluster.is_leader():
            self._write_policies(policies)

    def is_busy(self) -> bool:
        """Any thread may ask."""
        pending = self._pending
        return self._is_copying or not (pending is None or pending.done())

    def wait(self) -> None:
        """Returns when the last save is on the disk, or raises its error."""
        try:
            if self._pending is not None:
                self._pending.result()
        finally:
            self._pending = None

    def check(self) -> None:
        """Raises the error of a save that has failed, without waiting for one."""
        if self._pending is not None and self._pending.done():
            self.wait()

    def _policies(self, group: Group) -> list[_Policy]:
        folder, best = self._folder, group.selection
        latest: list[_Policy] = [
            (folder.policies, member, policy.weights, None)
            for member, policy in zip(group.members, group.policies(), strict=True)
            if member.index not in group.failures
        ]
        return latest + [
            (folder.best, group.members[position], weights, int(best.steps[position]))
            for position, weights in best.weights.items()
        ]

    def _write_policies(self, policies: Sequence[_Policy]) -> None:
        for directory, member, weights, step in policies:
            origin = {key: getattr(member, key) for key in ("seed", "env_seed", "overrides")}
            origin |= {"step": step, "eval_max_steps": self._config.eval_max_steps}
            write_policy(directory, member.index, weights, member.tables, **origin)
