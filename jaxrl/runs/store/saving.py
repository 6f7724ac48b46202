"""Writes checkpoints, and publishes their policies, while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from jaxrl.runs import cluster
from jaxrl.runs.config.plan import Group, Plan
from jaxrl.runs.errors import RunError
from jaxrl.runs.store.checkpoints import Checkpoint
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import LogCopy
from jaxrl.runs.store.publishing import publish_policies
from jaxrl.runs.store.results import GroupResult
from jaxrl.training.sharding import UNEQUAL_COPIES
from jaxrl.training.trainer import Snapshot, Trainer


class Saver:
    """One save is under way at a time, so the host holds one copy of a state.

    Leaving its context waits for that save. Every process calls it alike, and the leader writes.
    """

    def __init__(self, folder: RunFolder, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self._is_copying = False
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def save(self, group: Group, trainer: Trainer, log: LogCopy) -> Snapshot:
        """Copies the trainer's state to the host, and returns before it is on the disk."""
        self.wait()
        self._is_copying = True
        try:
            if unequal := trainer.unequal_copies():
                raise RunError(f"state.{unequal[0]}: {UNEQUAL_COPIES}")
            checkpoint = Checkpoint(trainer.snapshot(), log.as_bytes())
            if cluster.is_leader():
                self._pending = self._thread.submit(self._write, group, checkpoint)
        finally:
            self._is_copying = False
        return checkpoint.snapshot

    def save_result(self, group: Group, snapshot: Snapshot, result: GroupResult) -> None:
        """Beside the checkpoint of `snapshot`, if that was saved."""
        self.wait()
        checkpoints = self._folder.checkpoints_of(group.index)
        if cluster.is_leader():
            if snapshot.step in checkpoints.steps():
                checkpoints.write_scores(snapshot.step, result)
            self._publish(group, snapshot, result)

    def is_busy(self) -> bool:
        """Any thread may ask."""
        return self._is_copying or not ((pending := self._pending) is None or pending.done())

    def wait(self) -> None:
        """Returns when the last save is on the disk, or raises its error."""
        try:
            if self._pending is not None:
                self._pending.result()
        finally:
            self._pending = None

    def check(self) -> None:
        """Raises the error of a save that has failed, without waiting for one."""
        if not self.is_busy():
            self.wait()

    def _write(self, group: Group, checkpoint: Checkpoint) -> None:
        checkpoints, snapshot = self._folder.checkpoints_of(group.index), checkpoint.snapshot
        checkpoints.save(checkpoint)
        if group.index not in (saved := self._folder.saved_groups()):
            self._folder.record_saved(saved | {group.index})
        # A member that diverged keeps the last checkpoint in which it was finite, and a run that is
        # made longer keeps the one at which it ended.
        kept = {*(x.finite_until for x in snapshot.statuses), *group.timetable.ends[-2:-1]}
        checkpoints.prune(self._plan.keep_checkpoints, set(map(checkpoints.newest_up_to, kept)))
        self._publish(group, snapshot)

    def _publish(self, group: Group, snapshot: Snapshot, result: GroupResult | None = None) -> None:
        if not self._folder.has_earlier_result(self._plan.total_steps):
            publish_policies(self._folder, self._plan, group, snapshot, result)
