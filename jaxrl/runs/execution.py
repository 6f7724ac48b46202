"""Takes a run to its end, logging and saving between chunks."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jaxrl.runs import cluster
from jaxrl.runs.config.schema import Config, Member
from jaxrl.runs.errors import Interrupted, RunError
from jaxrl.runs.groups import Chunk, Group
from jaxrl.runs.memory import format_bytes
from jaxrl.runs.programs import in_turn
from jaxrl.runs.recovery import Recovery, Standing
from jaxrl.runs.reports.animation import save_games, save_recording
from jaxrl.runs.reports.loggers import Logger, hand_over
from jaxrl.runs.reports.summary import summarize_seeds
from jaxrl.runs.signals import Stops
from jaxrl.runs.store.checkpoints import Checkpoints, import_orbax
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.group_results import GroupResult, write_group_result
from jaxrl.runs.store.log import is_evaluation
from jaxrl.runs.store.policies import load_policy, mark_policy
from jaxrl.runs.store.saving import Saver
from jaxrl.runs.store.snapshots import Snapshot
from jaxrl.runs.tracking.tracker import Tracker
from jaxrl.runs.watcher import Watcher
from jaxrl.simulation.evaluation import Recording

Result = dict[str, Any]


def with_summary(result: Result) -> Result:
    """Worked out from its members, since the stored intervals may be a bootstrap's."""
    return result | {"summary": summarize_seeds(result["members"])}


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
        stops: Stops,
    ) -> None:
        self.folder, self.config, self.groups = folder, config, groups
        self.writes = cluster.is_leader()
        self.loggers, self.watcher, self.stops = loggers if self.writes else (), watcher, stops
        self.stores = [Checkpoints(folder.checkpoints, index) for index in range(len(groups))]
        self.saver = Saver(folder, config)
        stops.is_saving = self.saver.is_busy
        self._recording: tuple[Member, Recording] | None = None
        self._memory_bytes = 0

    def finish(self, resumed_on: dict[str, Any] | None = None, start_over: bool = False) -> Result:
        """`resumed_on` is the set-up to record for a resume, once it is sure to go on."""
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(self.saver)
                standings, result = [Standing() for _ in self.groups], None
                if self.writes and resumed_on is not None:
                    recovery = Recovery(self.folder, self.groups, self.stores, start_over)
                    if "edited" in resumed_on:  # here it is known where each group goes on from
                        steps = [standing.step for standing in recovery.standings]
                        resumed_on["edited"] |= {"step": max(steps), "group_steps": steps}
                    self.folder.record_resume(resumed_on)
                    recovery.mend(self.watcher.warn)
                    standings, result = recovery.standings, recovery.result
                history = [row for x in standings for row in x.rows if not is_evaluation(row)]
                for logger in self.loggers:
                    logger.start(self.folder.path, self.config.as_dict(), history)
                    stack.callback(logger.close)
                return (
                    self._finish(standings) if result is None else self._rebuild(standings, result)
                )
        except KeyboardInterrupt as interrupt:
            raise Interrupted(signal.SIGINT, self.folder.path, "without saving") from interrupt

    def _finish(self, standings: Sequence[Standing]) -> Result:
        results = [self._finish_group(index, standings[index]) for index, _ in in_turn(self.groups)]
        members = sorted(
            (x for result in results for x in result.members), key=lambda x: x["member"]
        )
        if not any(member["state_digest"] for member in members):
            step = self.stores[0].newest_up_to(self.groups[0].finite_until[0])
            kept = f"the last good checkpoint is {self.stores[0].path(step)}"
            kept = kept if step else "no checkpoint was due"
            if self.writes and (earlier := self.folder.read_result()):
                kept = f"the run keeps its result of {earlier['env_steps']:,} steps"
            for tracker in (x for x in self.loggers if isinstance(x, Tracker)):
                tracker.has_failed = True
            raise RunError(f"{members[0]['error']}; {kept}")
        result = {
            "total_steps": self.groups[0].timetable.legs[-1].total,
            "env_steps": max(x.step for x in results),
            "compile_seconds": round(sum(x.compile_seconds for x in results), 3),
            "train_seconds": round(sum(x.train_seconds for x in results), 3),
            "members": members,
            "summary": summarize_seeds(members),
        }
        if not self.writes:
            return result
        if len(self.groups) > 1 and len(self.groups[0].timetable.legs) > 1:
            self._put_the_logs_in_order()
        self.folder.write_result(result)
        if self.config.pictures:
            self._draw(next(member["member"] for member in members if member["state_digest"]))
        if self.stops.signal_number and not self.watcher.owns_process:  # or its caller would go on
            raise Interrupted(self.stops.signal_number, self.folder.path, "at the very end")
        return self.folder.read_result() or result  # as JSON has it, with lists for tuples

    def _put_the_logs_in_order(self) -> None:
        """By group, as a resume leaves them. Making a run longer interleaves its groups."""
        owners = {member.index: n for n, x in enumerate(self.groups) for member in x.members}
        for file in (self.folder.log.metrics, self.folder.log.evaluations):
            if (found := file.read()).rows and not found.bad_lines:
                file.replace(sorted(found.rows, key=lambda row: owners[row["member"]]))

    def _rebuild(self, standings: Sequence[Standing], result: Result) -> Result:
        """Writes a finished run's policies again. Its result stays as it is."""
        for index, group in in_turn(self.groups):
            if standings[index].result is None:
                self._restore(index, standings[index])
                self.saver.save_policies(group)
                group.release()
        self._mark_failures(result["members"])
        return with_summary(result)

    def _finish_group(self, index: int, standing: Standing) -> GroupResult:
        group = self.groups[index]
        if standing.result is not None:
            group.step = standing.result.step
            return standing.result
        self._stop_if_asked(group)
        self._restore(index, standing)
        try:
            if group.finished:  # a kill may have come between the checkpoint and these
                self.saver.save_policies(group)
            last = None if group.finished else self._train(group, self.stores[index], standing)
            self.watcher.working("evaluating")
            entries = group.results(last, lambda: self._stop_if_asked(group))
            self._recording = self._recording or group.recording
        finally:
            group.release()
            self.saver.wait()
        self._mark_failures(entries)
        result = GroupResult(group.last_step, group.compile_seconds, group.train_seconds, entries)
        if self.writes and index < len(self.groups) - 1:
            write_group_result(self.folder, index, result, standing.rows)
        standing.rows = []
        return result

    def _restore(self, index: int, standing: Standing) -> None:
        group, step = self.groups[index], cluster.from_leader(standing.step)
        if group.step != step:
            group.restore(step, self.stores[index].load(step), standing.rows)
        if step and not group.finished:
            self.watcher.note(f"resuming from step {step:,}")

    def _train(self, group: Group, store: Checkpoints, standing: Standing) -> Snapshot | None:
        """Returns the final state, which is being saved, unless every member diverged."""
        self.watcher.working("compiling")
        group.prepare()
        if group.memory_bytes > 1.1 * self._memory_bytes:
            self._memory_bytes = group.memory_bytes
            self.watcher.note(f"memory: up to about {format_bytes(group.memory_bytes)}")
            if doubt := group.allowance.doubt(group.memory_bytes):
                self.watcher.warn(doubt)
        threading.Thread(target=import_orbax).start()  # behind training, not before the first save
        self._stop_if_asked(group)

        saved_at = time.monotonic()
        for chunk in group.chunks():
            self.stops.longest_chunk = max(self.stops.longest_chunk, chunk.seconds)
            if self.writes:
                self.folder.log.append(chunk.rows)
                standing.rows += chunk.rows if group is not self.groups[-1] else []
            self._report(group, store, chunk)
            if group.has_failed:
                self.saver.wait()
                self.saver.save_policies(group)  # the best ones
                break
            self.saver.check()
            stop, due = self._agree(time.monotonic() - saved_at >= self.config.checkpoint_seconds)
            if group.finished:
                return self.saver.save(group, store)
            if due or stop:
                self.saver.save(group, store)
                saved_at = time.monotonic()
            self._stop_on(stop, group)
        return None

    def _report(self, group: Group, store: Checkpoints, chunk: Chunk) -> None:
        is_alive = not group.has_failed
        if chunk.diverged:
            self.saver.wait()
            errors = {member.index: group.describe_failure(member) for member in chunk.diverged}
            self._mark_failures([{"member": index, "error": x} for index, x in errors.items()])
            for error in errors.values() if len(self.groups) > 1 or len(group.members) > 1 else ():
                self.watcher.warn(error)
        try:
            for logger, row in itertools.product(self.loggers, chunk.rows):
                hand_over(logger, row)
            if is_alive:
                self.watcher.advanced(group, chunk.rows)
        except Exception:  # a logger that fails, as on a closed pipe, must cost no work
            if is_alive and not cluster.is_shared():
                self.saver.save(group, store)
            raise

    def _mark_failures(self, entries: Sequence[dict[str, Any]]) -> None:
        for entry in entries:
            if self.writes and "error" in entry:
                mark_policy(self.folder.policies, entry["member"], entry["error"])

    def _agree(self, save_is_due: bool = False) -> tuple[int, bool]:
        """The signal that any process has received, or 0, and whether any wants to save."""
        stop, due = cluster.gather([self.stops.signal_number, save_is_due]).max(axis=0)
        return int(stop), bool(due)

    def _stop_if_asked(self, group: Group) -> None:
        """For moments at which nothing is unsaved."""
        self._stop_on(self._agree()[0], group)

    def _stop_on(self, signal_number: int, group: Group) -> None:
        if signal_number:
            self.saver.wait()
            raise Interrupted(signal_number, self.folder.path, f"at step {group.step:,}")

    def _draw(self, member: int) -> None:
        path = self.folder.path

        def game() -> None:
            if self._recording is None:  # an earlier launch did the evaluation
                save_games(load_policy(path, member), path / "game.gif")
            else:
                save_recording(self._recording[0].agent.env, self._recording[1], path / "game.gif")

        def curve() -> None:
            from jaxrl.runs.reports.plots import plot_runs

            plot_runs([path], path / "curve.png")

        self.watcher.working("drawing")
        with ThreadPoolExecutor(1) as pool:  # the game's drawing compiles while Matplotlib loads
            pictures: dict[str, Callable[[], None]] = {"curve.png": curve}
            for name, draw in (pictures | {"game.gif": pool.submit(game).result}).items():
                try:
                    draw()
                except Exception as error:  # such as from a user's `render`
                    self.watcher.warn(f"the run's pictures lack {name}: {error}")
