"""Takes a run to its end: advance, tell the listeners, save, and publish."""

import contextlib
import dataclasses
import importlib
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from jaxrl._checks.failures import EnvError
from jaxrl.runs import cluster
from jaxrl.runs.config.plan import Group, Plan
from jaxrl.runs.errors import Interrupted, RunError
from jaxrl.runs.listeners import Watcher
from jaxrl.runs.memory import format_bytes
from jaxrl.runs.reports.animation import save_games, save_recording
from jaxrl.runs.reports.loggers import Logger
from jaxrl.runs.signals import Stops, stop_requests
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import LogCopy, Row, is_evaluation
from jaxrl.runs.store.policies import load_policy
from jaxrl.runs.store.publishing import Position, publish
from jaxrl.runs.store.results import GroupResult, Result, combined
from jaxrl.runs.store.saving import Saver
from jaxrl.runs.tracking.tracker import Tracker
from jaxrl.runs.trainers import Trainers
from jaxrl.simulation.evaluation import Recording
from jaxrl.training import processes
from jaxrl.training.members import Member, describe_inexact
from jaxrl.training.trainer import Chunk, Snapshot, Trainer


@dataclasses.dataclass(frozen=True)
class Start:
    """Where a run goes on from."""

    positions: Sequence[Position] = ()  # for each group; none for step 0
    history: Sequence[Row] = ()
    had_finished: bool = False


class Loop:
    """With several processes, all take every step that touches the state, and the leader writes."""

    def __init__(
        self,
        folder: RunFolder,
        plan: Plan,
        trainers: Trainers,
        loggers: Sequence[Logger],
        watcher: Watcher,
    ) -> None:
        self._folder, self._plan, self._trainers, self._watcher = folder, plan, trainers, watcher
        self._writes = cluster.is_leader()
        self._loggers = loggers if self._writes else ()
        self._saver, self._stops = Saver(folder, plan), Stops()
        self._recording: tuple[Member, Recording] | None = None
        self._helper = ThreadPoolExecutor(1)
        self._memory_bytes = 0

    def run(self, recover: Callable[[], Start] = Start) -> Result:
        """Only the leader calls `recover`, which makes the folder of a stopped run fit to go on."""
        folder, plan, watcher = self._folder, self._plan, self._watcher
        try:
            with contextlib.ExitStack() as stack:
                requests = stop_requests(watcher.stopping, owns_process=watcher.owns_process)
                self._stops = stack.enter_context(requests)
                self._stops.is_saving = stack.enter_context(self._saver).is_busy
                stack.enter_context(self._helper)
                stack.callback(self._trainers.close)
                watcher.began(folder.path, plan)
                start = recover() if self._writes else Start()
                metrics = [row for row in start.history if not is_evaluation(row)]
                for logger in self._loggers:
                    logger.start(folder.path, dict(plan.config), metrics)
                    stack.callback(logger.close)
                before = start.positions or [Position()] * len(plan.groups)
                positions = list(map(self._finish_group, plan.groups, before))
                return self._conclude(positions, draws=plan.pictures and not start.had_finished)
        except KeyboardInterrupt as interrupt:
            raise Interrupted(signal.SIGINT, folder.path, "without saving") from interrupt
        except EnvError as error:
            raise RunError(f"{error}; {self._what_is_kept()}") from error

    def _finish_group(self, group: Group, position: Position) -> Position:
        if position.result is not None:
            return position
        self._stop_if_asked(position.step)
        trainer, log = self._restore(group, processes.from_leader(position.step))
        try:
            last = trainer.snapshot() if trainer.has_finished else self._train(group, trainer, log)
            trainer.population.close()
            self._watcher.working("evaluating")
            results = trainer.results(last, lambda: self._stop_if_asked(last.step))
            members = [result.as_json() for result in results]
        finally:
            self._saver.wait()
        seconds = trainer.compile_seconds, trainer.train_seconds
        result = GroupResult(self._plan.total_steps, trainer.last_step, *seconds, members)
        self._saver.save_result(group, last, result)
        self._recording = self._recording or trainer.recording
        return Position(last.step, result)

    def _restore(self, group: Group, step: int) -> tuple[Trainer, LogCopy]:
        trainer = self._trainers.of(group)
        if not step:
            return trainer, LogCopy()
        lacks_state = trainer.step != step  # or else the recovery has restored it
        checkpoint = self._folder.checkpoints_of(group.index).read(step, with_state=lacks_state)
        if lacks_state:
            self._trainers.restore(group, checkpoint.snapshot)
        return trainer, LogCopy(checkpoint.log)

    def _train(self, group: Group, trainer: Trainer, log: LogCopy) -> Snapshot:
        """Returns the final state, which is being saved."""
        if trainer.step:
            self._watcher.note(f"resuming from step {trainer.step:,}")
        self._watcher.working("compiling")
        self._note_memory(self._trainers.prepare(trainer))
        self._stop_if_asked(trainer.step)
        if trainer.population.must_rebuild:
            self._rebuild(trainer)

        saved_at = time.monotonic()
        for chunk in trainer.chunks():
            self._stops.longest_chunk = max(self._stops.longest_chunk, chunk.seconds)
            log.add(chunk.rows)
            if self._writes:
                self._folder.log.append(chunk.rows)
            # A run with no member left saves no more, so that it resumes from its last good state.
            is_lost = trainer.num_diverged == len(self._plan.members)
            try:
                self._tell(trainer, chunk)
            except Exception:  # a logger that fails, as on a closed pipe, must cost no work
                if not is_lost and not processes.is_shared():
                    self._saver.save(group, trainer, log)
                raise
            if is_lost:
                return trainer.snapshot()
            self._saver.check()
            is_due = time.monotonic() - saved_at >= self._plan.checkpoint_seconds
            stop, is_due = processes.gather([self._stops.signal_number, is_due]).max(axis=0)
            if trainer.has_finished:
                break
            if is_due or stop:
                self._saver.save(group, trainer, log)
                saved_at = time.monotonic()
            self._stop_on(int(stop), trainer.step)
        if self._plan.pictures and self._writes:  # saving and scoring leave a core to Matplotlib
            self._helper.submit(importlib.import_module, "jaxrl.runs.reports.plots")
        return self._saver.save(group, trainer, log)

    def _rebuild(self, trainer: Trainer) -> None:
        self._watcher.working("rebuilding the environments")
        if resumes := trainer.rebuild():
            self._folder.record_inexact(resumes)
        for resume in resumes:
            self._watcher.warn(describe_inexact(resume))

    def _tell(self, trainer: Trainer, chunk: Chunk) -> None:
        if len(self._plan.members) > 1:  # a lone member's error is the run's
            for error in chunk.errors:
                self._watcher.warn(error)
        for logger in self._loggers:
            for row in chunk.rows:
                (logger.log_evaluation if is_evaluation(row) else logger.log)(dict(row))
        if trainer.num_diverged < len(trainer.members):
            self._watcher.advanced(trainer, chunk.rows)

    def _conclude(self, positions: Sequence[Position], *, draws: bool) -> Result:
        result = combined([position.result for position in positions if position.result])
        survivors = [entry["member"] for entry in result["members"] if entry["state_digest"]]
        if not survivors:
            for logger in self._loggers:
                if isinstance(logger, Tracker):
                    logger.has_failed = True
            raise RunError(f"{result['members'][0]['error']}; {self._what_is_kept()}")
        if not self._writes:
            return result
        publish(self._folder, self._plan, positions, self._watcher.warn)
        if draws:
            self._draw(survivors[0])
        # A caller in Python would otherwise go on as if no signal had come.
        if self._stops.signal_number and not self._watcher.owns_process:
            raise Interrupted(self._stops.signal_number, self._folder.path, "at the very end")
        return self._folder.read_result() or result  # as JSON has it, with lists for tuples

    def _what_is_kept(self) -> str:
        """By a run whose members have all diverged, or whose environment has failed."""
        if not self._writes:
            return "process 0 says what is kept"
        if earlier := self._folder.read_result():
            return f"the run keeps its result of {earlier['env_steps']:,} steps"
        groups = (self._folder.checkpoints_of(group.index) for group in reversed(self._plan.groups))
        for checkpoints in (x for x in groups if x.steps()):
            steps = checkpoints.steps()
            finite_until = checkpoints.read(steps[-1]).snapshot.statuses[0].finite_until
            if step := checkpoints.newest_up_to(finite_until):
                return f"the last good checkpoint is {checkpoints.path(step)}"
        return "no checkpoint was due"

    def _note_memory(self, needed: int) -> None:
        if needed > 1.1 * self._memory_bytes:
            self._memory_bytes = needed
            self._watcher.note(f"memory: up to about {format_bytes(needed)}")
            if doubt := self._trainers.allowance.doubt(needed):
                self._watcher.warn(doubt)

    def _stop_if_asked(self, step: int) -> None:
        """If any process has received a signal. For moments at which nothing is unsaved."""
        self._stop_on(int(processes.gather([self._stops.signal_number]).max()), step)

    def _stop_on(self, signal_number: int, step: int) -> None:
        if signal_number:
            self._saver.wait()
            raise Interrupted(signal_number, self._folder.path, f"at step {step:,}")

    def _draw(self, member: int) -> None:
        path = self._folder.path

        def game() -> None:
            if self._recording is None:  # as when an earlier process did the evaluation
                save_games(load_policy(path, member), path / "game.gif")
            else:
                save_recording(self._recording[0].agent.env, self._recording[1], path / "game.gif")

        def curve() -> None:
            from jaxrl.runs.reports.plots import plot_runs

            plot_runs([path], path / "curve.png")

        self._watcher.working("drawing")
        # Pygame and OpenGL, with which host environments draw, need the main thread.
        finish_game = game if self._recording is None else self._helper.submit(game).result
        pictures: dict[str, Callable[[], None]] = {"curve.png": curve, "game.gif": finish_game}
        for name, draw in pictures.items():
            try:
                draw()
            except Exception as error:  # such as from a user's `render`
                self._watcher.warn(f"the run's pictures lack {name}: {error}")
