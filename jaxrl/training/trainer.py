"""Advances the members of one shape in chunks, and evaluates them in between. It knows no files."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl._checks.fields import INT32_MAX
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.transition import Transition
from jaxrl.training import processes
from jaxrl.training.arrays import Arrays, as_json, digest, from_arrays, to_arrays
from jaxrl.training.host_scorer import HostScorer, make_scorer
from jaxrl.training.members import Member, MemberResult, Status
from jaxrl.training.population import Population
from jaxrl.training.recipe import Recipe
from jaxrl.training.scorer import Score, Scorer, recorded_frames, width_for
from jaxrl.training.sharding import unequal_copies

Row = dict[str, Any]

TIMING_KEYS = ("seconds", "steps_per_second")
"""The entries of a row that differ from one run of a config to the next."""

_CHUNK_SECONDS = 0.25
_STATE = "state."


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """All that a trainer needs to go on, on the host."""

    step: int
    arrays: Arrays  # of a `loop.Progress`, with a leading axis if there are several members
    statuses: list[Status]
    logged_at: int = 0  # the steps of the last rows of metrics and of the last evaluations
    evaluated_at: int = 0
    train_seconds: float = 0.0
    compile_seconds: float = 0.0


@dataclasses.dataclass(frozen=True)
class Chunk:
    rows: list[Row]  # in the order of their steps, and at each the metrics before the evaluations
    errors: list[str]  # one for each member that diverged in it
    seconds: float


class Trainer:
    """Call `compile`, `start` or else `restore` and `rebuild`, and then `chunks` and `results`.

    A member that has diverged, or has reached `stop_at_return`, rides along until the others end.
    Nothing that it does from then on is reported. How an iteration is advanced is the business of
    `population` alone.
    """

    def __init__(self, members: Sequence[Member], recipe: Recipe, population: Population) -> None:
        self.recipe, self.population = recipe, population
        self.timetable = recipe.timetable(members[0].agent)
        self.seat(members)

    def seat(self, members: Sequence[Member]) -> None:
        """Drops the state, to train other members with the same compiled programs."""
        self.members, self.statuses = members, [Status() for _ in members]
        self.population.seat([x.agent for x in members], [x.seeds for x in members])
        self.step = self._logged_at = self._evaluated_at = 0
        self.train_seconds = self.compile_seconds = 0.0
        self.recording: tuple[Member, Any] | None = None  # of the first member that is scored
        self._progress: Any = None

    def compile(self) -> dict[str, int]:
        """Returns the bytes of working memory that `training` and `evaluation` each need."""

        def scorers() -> list[Scorer | HostScorer]:
            return [self._curve_scorer, self._scorer] if self.recipe.eval_every else [self._scorer]

        training = self.population.compile(meanwhile=scorers)
        return {"training": training, "evaluation": max(x.working_bytes for x in scorers())}

    def start(self, weights: Sequence[Any] = (), recorded: Transition | None = None) -> None:
        """As `Population.start`."""
        self._progress = jax.block_until_ready(self.population.start(weights, recorded))

    def restore(self, snapshot: Snapshot) -> None:
        """Raises `ValueError` if the arrays are not those of these members."""
        self._progress = self.population.from_arrays(snapshot.arrays)
        self.step, self.statuses = snapshot.step, list(map(dataclasses.replace, snapshot.statuses))
        self._logged_at, self._evaluated_at = snapshot.logged_at, snapshot.evaluated_at
        self.train_seconds, self.compile_seconds = snapshot.train_seconds, snapshot.compile_seconds

    def rebuild(self) -> list[dict[str, Any]]:
        """Brings host environments to where a restored state has them, once it has compiled.

        Returns the `member`, the `step` and the `cause` for each whose could not be rebuilt.
        """
        if not self.population.must_rebuild:
            return []
        self._progress, causes = self.population.rebuild(self._progress)
        resumes = []
        for position in (x for x in self._training() if x in causes):
            resume, status = {"step": self.step, "cause": causes[position]}, self.statuses[position]
            status.inexact_resumes = [*status.inexact_resumes, resume]
            resumes.append({"member": self.members[position].index} | resume)
        return resumes

    def snapshot(self) -> Snapshot:
        """A copy, which later chunks leave alone."""
        for status, policy in zip(self.statuses, self.policies(), strict=True):
            if status.is_training:
                status.weights = _copied(policy.weights)
        statuses = list(map(dataclasses.replace, self.statuses))
        times = self._logged_at, self._evaluated_at, self.train_seconds, self.compile_seconds
        return Snapshot(self.step, self.population.to_arrays(self._progress), statuses, *times)

    def unequal_copies(self) -> list[str]:
        """The paths in the state that one member's devices should hold alike, and do not."""
        return unequal_copies(self._progress.state) if self.population.shares_envs else []

    @property
    def has_finished(self) -> bool:
        has_ended = self.step >= self.timetable.end and not any(self._owed())
        return has_ended or not self._training()

    @property
    def num_diverged(self) -> int:
        return sum(status.diverged_at is not None for status in self.statuses)

    @property
    def last_step(self) -> int:
        """At which a member trained. `step` may be further on, as far as a chunk happened to go."""
        if self._training():
            return self.step
        return max(status.diverged_at or status.best_step or 0 for status in self.statuses)

    def chunks(self, until: int | None = None) -> Iterator[Chunk]:
        """Trains to the end, or to `until`. No chunk crosses a row, so none depends on chunks."""
        timetable, fixed = self.timetable, self.recipe.chunk_steps
        stride, last = timetable.stride, timetable.round_up(until or timetable.end)
        most = timetable.round_up(fixed) // stride if fixed else 1
        scheduled = timetable.legs[0].total if len(timetable.legs) == 1 else None
        logs, evaluates = self._owed()
        if (logs or evaluates) and self._training():
            yield self._chunk(0, logs=logs, evaluates=evaluates)
        while self.step < last and self._training():
            leg = timetable.leg_after(self.step)
            if leg.total != scheduled:
                scheduled = leg.total
                self._progress = self.population.reschedule(self._progress, scheduled)
            row_due, score_due = timetable.next_row(self.step), timetable.next_evaluation(self.step)
            halt = min(row_due, score_due or last, timetable.round_up(leg.until), last)
            iterations = min(most, (halt - self.step) // stride, INT32_MAX)
            end, seconds = self.step + iterations * stride, self.train_seconds
            chunk = self._chunk(iterations, logs=end == row_due, evaluates=end == score_due)
            if not fixed:
                fitting = int(iterations * _CHUNK_SECONDS / (self.train_seconds - seconds))
                most = processes.from_leader(max(1, min(4 * most, fitting)))
            yield chunk

    def policies(self) -> list[AgentPolicy]:
        """The current policy of each member. The next chunk may consume their weights."""
        # Indexed on the host: on the device, each member's slice of each leaf would compile.
        weights = processes.fetch(self.members[0].agent.weights(self._progress.state))
        return [
            AgentPolicy(member.agent, self.population.member(weights, position))
            for position, member in enumerate(self.members)
        ]

    def evaluate(self, step: int) -> dict[int, Score]:
        """By position, the members that still train, on episodes that only `step` has."""
        positions, policies = self._training(), self.policies()
        chosen = [policies[x] for x in positions], [self.members[x].env_seed for x in positions]
        scores = self._curve_scorer.at_step(step, *chosen, self.recipe.curve_episodes)
        return dict(zip(positions, scores, strict=True))

    def results(
        self, snapshot: Snapshot, between_batches: Callable[[], None] = lambda: None
    ) -> Iterator[MemberResult]:
        """Scores the last and the best policy of each member, as of the final `snapshot`."""

        def play(member: Member, weights: Arrays | None) -> tuple[Score, Any]:
            policy = AgentPolicy(member.agent, from_arrays(self._policy.weights, weights or {}))
            return self._scorer.final(policy, member.env_seed, between_batches)

        for position, status in enumerate(snapshot.statuses):
            if position:
                between_batches()
            member, score, state, error, best = self.members[position], None, None, None, None
            stopped_at = status.best_step if status.final_digest else None
            if status.diverged_at is None:
                score, recording = play(member, status.weights)
                self.recording = self.recording or (recording and (member, recording))
                state = status.final_digest or self._digest(snapshot.arrays, position)
            else:
                error = member.describe_divergence(status.diverged_at)
            if status.best_step:  # scored as the last policy is, on episodes that did not choose it
                known = score if status.best_step in (self.step, stopped_at) else None
                best = status.best_step, known or play(member, status.best_weights)[0]
            origin = member.index, member.seed, member.overrides
            yield MemberResult(
                *origin, score, state, error, best, stopped_at, status.inexact_resumes
            )

    def _training(self) -> list[int]:
        return [position for position, status in enumerate(self.statuses) if status.is_training]

    def _owed(self) -> tuple[bool, bool]:
        """Whether a run that was told to end where it stood lacks its last row, and evaluation."""
        if not self.timetable.was_ended_at(self.step):
            return False, False
        evaluates = bool(self.recipe.eval_every) and self._evaluated_at < self.step
        return self._logged_at < self.step, evaluates

    def _chunk(self, iterations: int, *, logs: bool, evaluates: bool) -> Chunk:
        # The untrained policy starts the curve. It is never the best, and stops no member.
        is_first = not self.step and self.recipe.eval_every and self.recipe.evaluates_start
        first = self._evaluation_rows(self.evaluate(0)) if is_first else []
        began = time.perf_counter()
        self.step += iterations * self.timetable.stride
        self._progress, metrics = self.population.advance(self._progress, iterations, logs)
        errors = self._note_divergence()  # waits for the device
        self.train_seconds += time.perf_counter() - began

        logging, evaluations = self._training(), []
        if evaluates:
            self._evaluated_at, scores = self.step, self.evaluate(self.step)
            self._keep_the_best(scores)
            evaluations = self._evaluation_rows(scores)
        if logs:
            self._logged_at = self.step
        else:  # a member that stops gets a last row, unless it has one from before this empty chunk
            logging = [x for x in logging if iterations and not self.statuses[x].is_training]
        rows = self._rows(processes.fetch(metrics), logging) if logging else []
        return Chunk(first + rows + evaluations, errors, time.perf_counter() - began)

    def _note_divergence(self) -> list[str]:
        """Describes the members that have diverged since the last call."""
        diverged, errors = np.ravel(processes.fetch(self._progress.diverged)), []
        for position, status in enumerate(self.statuses):
            if status.final_digest or not diverged[position]:
                status.finite_until = self.step
            elif status.diverged_at is None:
                counts = processes.fetch(self._progress.finite_iterations)
                finite = int(self.population.member(counts, position))
                status.diverged_at = self.timetable.step_of_divergence(finite)
                errors.append(self.members[position].describe_divergence(status.diverged_at))
        return errors

    def _keep_the_best(self, scores: dict[int, Score]) -> None:
        """Also stops the members that have reached `stop_at_return`."""
        returns = np.array([x.sound_return for x in scores.values()], np.float64)  # None is NaN
        # Every process follows the leader, whose scores another's could miss by a rounding.
        returns = processes.gather(returns.view(np.int64).tolist())[0].view(np.float64)
        policies, aim, arrays = self.policies(), self.recipe.stop_at_return, None
        for position, value in zip(scores, returns.tolist(), strict=True):
            status = self.statuses[position]
            # Of equals, the one that has trained longer is the better.
            if value >= (-np.inf if status.best_return is None else status.best_return):
                status.best_step, status.best_return = self.step, value
                status.best_weights = _copied(policies[position].weights)
                if aim is not None and value >= aim:
                    arrays = arrays or to_arrays(self._progress)
                    status.weights = status.best_weights
                    status.final_digest = self._digest(arrays, position)

    def _digest(self, arrays: Arrays, position: int) -> str:
        state = {k.removeprefix(_STATE): x for k, x in arrays.items() if k.startswith(_STATE)}
        return digest(self.population.member(state, position))

    def _rows(self, metrics: dict[str, Any], positions: Sequence[int]) -> list[Row]:
        timings = round(self.train_seconds, 4), round(self.step / self.train_seconds, 1)
        return [
            self._place(position)
            | dict(zip(TIMING_KEYS, timings, strict=True))
            | {name: as_json(x) for name, x in self.population.member(metrics, position).items()}
            for position in positions
        ]

    def _evaluation_rows(self, scores: dict[int, Score]) -> list[Row]:
        return [self._place(position) | score.as_json() for position, score in scores.items()]

    def _place(self, position: int) -> Row:
        member = self.members[position]
        return {"step": self.step, "member": member.index, "seed": member.seed}

    @functools.cached_property
    def _policy(self) -> AgentPolicy:
        """The shapes of one."""
        agent = self.members[0].agent
        return AgentPolicy(agent, jax.eval_shape(agent.weights, self.population.member_shapes))

    @functools.cached_property
    def _scorer(self) -> Scorer | HostScorer:
        recipe = self.recipe
        if recipe.eval_episodes is None:
            return self._curve_scorer
        frames = recorded_frames(self._policy.env) if recipe.records_a_game else 0
        settings = recipe.eval_episodes, recipe.eval_max_steps, recipe.compiler_options
        return make_scorer(self._policy, *settings, frames=frames)

    @functools.cached_property
    def _curve_scorer(self) -> Scorer | HostScorer:
        recipe, width = self.recipe, width_for(len(self.members))
        if width == 1 and recipe.eval_episodes is not None:
            return self._scorer
        settings = recipe.curve_episodes, recipe.eval_max_steps, recipe.compiler_options
        return make_scorer(self._policy, *settings, width=width)


def _copied(weights: Any) -> Arrays:
    """A view would keep the weights of all members alive, and keep a chunk from reusing them."""
    return {name: np.array(array) for name, array in to_arrays(weights).items()}
