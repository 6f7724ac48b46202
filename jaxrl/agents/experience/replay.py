"""Replay for an agent: it stores steps, and feeds batches of them to updates."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl._checks.fields import Count, check
from jaxrl._checks.shapes import SCALAR, check_leading, check_shapes
from jaxrl._compute import devices
from jaxrl._compute.hashing import fold
from jaxrl._compute.platforms import only_if, short_scan
from jaxrl.agents.base import Agent
from jaxrl.agents.collect import Step
from jaxrl.agents.experience.descent import BatchLoss, Carry, Update, descent, learned_state
from jaxrl.agents.experience.storage import Storage, StorageMode
from jaxrl.agents.learning import Learner, Report
from jaxrl.core.description import record
from jaxrl.core.env import MultiPlayerEnv, may_truncate
from jaxrl.core.transition import Transition
from jaxrl.exploration import linear_schedule
from jaxrl.replay import Prioritized, Sample, Uniform
from jaxrl.replay.windows import extend_transitions
from jaxrl.statistics.metrics import Metrics, moments_of_each

_LOSS_STREAM = 2**30  # far from the few that a buffer branches off the same key
_MOST_READ_AT_ONCE = 4  # it bounds the memory, and the program's size on an accelerator


@record
class Batch(Transition):
    """Transitions from replay, over `n_step` steps each. Their `valid` is `None`."""

    discount: Any = None  # float32[batch]: for the successor's value; 0 after a termination
    weight: Any = None  # float32[batch]: the importance weight; 1 unless prioritised
    key: Any = None  # key[batch]: fresh for each row, and for each function that gets the batch


def rekeyed(batch: Batch, reader: int) -> Batch:
    """`batch` with keys of their own for each function that reads it."""
    return replace(batch, key=jax.vmap(lambda key: fold(key, reader))(batch.key))


@dataclasses.dataclass(frozen=True)
class Replay:
    """Replay for an agent whose state has a field `replay`. It stores transitions compactly.

    Attributes:
        buffer: `Uniform` or `Prioritized`, with `agent.envs.num_rows` as its `num_envs`.
        batch_size: Transitions in each update, over all devices.
        gradient_steps: Updates in an iteration.
        learning_starts: Updates begin after this step.
        n_step: Rewards summed, with the discount `gamma`, before a transition's successor.
        importance_start: The exponent of importance weights rises from this to 1 over the run.
        storage: Whether to keep `"states"`, and observe them when sampling, or `"observations"`.
    """

    agent: Agent
    buffer: Uniform
    _: dataclasses.KW_ONLY
    batch_size: int
    gamma: ArrayLike
    gradient_steps: int = 1
    learning_starts: ArrayLike = 0
    n_step: int = 1
    importance_start: ArrayLike = 0.4
    storage: StorageMode = "auto"

    def __post_init__(self) -> None:
        for name in ("batch_size", "gradient_steps", "n_step"):
            check(name, Count, getattr(self, name))
        check("storage", StorageMode, self.storage)
        check_shapes(SCALAR, gamma=self.gamma, learning_starts=self.learning_starts)
        check_shapes(SCALAR, importance_start=self.importance_start)
        rows, kept = self.buffer.rows, self.buffer.rows * self.buffer.num_envs
        if self.batch_size > kept:
            raise ValueError(
                f"batch_size must be at most the {kept} transitions that replay keeps "
                f"(capacity {self.buffer.capacity}), got {self.batch_size}"
            )
        if self.n_step > rows:
            raise ValueError(
                f"n_step must be at most the {rows} steps that replay keeps of each environment "
                f"(capacity // num_envs), got {self.n_step}"
            )

    @functools.cached_property
    def _choices(self) -> tuple[bool, bool]:
        """These alone are cached: `envs` may hold arrays of the trace that first asked for it."""
        chosen = Storage.choose(self.agent.envs, self.storage, may_truncate(self.agent.env))
        return chosen.keeps_states, chosen.keeps_successors

    @property
    def _storage(self) -> Storage:
        return Storage(self.agent.envs, *self._choices)

    def init(self) -> Any:
        return self.buffer.init(self._storage.example())

    def add(self, state: Any, step: Step) -> Any:
        """The agent's state with one vector step in its replay. Call it for every step."""
        replay = self.buffer.add(state.replay, self._storage.pack(step), valid=step.valid)
        return replace(state, replay=replay)

    def fit(
        self,
        key: jax.Array,
        state: Any,
        loss: BatchLoss,
        optimizer: optax.GradientTransformation,
        prepare: Callable[[Batch], Batch] | None = None,
    ) -> tuple[Any, Metrics]:
        """`scan`, with gradient steps on `state.params`. Returns the state and the metrics."""
        learner = Learner.of(state.params, state.optimizer_state)
        state, learner, metrics = self.scan(
            key, state, descent(loss, optimizer, state), learner, prepare
        )
        return learned_state(state, learner), metrics

    def scan(
        self,
        key: jax.Array,
        state: Any,
        update: Update[Carry],
        carry: Carry,
        prepare: Callable[[Batch], Batch] | None = None,
    ) -> tuple[Any, Carry, Metrics]:
        """Calls `update(carry, batch)` for each of an iteration's batches, after the warm-up.

        A report's `td_errors`, float[batch], become the priorities.

        Args:
            prepare: Work that does not depend on `carry`, such as a target network's pass. It gets
                several batches as one, which is faster, and can leave results in their `extras`.

        Returns:
            The state with its new priorities, the last carry, and the mean of each scalar reported.
        """
        steps = self.gradient_steps
        at_once = max(n for n in range(1, _MOST_READ_AT_ONCE + 1) if steps % n == 0)
        drawn = self.draw(key, state)
        samples, places = jax.tree.map(
            lambda leaf: leaf.reshape(steps // at_once, -1), (drawn, jnp.arange(drawn.row.size))
        )
        ready = state.clock.steps.clipped() > jnp.uint32(self.learning_starts)
        if isinstance(self.agent.env, MultiPlayerEnv) or self.buffer.ready_at > 1:
            ready &= devices.everywhere(self.buffer.can_sample(state.replay))

        def update_anew(carry: Carry, batch: Batch) -> tuple[Carry, Report]:
            return update(carry, rekeyed(batch, 1))

        def read_and_update(carry: Carry, row: tuple[Sample, jax.Array]) -> tuple[Carry, Report]:
            batch = replace(self.read(row[0], state), key=fold(fold(key, _LOSS_STREAM), row[1]))
            if prepare is not None:
                batch = replace(prepare(rekeyed(batch, 0)), key=batch.key)
                check_leading(row[1].shape, batch=batch)
            batches = jax.tree.map(lambda leaf: leaf.reshape(at_once, -1, *leaf.shape[1:]), batch)
            return short_scan(update if prepare is None else update_anew, carry, batches)

        # Replay stays out of the branches' results, which `vmap` would copy in a select.
        carry, reports = only_if(
            ready, lambda x: jax.lax.scan(read_and_update, x, (samples, places)), carry
        )
        if isinstance(self.buffer, Prioritized):
            if "td_errors" not in reports:
                raise ValueError("prioritised replay needs td_errors, float[batch], in the report")
            one_batch = jax.ShapeDtypeStruct(reports["td_errors"].shape[2:], jnp.float32)
            check_shapes((self.batch_size // devices.count(),), td_errors=one_batch)
            priorities = jnp.abs(reports["td_errors"]).reshape(samples.row.shape)
            used = replace(samples, valid=samples.valid & ready)
            state = replace(
                state, replay=self.buffer.set_priorities(state.replay, used, priorities)
            )
        scalars = {name: (x.ravel(), ready) for name, x in reports.items() if x.ndim == 2}
        return state, carry, moments_of_each(scalars)

    def draw(self, key: jax.Array, state: Any) -> Sample:
        """The indices of all of an iteration's transitions on this device, without the items."""
        buffer, size = self.buffer, self.gradient_steps * self.batch_size // devices.count()
        if isinstance(buffer, Prioritized):
            beta = linear_schedule(self.importance_start, 1, 1, state.clock.progress)
            sample = buffer.sample(key, state.replay, size, beta)
        elif isinstance(self.agent.env, MultiPlayerEnv):
            sample = buffer.sample(key, state.replay, size)
        else:  # every row is valid, so the buffer's search, and its branch, can go
            sample = state.replay.ring.draw(key, size)
        return replace(sample, items=None)

    def read(self, sample: Sample, state: Any) -> Batch:
        """The transitions at the indices of `sample`, with their observations."""
        ring, last_row = state.replay.ring, sample.row
        stored, discount = ring.read(sample.row, sample.env), jnp.float32(self.gamma)
        if self.n_step > 1:
            sample = replace(sample, items=stored)
            stored, discount, last_row = extend_transitions(ring, sample, self.n_step, discount)
        stored = self._storage.with_successors(stored, ring, last_row, sample.env, state.envs)
        stored = self._storage.with_instances(stored, sample.env, state.envs)
        batch = Batch(**vars(self._storage.unpack(stored)))
        return replace(
            batch,
            action_mask=self.agent.mask(batch.action_mask),
            next_action_mask=self.agent.mask(batch.next_action_mask),
            discount=jnp.where(batch.terminated, 0, discount),
            weight=sample.weight,
        )
