"""Takes a run to its end, logging and saving between chunks."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Sequence
from typing import Any

from jaxrl.runs import cluster
from jaxrl.runs.checkpoints import Checkpoints, import_orbax
from jaxrl.runs.config import Config
from jaxrl.runs.errors import Interrupted, RunError
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.groups import Group
from jaxrl.runs.loggers import Logger
from jaxrl.runs.policies import load_policy, save_policy
from jaxrl.runs.scoring import summarize_seeds
from jaxrl.runs.watcher import Watcher

Result = dict[str, Any]


class Execution:
    """Takes the groups, one after another, from wherever their checkpoints left them.

    With several processes, all take every step that touches the state, and the leader alone writes.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        groups: Sequence[Group],
        loggers: Sequence[Logger],
        watcher: Watcher,
        stops: list[int],
    ) -> None:
        self.folder, self.config, self.groups = folder, config, groups
        self.writes = cluster.is_leader()
        self.loggers, self.watcher, self.stops = loggers if self.writes else (), watcher, stops
        self.stores = [Checkpoints(folder.checkpoints, index) for index in range(len(groups))]

    def finish(self) -> Result:
        try:
            return self._finish()
        except KeyboardInterrupt as interrupt:
            raise Interrupted(signal.SIGINT, self.folder.path, "without saving") from interrupt

    def _finish(self) -> Result:
        members = []
        with contextlib.ExitStack() as stack:
            if self.writes:
                self._rewind_logs(stack)
            for group, store in zip(self.groups, self.stores, strict=True):
                self._train(group, store)
                self.watcher.working("evaluating")
                members += group.results()
                group.release()
        members.sort(key=lambda member: member["member"])
        if all("error" in member for member in members):
            store = self.stores[0]
            step = store.newest_up_to(self.groups[0].sound_until[0])
            kept = f"the last good checkpoint is {store.path(step)}"
            raise RunError(f"{members[0]['error']}; {kept if step else 'no checkpoint was due'}")
        if self.config.pictures and self.writes:
            self._draw(next(member["member"] for member in members if "error" not in member))
        result = {
            "env_steps": max(group.step for group in self.groups),
            "compile_seconds": round(sum(group.compile_seconds for group in self.groups), 3),
            "train_seconds": round(sum(group.train_seconds for group in self.groups), 3),
            "members": members,
            "summary": summarize_seeds(members),
        }
        if not self.writes:
            return result
        self.folder.write_result(result)
        return self.folder.read_result() or result  # as JSON has it, with lists for tuples

    def _rewind_logs(self, stack: contextlib.ExitStack) -> None:
        """Drops the rows beyond each group's newest whole checkpoint, and opens the loggers."""
        rows = self.folder.read_rows()
        reached: dict[int, int] = {}
        for group, store in zip(self.groups, self.stores, strict=True):
            step = store.newest_whole(self.watcher.warn)
            reached |= {member.index: step for member in group.members}
        history = [row for row in rows if row["step"] <= reached.get(row["member"], 0)]
        self.folder.replace_rows(history)
        for logger in self.loggers:
            logger.start(self.folder.path, self.config.as_dict(), history)
            stack.callback(logger.close)

    def _train(self, group: Group, store: Checkpoints) -> None:
        if step := cluster.from_leader(max(store.steps(), default=0)):
            group.restore(step, store.load(step))
            if not group.finished:
                self.watcher.note(f"resuming from step {step:,}")
        if group.finished:
            self._save_policies(group)  # a kill may have come between the checkpoint and these
            return
        self._stop_on(self._agree()[0], group)
        self.watcher.working("compiling")
        group.prepare()
        threading.Thread(target=import_orbax).start()  # behind training, not before the first save
        self._stop_on(self._agree()[0], group)

        saved_at = time.monotonic()
        for chunk in group.chunks():
            if self.writes:
                self.folder.append_rows(chunk.rows)
            for logger, row in itertools.product(self.loggers, chunk.rows):
                logger.log(dict(row))
            if sum(len(other.members) for other in self.groups) > 1:
                for member in chunk.diverged:
                    self.watcher.warn(group.describe_failure(member))
            if len(group.failures) == len(group.members):
                return
            self.watcher.advanced(group, chunk.rows)
            stop, due = self._agree(time.monotonic() - saved_at >= self.config.checkpoint_seconds)
            if due or stop or group.finished:
                self._save(group, store)
                saved_at = time.monotonic()
            if not group.finished:
                self._stop_on(stop, group)

    def _save(self, group: Group, store: Checkpoints) -> None:
        arrays = group.snapshot()
        if self.writes:
            self.folder.sync_rows()
            store.save(group.step, arrays)
            # A member that diverged keeps the last checkpoint in which it was sound.
            pinned = {store.newest_up_to(step) for step in set(group.sound_until.tolist())}
            store.prune(self.config.keep_checkpoints, pinned)
        self._save_policies(group)

    def _save_policies(self, group: Group) -> None:
        for member, policy in zip(group.members, group.policies(), strict=True):
            if self.writes and member.index not in group.failures:
                save_policy(self.folder.policies, member, policy)

    def _agree(self, save_is_due: bool = False) -> tuple[int, bool]:
        """The signal that any process has received, or 0, and whether any wants to save."""
        stop, due = cluster.gather([max(self.stops, default=0), save_is_due]).max(axis=0)
        return int(stop), bool(due)

    def _stop_on(self, signal_number: int, group: Group) -> None:
        if signal_number:
            raise Interrupted(signal_number, self.folder.path, f"at step {group.step:,}")

    def _draw(self, member: int) -> None:
        from jaxrl.runs.animation import save_games
        from jaxrl.runs.plots import plot_runs

        self.watcher.working("drawing")
        try:
            plot_runs([self.folder.path], self.folder.path / "curve.png")
            save_games(load_policy(self.folder.path, member), self.folder.path / "game.gif")
        except Exception as error:  # a user's `render` must not cost them the result
            self.watcher.warn(f"the run's pictures are incomplete: {error}")
