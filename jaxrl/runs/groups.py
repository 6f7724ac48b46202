"""Trains one group of members in chunks, and reports between them."""

import dataclasses
import functools
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.agents import AGENTS
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.fields import INT32_MAX
from jaxrl.core.seeds import Seeds
from jaxrl.runs import cluster, hardware
from jaxrl.runs.config.parts import NETWORKS
from jaxrl.runs.config.schema import Config, Member, by_shape
from jaxrl.runs.errors import InputError, RunError, as_input_error
from jaxrl.runs.memory import Allowance
from jaxrl.runs.reports import animation
from jaxrl.runs.reports.scoring import Evaluator, name_failure
from jaxrl.runs.store.arrays import as_json, from_arrays, to_arrays
from jaxrl.runs.store.log import LogCopy, Row
from jaxrl.runs.store.migrations import migrate
from jaxrl.runs.store.snapshots import LOG, Snapshot
from jaxrl.simulation.checker.calls import abstract_key, problems_of
from jaxrl.simulation.evaluation import Recording
from jaxrl.training.checker import check_shapes
from jaxrl.training.population import Population, check_devices
from jaxrl.training.sharding import UNEQUAL_COPIES, unequal_copies

TIMING_KEYS = ("seconds", "steps_per_second")
"""The entries of a row that differ from one run of a config to the next."""

_TIMERS = ("train_seconds", "compile_seconds")
_CHUNK_SECONDS = 0.25
_GROUPS_TO_A_CACHE = 4


@dataclasses.dataclass(frozen=True)
class Chunk:
    rows: list[Row]  # one for each finite member, if the chunk ended a log interval
    diverged: list[Member]
    seconds: float


class Group:
    """Members of one shape, and how far they have come. Making one allocates nothing."""

    def __init__(
        self,
        config: Config,
        members: Sequence[Member],
        devices: Sequence[Any],
        allowance: Allowance,
    ) -> None:
        self.config, self.members = config, members
        self._devices, self.allowance = devices, allowance
        self._options = hardware.compiler_options(config.deterministic)
        self._stride = members[0].agent.steps_per_iteration
        self.total_steps = self._round_up(config.total_steps)
        self.step = 0
        self.train_seconds = self.compile_seconds = 0.0
        self.failures: dict[int, int] = {}  # member index: the step at which it diverged
        self.finite_until = np.zeros(len(members), np.int64)  # where each was last finite
        self.recording: tuple[Member, Recording] | None = None  # of the first member scored
        self.memory_bytes = 0  # the estimate, once it is prepared
        self._log = LogCopy()
        self._progress: Any = None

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
        return self.step >= self.total_steps or len(self.failures) == len(self.members)

    def snapshot(self) -> Snapshot:
        """A copy on the host, which later chunks leave alone."""
        is_spread = len(self._devices) > 1 and len(self.members) == 1
        for path in unequal_copies(self._progress.state)[:1] if is_spread else ():
            raise RunError(f"state.{path}: {UNEQUAL_COPIES}")
        timings = {name: np.array(getattr(self, name)) for name in _TIMERS}
        extras = timings | {"finite_until": self.finite_until, LOG: self._log.as_array()}
        return Snapshot.of(to_arrays(self._progress) | extras)

    def restore(self, step: int, snapshot: Snapshot, rows: Sequence[Row] = ()) -> None:
        """`rows` are the group's log up to `step`."""
        shapes = self._population.shapes
        with as_input_error("the checkpoint does not fit this config and code: "):
            arrays = migrate(snapshot.content, snapshot.version, shapes)
            self.train_seconds, self.compile_seconds = (float(arrays.pop(x)) for x in _TIMERS)
            self.finite_until = np.array(arrays.pop("finite_until"))
            self._progress = from_arrays(shapes, arrays, lenient=("tally.",))
        self.step, self._log = step, LogCopy(rows)
        self._note_failures()

    def prepare(self) -> None:
        """Compiles, counts the memory, and starts unless a state was restored."""
        began, env = time.perf_counter(), self.members[0].agent.env
        self.memory_bytes = self.allowance.require(
            self._population.shapes.state,
            len(self.members),
            training=self._population.compile(lambda: self._evaluator),
            evaluation=self._evaluator.working_bytes,
            pictures=animation.drawing_bytes(env) if self.config.pictures else 0,
        )
        if self._progress is None:
            self._progress = jax.block_until_ready(self._population.start())
        self.compile_seconds += time.perf_counter() - began

    def release(self) -> None:
        """Frees the state and the programs, to make room for the next group."""
        self._progress, self.recording, self._log = None, None, LogCopy()
        for name in ("_population", "_evaluator"):
            vars(self).pop(name, None)

    def rows_until(self, step: int) -> int:
        """How many rows a member that stays finite has logged by `step`."""
        count, reached = 0, 0
        while reached < self.total_steps and (reached := self._next_row(reached)) <= step:
            count += 1
        return count

    def _next_row(self, step: int) -> int:
        log_every = self.config.log_every
        assert log_every is not None
        return min(self._round_up((step // log_every + 1) * log_every), self.total_steps)

    def chunks(self) -> Iterator[Chunk]:
        """Trains to the end. No chunk crosses a log row, so rows do not depend on the chunks."""
        fixed = self.config.chunk_steps
        most = 1 if fixed == "auto" else self._round_up(fixed) // self._stride
        while not self.finished:
            next_row = self._next_row(self.step)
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
            rows = self._rows(cluster.fetch(metrics)) if closes_row else []
            self._log.add(rows)
            yield Chunk(rows, diverged, seconds)

    def policies(self) -> list[AgentPolicy]:
        """The current policy of each member. The next chunk may consume their weights."""
        # Indexed on the host: on the device, each member's slice of each leaf would compile.
        weights = cluster.fetch(self.members[0].agent.weights(self._progress.state))
        return [
            AgentPolicy(member.agent, self._population.member(weights, position))
            for position, member in enumerate(self.members)
        ]

    def results(
        self, snapshot: Snapshot | None = None, between_batches: Callable[[], None] = lambda: None
    ) -> list[dict[str, Any]]:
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
            if position:
                between_batches()
            scores, recording = self._evaluator(
                policies[position], member.env_seed, between_batches
            )
            self.recording = self.recording or (member, recording)
            digest = {"state_digest": snapshot.state_digests[position]}
            entries.append(name_failure(entry | scores | digest))
        return entries

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        agent, population, config = self.members[0].agent, self._population, self.config
        whole = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), population.shapes.state
        )
        policy = agent.policy(jax.eval_shape(lambda state: population.member(state, 0), whole))
        frames = animation.recorded_frames(agent.env) if config.pictures else 0
        return Evaluator(policy, config.eval_episodes, config.eval_max_steps, self._options, frames)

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


def make_population(
    config: Config, members: Sequence[Member], devices: Sequence[Any]
) -> Population:
    agents = [member.agent for member in members]
    if type(agents[0]) not in AGENTS.values() or type(agents[0].torso) not in NETWORKS.values():
        for problem in problems_of(check_shapes(agents[0]))[:1]:
            raise InputError(f"{type(agents[0]).__name__} breaks the contract: {problem}")
    seeds = [(member.env_seed, member.agent_seed) for member in members]
    options = hardware.compiler_options(config.deterministic)
    with as_input_error():
        return Population(agents, seeds, config.total_steps, options, devices)


def make_groups(config: Config, members: Sequence[Member], devices: Sequence[Any]) -> list[Group]:
    """Checked, and with nothing compiled."""
    allowance = Allowance.on(hardware.own_device(devices))
    groups = [Group(config, group, devices, allowance) for group in by_shape(members)]
    for index, group in enumerate(groups):
        group.check(is_first=index == 0)
    return groups


def in_turn(groups: Sequence[Group]) -> Iterator[tuple[int, Group]]:
    """As `enumerate`, and now and then empties JAX's caches, which keep every program alive."""
    for index, group in enumerate(groups):
        if index and index % _GROUPS_TO_A_CACHE == 0:
            jax.clear_caches()
            gc.collect()
        yield index, group
