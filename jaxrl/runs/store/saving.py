"""Writes checkpoints and policies while training goes on."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from jaxrl.agents.base import AgentPolicy
from jaxrl.runs import cluster
from jaxrl.runs.config.schema import Config, Member
from jaxrl.runs.groups import Group
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.policies import save_policy
from jaxrl.runs.store.snapshots import Snapshot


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
            snapshot, policies = group.snapshot(), _finite_policies(group)
        finally:
            self._is_copying = False
        step, finite_until = group.step, set(group.finite_until.tolist())

        def write() -> None:
            store.save(step, snapshot)
            if store.group not in self._recorded:
                self._recorded = self._folder.saved_groups() | {store.group}
                self._folder.record_saved(self._recorded)
            # A member that diverged keeps the last checkpoint in which it was finite.
            store.prune(
                self._config.keep_checkpoints, {store.newest_up_to(last) for last in finite_until}
            )
            self._write_policies(policies)

        if cluster.is_leader():
            self._pending = self._thread.submit(write)
        return snapshot

    def save_policies(self, group: Group) -> None:
        policies = _finite_policies(group)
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

    def _write_policies(self, policies: Sequence[tuple[Member, AgentPolicy]]) -> None:
        for member, policy in policies:
            save_policy(self._folder.policies, member, policy, self._config.eval_max_steps)


def _finite_policies(group: Group) -> list[tuple[Member, AgentPolicy]]:
    pairs = zip(group.members, group.policies(), strict=True)
    return [(member, policy) for member, policy in pairs if member.index not in group.failures]
