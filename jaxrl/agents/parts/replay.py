"""Replay for an agent: it stores steps, and feeds batches of them to updates."""

import dataclasses
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl._checks.fields import Count, check
from jaxrl._checks.shapes import SCALAR, check_leading, check_shapes
from jaxrl._compute import devices
from jaxrl._compute.hashing import fold
from jaxrl._compute.platforms import only_if, short_scan
from jaxrl._trees import split_rows
from jaxrl.agents.base import Agent
from jaxrl.agents.parts.gradients import BatchLoss, Learner, on_batch
from jaxrl.core.transition import Transition
from jaxrl.exploration import linear_schedule
from jaxrl.replay import Batch, EnvReplay, Sample, Uniform
from jaxrl.replay.env_replay import EnvReplayState
from jaxrl.replay.storage import StorageMode
from jaxrl.simulation.rollouts import Step
from jaxrl.statistics.metrics import Metrics, moments_of_each

Carry = TypeVar("Carry")

_LOSS_STREAM = 2**30  # far from the few that a buffer branches off the same key
_MOST_READ_AT_ONCE = 4  # it bounds the memory, and the program's size on an accelerator


def rekeyed(batch: Batch, reader: int) -> Batch:
    """`batch` with keys of their own for each function that reads it."""
    return replace(batch, key=jax.vmap(lambda key: fold(key, reader))(batch.key))


@dataclasses.dataclass(frozen=True)
class Replay:
    """An `EnvReplay` and a loop of updates, for an agent whose state has a field `replay`.

    `jaxrl.OffPolicy` has one. Every transition of its batches is valid, so their `valid` is `None`
    unless the buffer samples windows.

    Attributes:
        buffer: Any buffer, with `agent.envs.num_rows` as its `num_envs`.
        batch_size: Samples in each update, over all devices.
        gradient_steps: Updates in an iteration.
        learning_starts: Updates begin after this step.
        n_step: Rewards summed, with the discount `gamma`, before a transition's successor.
        importance_start: The exponent of importance weights rises from this to 1 over the run.
        importance_exponent: In place of that line.
        storage, true_successors: As in `EnvReplay`.
    """

    agent: Agent
    buffer: Uniform
    _: dataclasses.KW_ONLY
    batch_size: int
    gamma: Any
    gradient_steps: int = 1
    learning_starts: ArrayLike = 0
    n_step: int = 1
    importance_start: ArrayLike = 0.4
    importance_exponent: ArrayLike | None = None
    storage: StorageMode = "auto"
    true_successors: bool = False

    def __post_init__(self) -> None:
        for name in ("batch_size", "gradient_steps"):
            check(name, Count, getattr(self, name))
        check_shapes(SCALAR, gamma=self.gamma, learning_starts=self.learning_starts)
        check_shapes(SCALAR, importance_start=self.importance_start)
        if self.batch_size > (kept := self.buffer.rows * self.buffer.num_envs):
            raise ValueError(
                f"batch_size must be at most the {kept} transitions that replay keeps "
                f"(capacity {self.buffer.capacity}), got {self.batch_size}"
            )
        self._make_store()  # which checks the other settings

    def init(self, extras: Any = None) -> Any:
        """The state's first `replay`. Given an example of one step's `extras`, it stores those."""
        return self._make_store().init(extras).buffer

    def add(self, state: Any, step: Step, extras: Any = None) -> Any:
        """The agent's state with one vector step in its replay. Call it for every step."""
        stored = replace(step.as_states(), extras=extras)
        return replace(state, replay=self._make_store().append(state.replay, stored))

    def add_recorded(self, state: Any, transitions: Transition) -> Any:
        """The agent's state with them in its replay, as `EnvReplay.add_recorded` stores them."""
        stored = self._make_store().add_recorded(_stored(state), transitions)
        return replace(state, replay=stored.buffer)

    def steps_left(self, state: Any, batch: Batch, most: int) -> jax.Array:
        """int32[batch]: the stored steps of each sample's episode from it on, from 1 to `most`."""
        _, belongs = state.replay.ring.window(*batch.place.T, check("most", Count, most))
        count: jax.Array = jnp.maximum(belongs.sum(axis=1, dtype=jnp.int32), 1)
        return count

    def ahead(self, state: Any, batch: Batch, offset: ArrayLike) -> Batch:
        """The single steps that came `offset`, int32[batch], after those of `batch`.

        An offset below `steps_left` stays in the episode. 0 gives the sample's own first step.
        """
        row, column = batch.place.T
        row, valid = (row + offset) % self.buffer.rows, jnp.ones(len(row), bool)
        sample = Sample(None, valid, batch.weight, row, column)
        return replace(replace(self, n_step=1).read(sample, state), key=batch.key)

    def fit(
        self,
        key: jax.Array,
        state: Any,
        loss: BatchLoss,
        optimizer: optax.GradientTransformation,
        prepare: Callable[[Batch], Batch] | None = None,
    ) -> tuple[Any, Metrics]:
        """`scan`, with gradient steps on `state.params`. Returns the state and the metrics."""

        def update(learner: Learner, batch: Batch) -> tuple[Learner, Any]:
            return learner.step(on_batch(loss, state, batch), optimizer)

        first = Learner.of(state.params, state.optimizer_state)
        after, last, metrics = self.scan(key, state, update, first, prepare)
        return replace(after, params=last.params, optimizer_state=last.optimizer_state), metrics

    def scan(
        self,
        key: jax.Array,
        state: Any,
        update: Callable[[Carry, Batch], tuple[Carry, dict[str, Any]]],
        carry: Carry,
        prepare: Callable[[Batch], Batch] | None = None,
        targets: Callable[[Batch], Any] | None = None,
    ) -> tuple[Any, Carry, Metrics]:
        """Calls `update(carry, batch) -> (carry, report)` for each of an iteration's batches.

        It does so only after the warm-up. A report's `td_errors`, float[batch], become the
        priorities. An entry that is a pair, `(scalar, counts)`, is averaged where it counts.

        Args:
            prepare: Changes batches first. It gets several as one, which is faster.
            targets: Likewise, after that: work that does not depend on `carry`, such as a target
                network's pass. Its result becomes `batch.target`.

        Returns:
            The state with its new priorities, the last carry, and the mean of each scalar reported.
        """
        at_once = max(n for n in range(1, _MOST_READ_AT_ONCE + 1) if self.gradient_steps % n == 0)
        drawn = self.draw(key, state)
        samples, places = split_rows(
            (drawn, jnp.arange(drawn.row.size)), self.gradient_steps // at_once
        )
        ready = self._is_ready(state)

        def read_and_update(carry: Carry, chunk: tuple[Sample, jax.Array]) -> tuple[Carry, Any]:
            sample, places = chunk
            batch = replace(self.read(sample, state), key=fold(fold(key, _LOSS_STREAM), places))
            if prepare is not None:
                batch = replace(prepare(rekeyed(batch, 2)), key=batch.key)
            if targets is not None:
                batch = replace(batch, target=targets(rekeyed(batch, 0)))
            check_leading(places.shape, batch=batch)
            return short_scan(
                lambda carry, one: update(carry, rekeyed(one, 1)), carry, split_rows(batch, at_once)
            )

        # Replay stays out of the branches' results, which `vmap` would copy in a select.
        carry, reports = only_if(
            ready, lambda x: jax.lax.scan(read_and_update, x, (samples, places)), carry
        )
        if self.buffer.has_priorities:
            state = self._with_priorities(state, replace(drawn, valid=drawn.valid & ready), reports)
        return state, carry, _means(reports, ready)

    def draw(self, key: jax.Array, state: Any) -> Sample:
        """The places of all of an iteration's samples on this device, without the items."""
        size, options = self.gradient_steps * devices.share(self.batch_size, "batch_size"), {}
        if self.buffer.has_priorities:
            rising = linear_schedule(self.importance_start, 1, 1, state.clock.progress)
            is_given = self.importance_exponent is not None
            options["beta"] = self.importance_exponent if is_given else rising
        return self._make_store().draw(key, _stored(state), size, **options)

    def read(self, sample: Sample, state: Any) -> Batch:
        """The transitions at the places of `sample`, with their observations."""
        batch = self._make_store().read(_stored(state), sample)
        return replace(
            batch,
            action_mask=self.agent.mask(batch.action_mask),
            next_action_mask=self.agent.mask(batch.next_action_mask),
            valid=batch.valid if sample.valid.ndim > 1 else None,
            place=jnp.stack([sample.row, sample.env], axis=-1),
        )

    def _make_store(self) -> EnvReplay:
        """It is never kept, because `envs` may hold arrays of the trace that asked for it."""
        options: dict[str, Any] = {"gamma": self.gamma, "n_step": self.n_step}
        options["true_successors"] = self.true_successors
        return EnvReplay(self.agent.envs, buffer=self.buffer, storage=self.storage, **options)

    def _is_ready(self, state: Any) -> jax.Array:
        ready: jax.Array = state.clock.steps.clipped() > jnp.uint32(self.learning_starts)
        buffer = self.buffer
        is_ready_at_once = type(buffer).can_sample is Uniform.can_sample and buffer.ready_at == 1
        if is_ready_at_once and not self._make_store().has_invalid_steps:
            return ready
        return ready & devices.everywhere(buffer.can_sample(state.replay))

    def _with_priorities(self, state: Any, sample: Sample, reports: dict[str, Any]) -> Any:
        if "td_errors" not in reports:
            raise ValueError(
                "prioritised replay needs td_errors, float[batch], in the report of an update that "
                "is taken on every batch"
            )
        one_batch = jax.ShapeDtypeStruct(reports["td_errors"].shape[2:], jnp.float32)
        check_shapes((self.batch_size // devices.count(),), td_errors=one_batch)
        priorities = jnp.abs(reports["td_errors"]).ravel()
        stored = self._make_store().set_priorities(_stored(state), sample, priorities)
        return replace(state, replay=stored.buffer)


def _stored(state: Any) -> EnvReplayState:
    """The newest transitions lead to where the environments now are, so replay needs no copy."""
    return EnvReplayState(state.replay, state.envs.env_state, state.envs.env_id)


def _means(reports: dict[str, Any], ready: jax.Array) -> Metrics:
    """Of the scalars among reports that two scans have stacked."""
    columns = {}
    for name, entry in reports.items():
        if isinstance(entry, tuple):
            columns[name] = entry[0].ravel(), ready & entry[1].ravel()
        elif entry.ndim == 2:
            columns[name] = entry.ravel(), ready
    return moments_of_each(columns)
