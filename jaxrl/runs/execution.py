"""Takes a run to its end, logging and saving between chunks."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jaxrl.runs import cluster
from jaxrl.runs.config.schema import Config, Member
from jaxrl.runs.errors import Interrupted, RunError
from jaxrl.runs.groups import Group
from jaxrl.runs.reports.loggers import Logger
from jaxrl.runs.reports.scoring import summarize_seeds
from jaxrl.runs.store.checkpoints import Checkpoints, import_orbax
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.saving import Saver
from jaxrl.runs.store.snapshots import Snapshot
from jaxrl.runs.watcher import Watcher
from jaxrl.simulation.evaluation import Recording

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
        self.saver = Saver(folder, config.keep_checkpoints)
        self._recording: tuple[Member, Recording] | None = None
        self._first_checkpoint: Snapshot | None = None

    def finish(self) -> Result:
        try:
            return self._finish()
        except KeyboardInterrupt as interrupt:
            raise Interrupted(signal.SIGINT, self.folder.path, "without saving") from interrupt

    def _finish(self) -> Result:
        members = []
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.saver)
            if self.writes:
                self._rewind_logs(stack)
            for group, store in zip(self.groups, self.stores, strict=True):
                members += self._results(group, store)
        members.sort(key=lambda member: member["member"])
        if all("error" in member for member in members):
            store = self.stores[0]
            step = store.newest_up_to(self.groups[0].finite_until[0])
            kept = f"the last good checkpoint is {store.path(step)}"
            raise RunError(f"{members[0]['error']}; {kept if step else 'no checkpoint was due'}")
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
        if self.config.pictures and self._recording is not None:
            self._draw(*self._recording)
        return self.folder.read_result() or result  # as JSON has it, with lists for tuples

    def _rewind_logs(self, stack: contextlib.ExitStack) -> None:
        """Drops the rows beyond each group's newest whole checkpoint, and opens the loggers."""
        rows = self.folder.read_rows()
        reached: dict[int, int] = {}
        for group, store in zip(self.groups, self.stores, strict=True):
            step, snapshot = store.newest_whole(self.watcher.warn)
            if store.group == 0:  # the others are read again in their turn, to bound the memory
                self._first_checkpoint = snapshot
            reached |= {member.index: step for member in group.members}
        history = [row for row in rows if row["step"] <= reached.get(row["member"], 0)]
        self.folder.replace_rows(history)
        for logger in self.loggers:
            logger.start(self.folder.path, self.config.as_dict(), history)
            stack.callback(logger.close)

    def _results(self, group: Group, store: Checkpoints) -> list[dict[str, Any]]:
        self._restore(group, store)
        if group.finished:
            # A kill may have come between the checkpoint and these.
            self.saver.save_policies(group)
        last = None if group.finished else self._train(group, store)
        self.watcher.working("evaluating")
        try:
            entries = group.results(last)
            self._recording = self._recording or group.recording
            return entries
        finally:
            group.release()
            self.saver.wait()

    def _restore(self, group: Group, store: Checkpoints) -> None:
        loaded, self._first_checkpoint = self._first_checkpoint, None
        if step := cluster.from_leader(max(store.steps(), default=0)):
            group.restore(step, loaded or store.load(step))
            if not group.finished:
                self.watcher.note(f"resuming from step {step:,}")

    def _train(self, group: Group, store: Checkpoints) -> Snapshot | None:
        """Returns the final state, which is being saved, unless every member diverged."""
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
                break
            self.watcher.advanced(group, chunk.rows)
            self.saver.check()
            stop, due = self._agree(time.monotonic() - saved_at >= self.config.checkpoint_seconds)
            if group.finished:
                return self.saver.save(group, store)
            if due or stop:
                self.saver.save(group, store)
                saved_at = time.monotonic()
            self._stop_on(stop, group)
        return None

    def _agree(self, save_is_due: bool = False) -> tuple[int, bool]:
        """The signal that any process has received, or 0, and whether any wants to save."""
        stop, due = cluster.gather([max(self.stops, default=0), save_is_due]).max(axis=0)
        return int(stop), bool(due)

    def _stop_on(self, signal_number: int, group: Group) -> None:
        if signal_number:
            self.saver.wait()
            raise Interrupted(signal_number, self.folder.path, f"at step {group.step:,}")

    def _draw(self, member: Member, recording: Recording) -> None:
        from jaxrl.runs.reports.animation import save_recording

        self.watcher.working("drawing")
        try:
            # The game's drawing compiles while Matplotlib loads.
            with ThreadPoolExecutor(1) as pool:
                game = pool.submit(
                    save_recording, member.agent.env, recording, self.folder.path / "game.gif"
                )
                from jaxrl.runs.reports.plots import plot_runs

                plot_runs([self.folder.path], self.folder.path / "curve.png")
            game.result()
        except Exception as error:  # a user's `render` must not cost them the result
            self.watcher.warn(f"the run's pictures are incomplete: {error}")
