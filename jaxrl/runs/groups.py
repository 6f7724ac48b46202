"""Trains one group of members in chunks, and reports between them."""

import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.agents import AGENTS
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.fields import INT32_MAX
from jaxrl.runs import cluster, hardware
from jaxrl.runs.config.parts import NETWORKS
from jaxrl.runs.config.schema import Config, Member, by_shape
from jaxrl.runs.errors import InputError, RunError, as_input_error
from jaxrl.runs.reports.scoring import Scorer, compile_evaluation
from jaxrl.runs.store.arrays import as_json, from_arrays, to_arrays
from jaxrl.runs.store.folder import Row
from jaxrl.runs.store.migrations import migrate
from jaxrl.runs.store.snapshots import Snapshot
from jaxrl.simulation.checker.calls import problems_of
from jaxrl.simulation.evaluation import Recording
from jaxrl.training.checker import check_shapes
from jaxrl.training.population import Population
from jaxrl.training.sharding import UNEQUAL_COPIES, unequal_copies

TIMING_KEYS = ("seconds", "steps_per_second")
"""The entries of a row that differ from one run of a config to the next."""

_TIMERS = ("train_seconds", "compile_seconds")
_CHUNK_SECONDS = 0.25
_RECORDED_FRAMES = 501


@dataclasses.dataclass(frozen=True)
class Chunk:
    rows: list[Row]  # one for each finite member, if the chunk ended a log interval
    diverged: list[Member]


class Group:
    """Members of one shape, and how far they have come. Making one allocates nothing."""

    def __init__(self, config: Config, members: Sequence[Member], devices: Sequence[Any]) -> None:
        self.config, self.members, self._device = config, members, hardware.own_device(devices)
        self._options = hardware.compiler_options(config.deterministic)
        seeds = [(member.env_seed, member.agent_seed) for member in members]
        agents = [member.agent for member in members]
        if type(agents[0]) not in AGENTS.values() or type(agents[0].torso) not in NETWORKS.values():
            for problem in problems_of(check_shapes(agents[0]))[:1]:
                raise InputError(f"{type(agents[0]).__name__} breaks the contract: {problem}")
        self._is_spread = len(devices) > 1 and len(members) == 1
        with as_input_error():
            self._population = Population(agents, seeds, config.total_steps, self._options, devices)
        hardware.require_memory(self._device, self._population.shapes.state, len(members))
        self._stride = members[0].agent.steps_per_iteration
        self.total_steps = self._round_up(config.total_steps)
        self.step = 0
        self.train_seconds = self.compile_seconds = 0.0
        self.failures: dict[int, int] = {}  # member index: the step at which it diverged
        self.finite_until = np.zeros(len(members), np.int64)  # where each was last finite
        self.recording: tuple[Member, Recording] | None = None  # of the first member scored
        self._progress: Any = None

    @property
    def finished(self) -> bool:
        return self.step >= self.total_steps or len(self.failures) == len(self.members)

    def snapshot(self) -> Snapshot:
        """A copy on the host, which later chunks leave alone."""
        for path in unequal_copies(self._progress.state)[:1] if self._is_spread else ():
            raise RunError(f"state.{path}: {UNEQUAL_COPIES}")
        timings = {name: np.array(getattr(self, name)) for name in _TIMERS}
        extras = timings | {"finite_until": self.finite_until}
        return Snapshot.of(to_arrays(self._progress) | extras)

    def restore(self, step: int, snapshot: Snapshot) -> None:
        shapes = self._population.shapes
        with as_input_error("the checkpoint does not fit this config and code: "):
            arrays = migrate(snapshot.content, snapshot.version, shapes)
            self.train_seconds, self.compile_seconds = (float(arrays.pop(x)) for x in _TIMERS)
            self.finite_until = np.array(arrays.pop("finite_until"))
            self._progress = from_arrays(shapes, arrays, lenient=("tally.",))
        self.step = step
        self._note_failures()

    def prepare(self) -> None:
        """Compiles, and starts unless a state was restored."""
        began = time.perf_counter()
        working_bytes = self._population.compile(lambda: self._evaluation)
        if self._progress is None:
            state = self._population.shapes.state
            hardware.require_memory(self._device, state, len(self.members), working_bytes)
            self._progress = jax.block_until_ready(self._population.start())
        self.compile_seconds += time.perf_counter() - began

    def release(self) -> None:
        """Frees the state, to make room for the next group."""
        self._progress = self.recording = None

    def chunks(self) -> Iterator[Chunk]:
        """Trains to the end. No chunk crosses a log row, so rows do not depend on the chunks."""
        fixed, log_every = self.config.chunk_steps, self.config.log_every
        assert log_every is not None
        most = 1 if fixed == "auto" else self._round_up(fixed) // self._stride
        while not self.finished:
            next_row = min(
                self._round_up((self.step // log_every + 1) * log_every), self.total_steps
            )
            iterations = min(most, (next_row - self.step) // self._stride, INT32_MAX)
            self.step += iterations * self._stride
            closes_row = self.step == next_row

            began = time.perf_counter()
            self._progress, metrics = self._population.advance(
                self._progress, iterations, closes_row
            )
            diverged = self._note_failures()  # waits for the device
            seconds = time.perf_counter() - began
            self.train_seconds += seconds
            if fixed == "auto":
                fitting = int(iterations * _CHUNK_SECONDS / seconds)
                most = cluster.from_leader(max(1, min(4 * most, fitting)))
            yield Chunk(self._rows(cluster.fetch(metrics)) if closes_row else [], diverged)

    def policies(self) -> list[AgentPolicy]:
        """The current policy of each member. The next chunk may consume their weights."""
        # Indexed on the host: on the device, each member's slice of each leaf would compile.
        weights = cluster.fetch(self.members[0].agent.weights(self._progress.state))
        return [
            AgentPolicy(member.agent, self._population.member(weights, position))
            for position, member in enumerate(self.members)
        ]

    def results(self, snapshot: Snapshot | None = None) -> list[dict[str, Any]]:
        """An entry of result.json for each member. `snapshot` is the current one, if at hand."""
        entries, policies, snapshot = [], self.policies(), snapshot or self.snapshot()
        for position, member in enumerate(self.members):
            entry: dict[str, Any] = {
                "member": member.index,
                "seed": member.seed,
                "overrides": member.overrides,
                "eval_return_mean": None,
                "eval_episodes": 0,
            }
            if member.index in self.failures:
                entries.append(
                    entry | {"state_digest": None, "error": self.describe_failure(member)}
                )
                continue
            scores, recording = self._evaluation(policies[position], member.env_seed)
            self.recording = self.recording or (member, recording)
            entries.append(entry | scores | {"state_digest": snapshot.state_digests[position]})
        return entries

    @functools.cached_property
    def _evaluation(self) -> Scorer:
        agent, population = self.members[0].agent, self._population
        whole = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), population.shapes.state
        )
        state = jax.eval_shape(lambda state: population.member(state, 0), whole)
        frames = _RECORDED_FRAMES * self.config.pictures
        policy = agent.policy(state)
        return compile_evaluation(policy, self.config.eval_episodes, self._options, frames)

    def describe_failure(self, member: Member) -> str:
        return (
            f"member {member.index} (seed {member.seed}) diverged: "
            f"its loss is NaN or infinite at step {self.failures[member.index]}"
        )

    def _round_up(self, steps: int) -> int:
        return -(-steps // self._stride) * self._stride

    def _note_failures(self) -> list[Member]:
        """Returns the members that have diverged since the last call."""
        new = []
        diverged = np.atleast_1d(cluster.fetch(self._progress.diverged))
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

    def _rows(self, metrics: dict[str, Any]) -> list[Row]:
        timings = round(self.train_seconds, 4), round(self.step / self.train_seconds, 1)
        return [
            {"step": self.step, "member": member.index, "seed": member.seed}
            | dict(zip(TIMING_KEYS, timings, strict=True))
            | {name: as_json(x) for name, x in self._population.member(metrics, position).items()}
            for position, member in enumerate(self.members)
            if member.index not in self.failures
        ]


def make_groups(config: Config, members: Sequence[Member], devices: Sequence[Any]) -> list[Group]:
    return [Group(config, group, devices) for group in by_shape(members)]
