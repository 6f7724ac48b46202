"""Trains one group of members in chunks, and reports between them."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl._checks.fields import INT32_MAX
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.seeds import Seeds
from jaxrl.runs import backend, cluster
from jaxrl.runs.config.schema import Config, Member
from jaxrl.runs.errors import RunError, as_input_error
from jaxrl.runs.memory import Allowance
from jaxrl.runs.programs import make_curve_evaluator, make_population
from jaxrl.runs.reports import animation
from jaxrl.runs.reports.scoring import Evaluator, name_failure, width_for
from jaxrl.runs.selection import Selection
from jaxrl.runs.store.arrays import as_json, from_arrays, to_arrays
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.runs.store.log import LogCopy, Row, is_evaluation
from jaxrl.runs.store.migrations import migrate
from jaxrl.runs.store.snapshots import LOG, Snapshot
from jaxrl.runs.timetable import Leg, Timetable
from jaxrl.simulation.checker.calls import abstract_key
from jaxrl.simulation.evaluation import Recording
from jaxrl.training.population import Population, check_devices
from jaxrl.training.sharding import UNEQUAL_COPIES, unequal_copies

TIMING_KEYS = ("seconds", "steps_per_second")
"""The entries of a row that differ from one run of a config to the next."""

_TIMERS = ("train_seconds", "compile_seconds")
_CHUNK_SECONDS = 0.25


@dataclasses.dataclass(frozen=True)
class Chunk:
    rows: list[Row]  # of metrics and then of evaluations, as far as the chunk ended on any
    diverged: list[Member]
    seconds: float


class Group:
    """Members of one shape, and how far they have come. Making one allocates nothing.

    A member that has diverged, or has reached `stop_at_return`, rides along until the others end.
    Nothing that it does from then on is reported.

    Args:
        legs: Those of a `Timetable`.
        initial: Gives the policies of `init_from`. It is called only to start from step 0.
    """

    def __init__(
        self,
        config: Config,
        members: Sequence[Member],
        devices: Sequence[Any],
        allowance: Allowance,
        legs: Sequence[Leg],
        initial: Callable[[], InitialPolicies | None],
    ) -> None:
        self.config, self.members = config, members
        self._devices, self.allowance = devices, allowance
        self._options = backend.compiler_options(config.deterministic)
        self._stride, self._initial = members[0].agent.steps_per_iteration, initial
        assert config.log_every is not None
        self.timetable = Timetable(self._stride, legs, config.log_every, config.eval_every)
        self.total_steps = self.timetable.ends[-1]
        self.selection = Selection(len(members), config.stop_at_return)
        self.step = 0
        self.train_seconds = self.compile_seconds = 0.0
        self.failures: dict[int, int] = {}  # member index: the step at which it diverged
        self.finite_until = np.zeros(len(members), np.int64)  # where each was last finite
        self.recording: tuple[Member, Recording] | None = None  # of the first member scored
        self.memory_bytes = 0  # the estimate, once it is prepared
        self._log = LogCopy()
        self._progress: Any = None
        self._overdue = False, False  # whether a row, and an evaluation, are owed for this step

    def check(self, is_first: bool) -> None:
        """Raises `InputError` for what tracing shows. Only the first group's step is traced now."""
        agent, count = self.members[0].agent, len(self.members)
        if is_first:
            self.allowance.require(self._population.shapes.state, count)
            return
        with as_input_error():
            check_devices([member.agent for member in self.members], len(self._devices))
            state = jax.eval_shape(lambda key: agent.init(Seeds.of(key), 1), abstract_key())
        shared = 1 if self.allowance.platform == "cpu" else len(self._devices)
        self.allowance.require(state, count, count / shared)

    @functools.cached_property
    def _population(self) -> Population:
        return make_population(self.config, self.members, self._devices)

    @property
    def finished(self) -> bool:
        has_ended = self.step >= self.total_steps and not any(self._overdue)
        return has_ended or not self._training()

    @property
    def last_step(self) -> int:
        """At which a member trained. `step` may be further on, as far as a chunk happened to go."""
        stops = (int(self.selection.steps[x]) for x in self.selection.final_digests)
        return self.step if self._training() else max([*stops, *self.failures.values()])

    @property
    def has_failed(self) -> bool:
        return len(self.failures) == len(self.members)

    def _training(self) -> list[int]:
        """The positions of the members that have neither diverged nor stopped."""
        return [
            position
            for position, member in enumerate(self.members)
            if member.index not in self.failures and position not in self.selection.final_digests
        ]

    def snapshot(self) -> Snapshot:
        """A copy on the host, which later chunks leave alone."""
        is_spread = len(self._devices) > 1 and len(self.members) == 1
        for path in unequal_copies(self._progress.state)[:1] if is_spread else ():
            raise RunError(f"state.{path}: {UNEQUAL_COPIES}")
        timings = {name: np.array(getattr(self, name)) for name in _TIMERS}
        extras = timings | {"finite_until": self.finite_until, LOG: self._log.as_array()}
        return Snapshot.of(to_arrays(self._progress) | extras | self.selection.as_arrays())

    def restore(self, step: int, snapshot: Snapshot, rows: Sequence[Row] = ()) -> None:
        """`rows` are the group's log up to `step`."""
        shapes = self._population.shapes
        with as_input_error("the checkpoint does not fit this config and code: "):
            arrays = migrate(snapshot.content, snapshot.version, shapes)
            self.train_seconds, self.compile_seconds = (float(arrays.pop(x)) for x in _TIMERS)
            self.finite_until = np.array(arrays.pop("finite_until"))
            self.selection.restore(arrays, self._policy_shapes.weights)
            self._progress = from_arrays(shapes, arrays, lenient=("tally.",))
        self.step, self._log = step, LogCopy(rows)
        if self.timetable.was_ended_at(step):
            logged = {is_evaluation(row) for row in rows if row["step"] == step}
            self._overdue = False not in logged, bool(self.config.eval_every) and True not in logged
        self._note_failures()

    def prepare(self) -> None:
        """Compiles, counts the memory, and starts unless a state was restored."""
        began, env = time.perf_counter(), self.members[0].agent.env
        state, count = self._population.shapes.state, len(self.members)
        self.allowance.require(state, count, training=self._population.least_working_bytes())
        self.memory_bytes = self.allowance.require(
            state,
            count,
            training=self._population.compile(lambda: (self._evaluator, self._curve_evaluator)),
            evaluation=max(x.working_bytes for x in (self._evaluator, self._curve_evaluator)),
            pictures=animation.drawing_bytes(env) if self.config.pictures else 0,
        )
        if self._progress is None:
            initial = self._initial()
            weights = initial.weights(self.members) if initial else ()
            self._progress = jax.block_until_ready(self._population.start(weights))
        self.compile_seconds += time.perf_counter() - began

    def release(self) -> None:
        """Frees the state and the programs, to make room for the next group."""
        self._progress, self.recording, self._log = None, None, LogCopy()
        self.selection = Selection(len(self.members), self.config.stop_at_return)
        for name in ("_population", "_evaluator", "_curve_evaluator"):
            vars(self).pop(name, None)

    def chunks(self) -> Iterator[Chunk]:
        """Trains to the end. No chunk crosses a row or an evaluation, so none depends on chunks."""
        fixed, timetable = self.config.chunk_steps, self.timetable
        most = 1 if fixed == "auto" else timetable.round_up(fixed) // self._stride
        scheduled = timetable.legs[0].total if len(timetable.legs) == 1 else None
        if any(self._overdue) and not self.finished:
            (logs, evaluates), self._overdue = self._overdue, (False, False)
            yield self._chunk(0, logs=logs, evaluates=evaluates)
        while not self.finished:
            leg = timetable.leg_after(self.step)
            if leg.total != scheduled:
                self._progress = self._population.reschedule(self._progress, scheduled := leg.total)
            row_due, score_due = timetable.next_row(self.step), timetable.next_evaluation(self.step)
            ahead = min(row_due, score_due or row_due, timetable.round_up(leg.until)) - self.step
            iterations = min(most, ahead // self._stride, INT32_MAX)
            end, seconds = self.step + iterations * self._stride, self.train_seconds
            chunk = self._chunk(iterations, logs=end == row_due, evaluates=end == score_due)
            if fixed == "auto":
                fitting = int(iterations * _CHUNK_SECONDS / (self.train_seconds - seconds))
                most = cluster.from_leader(max(1, min(4 * most, fitting)))
            yield chunk

    def _chunk(self, iterations: int, *, logs: bool, evaluates: bool) -> Chunk:
        began = time.perf_counter()
        self.step += iterations * self._stride
        self._progress, metrics = self._population.advance(self._progress, iterations, logs)
        diverged = self._note_failures()  # waits for the device
        self.train_seconds += time.perf_counter() - began

        training = self._training()
        evaluations, stopping = self._evaluate(training) if evaluates else ([], [])
        # A member that stops gets a last row, unless it has one from before this empty chunk.
        logging = training if logs else stopping if iterations else []
        rows = (self._rows(cluster.fetch(metrics), logging) if logging else []) + evaluations
        self._log.add(rows)
        return Chunk(rows, diverged, time.perf_counter() - began)

    def _evaluate(self, positions: Sequence[int]) -> tuple[list[Row], list[int]]:
        """A row for each of those members, and which of them stop here."""
        everyone = self.policies()
        policies = {position: everyone[position] for position in positions}
        seeds = [self.members[position].env_seed for position in positions]
        found = self._curve_evaluator.at_step(
            self.step, list(policies.values()), seeds, self.config.curve_episodes
        )
        scores = dict(zip(positions, found, strict=True))
        weights = {position: policy.weights for position, policy in policies.items()}
        if stopping := self.selection.consider(self.step, scores, weights):
            digests = self.snapshot().state_digests
            self.selection.final_digests |= {position: digests[position] for position in stopping}
        return [self._place(position) | x for position, x in scores.items()], stopping

    def policies(self) -> list[AgentPolicy]:
        """The current policy of each member. The next chunk may consume their weights."""
        # Indexed on the host: on the device, each member's slice of each leaf would compile.
        weights = cluster.fetch(self.members[0].agent.weights(self._progress.state))
        stopped = {x: self.selection.weights[x] for x in self.selection.final_digests}
        return [
            AgentPolicy(x.agent, stopped.get(position, self._population.member(weights, position)))
            for position, x in enumerate(self.members)
        ]

    def results(
        self, snapshot: Snapshot | None = None, between_batches: Callable[[], None] = lambda: None
    ) -> list[dict[str, Any]]:
        """An entry of result.json for each member. `snapshot` is the current one, if at hand."""
        entries, policies, snapshot = [], self.policies(), snapshot or self.snapshot()
        digests = dict(enumerate(snapshot.state_digests)) | self.selection.final_digests
        for position, member in enumerate(self.members):
            if position:
                between_batches()
            entry = {"member": member.index, "seed": member.seed, "overrides": member.overrides}
            best_step = int(self.selection.steps[position])
            has_stopped = position in self.selection.final_digests
            if member.index in self.failures:
                entry |= {"eval_return_mean": None, "eval_episodes": 0, "state_digest": None}
                entry, scores = entry | {"error": self.describe_failure(member)}, None
            else:
                scores, recording = self._evaluator(
                    policies[position], member.env_seed, between_batches
                )
                self.recording = self.recording or (member, recording)
                entry = name_failure(entry | scores | {"state_digest": digests[position]})
            if best_step:  # scored as the last policy is, on episodes that did not choose it
                if scores is None or not (has_stopped or best_step == self.step):
                    best = AgentPolicy(member.agent, self.selection.weights[position])
                    scores = self._evaluator(best, member.env_seed, between_batches)[0]
                entry["best"] = {"step": best_step} | scores
            entries.append(entry | ({"stopped_at": best_step} if has_stopped else {}))
        return entries

    @property
    def _policy_shapes(self) -> AgentPolicy:
        agent = self.members[0].agent
        return AgentPolicy(agent, jax.eval_shape(agent.weights, self._population.member_shapes))

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        policy, config = self._policy_shapes, self.config
        frames = animation.recorded_frames(policy.env) if config.pictures else 0
        return Evaluator(policy, config.eval_episodes, config.eval_max_steps, self._options, frames)

    @functools.cached_property
    def _curve_evaluator(self) -> Evaluator:
        if not self.config.eval_every or width_for(len(self.members)) == 1:
            return self._evaluator
        return make_curve_evaluator(self.config, self._policy_shapes, len(self.members))

    def describe_failure(self, member: Member) -> str:
        return (
            f"member {member.index} (seed {member.seed}) diverged: "
            f"its loss is NaN or infinite at step {self.failures[member.index]}"
        )

    def _note_failures(self) -> list[Member]:
        """Returns the members that have diverged since the last call."""
        new = []
        diverged = np.array(cluster.fetch(self._progress.diverged), ndmin=1)
        diverged[list(self.selection.final_digests)] = False
        self.finite_until = np.where(diverged, self.finite_until, self.step)
        for position in np.flatnonzero(diverged).tolist():
            member = self.members[position]
            if member.index not in self.failures:
                finite = int(
                    self._population.member(
                        cluster.fetch(self._progress.finite_iterations), position
                    )
                )
                # The step of the first bad loss, even if a chunk ended on the update before it.
                self.failures[member.index] = min((finite + 1) * self._stride, self.total_steps)
                new.append(member)
        return new

    def _rows(self, metrics: dict[str, Any], positions: Sequence[int]) -> list[Row]:
        timings = round(self.train_seconds, 4), round(self.step / self.train_seconds, 1)
        return [
            self._place(position)
            | dict(zip(TIMING_KEYS, timings, strict=True))
            | {name: as_json(x) for name, x in self._population.member(metrics, position).items()}
            for position in positions
        ]

    def _place(self, position: int) -> Row:
        member = self.members[position]
        return {"step": self.step, "member": member.index, "seed": member.seed}
