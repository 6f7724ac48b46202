"""Replay of an environment's transitions, stored compactly. The agents' replay is this one."""

import dataclasses
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, check
from jaxrl._trees import rows_differ
from jaxrl.core.description import Description, record, static
from jaxrl.core.env import MultiPlayerEnv
from jaxrl.core.per_env import per_env
from jaxrl.core.transition import StateTransition, Transition
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.replay import recorded
from jaxrl.replay.ring import Sample
from jaxrl.replay.stacks import Frames, Stacks
from jaxrl.replay.storage import Storage, StorageMode
from jaxrl.replay.uniform import Uniform
from jaxrl.replay.windows import extend_transitions
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.vector import VectorEnv


@record
class Batch(Transition):
    """Transitions from replay, over up to `n_step` steps each.

    After a termination, `next_observation` may be the start of the next episode, unless replay has
    `true_successors`. Its `discount` is 0, so no target reads it.
    """

    discount: Any = None  # float32[batch]: for the successor's value; `None` without a `gamma`
    weight: Any = None  # float32[batch]: the importance weight; 1 unless prioritised
    key: Any = None  # key[batch]: in an agent, fresh for each sample and each function that gets it
    target: Any = None  # in an `OffPolicy`, what its `targets` gave
    place: Any = None  # int32[batch, 2]: in an agent, the row and the column in its replay


@record
class EnvReplayState:
    buffer: Any  # the buffer's own state
    newest: Any = per_env()  # the environments' states that the newest transitions led to
    env_ids: jax.Array = per_env()  # int32[num_envs]
    terminated: Any = per_env(default=None)  # bool[rows]: of the newest transitions, for `add`


@dataclasses.dataclass(frozen=True)
class EnvReplay(Description):
    """Stores what `envs.advance` returns, and samples transitions with their observations.

    It keeps the environment's states where those are smaller than its observations, and observes
    them when it samples. Where the environment never truncates, it also reads each successor from
    the step after. A Snake transition then takes 103 bytes.

    Attributes:
        envs: A `VectorEnv`, or for a game of several players a `PlayerBatch`.
        capacity: Transitions kept, rounded down to whole vector steps.
        buffer: In place of `capacity`, any buffer whose `num_envs` is the rows of `envs`. Its
            `sample` only chooses places, which are read from its ring. One that samples windows
            gives batches of `[batch, length]`.
        gamma: The discount. With it, a batch has a `discount`, which is 0 after a termination.
        n_step: Rewards summed before a transition's successor, never across the end of an episode.
        storage: `"states"`, `"observations"`, or `"auto"` for the smaller. All sample the same.
            `"transitions"` keeps observations and their successors, as `add_recorded` needs.
        true_successors: Whether to keep successors also where only a termination would lose them.
    """

    envs: VectorEnv | PlayerBatch
    capacity: Count | None = static(None)
    _: dataclasses.KW_ONLY
    buffer: Uniform | None = None
    gamma: Fraction | None = None
    n_step: Count = static(1)
    storage: StorageMode = static("auto")
    true_successors: bool = static(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.envs, VectorEnv | PlayerBatch):
            raise ValueError(f"envs must be a jaxrl.VectorEnv, got {self.envs!r}")
        if isinstance(self._batch.envs.env, TurnBasedEnv):
            raise ValueError(
                "envs must not hold a game of turns, whose rewards and successors may be another "
                "player's; store its steps in a buffer, such as jaxrl.replay.Sequence"
            )
        if isinstance(self.envs, VectorEnv) and isinstance(self.envs.env, MultiPlayerEnv):
            raise ValueError(
                "envs must have a row for each player; pass jaxrl.simulation.PlayerBatch(envs), "
                "and step that"
            )
        if (self.capacity is None) == (self.buffer is None):
            raise ValueError("capacity or buffer must be given, and not both")
        buffer, rows = self._buffer, self._batch.num_rows
        if not isinstance(buffer, Uniform) or buffer.num_envs != rows:
            raise ValueError(f"buffer must be a buffer with num_envs={rows}, got {buffer!r}")
        if self.n_step > 1 and self.gamma is None:
            raise ValueError("gamma must be given, to sum n_step rewards")
        if self.n_step > buffer.rows:
            raise ValueError(
                f"n_step must be at most the {buffer.rows} steps that replay keeps of each "
                f"environment (capacity // num_envs), got {self.n_step}"
            )

    @property
    def has_invalid_steps(self) -> bool:
        """Whether it may hold steps that are no data: of absent players, resets or padding."""
        envs = self._batch.envs
        is_uneven = isinstance(envs.env, MultiPlayerEnv) or envs.auto_reset != "same_step"
        return is_uneven or self.storage == "transitions"

    def init(self, extras: Any = None) -> EnvReplayState:
        """Empty replay. Given one transition's `extras` as an example, it stores those too."""
        rows, storage, stacks = self._batch.num_rows, self._storage, self._stacks
        example = replace(storage.example(), extras=extras)
        stored = self._buffer.init(stacks.example(example) if stacks else example)
        if stacks:
            stored = _with_frames(stored, stacks.empty(self._buffer.rows, rows))
        return EnvReplayState(
            stored,
            jax.tree.map(
                lambda x: jnp.zeros((rows, *x.shape), x.dtype), storage.snapshot_example()
            ),
            jnp.arange(self._batch.envs.num_envs, dtype=jnp.int32),
            jnp.zeros(rows, bool),
        )

    def add(self, state: EnvReplayState, step: StateTransition) -> EnvReplayState:
        """Stores one vector step from `envs.advance`, over the oldest.

        Add every step, in order. Where an instance does not go on from its last one, as after a
        reset of yours, no sample crosses the gap, and one whose successor is lost is invalid.
        """
        step = self._checked(step)
        before, after = map(self._batch.untagged, (step.observation, step.next_observation))
        has_gap = rows_differ(before, state.newest, len(step.reward))
        ring = state.buffer.ring.break_off(
            has_gap, keep=self._storage.keeps_successors | state.terminated
        )
        stored = self.append(replace(state.buffer, ring=ring), step)
        return EnvReplayState(stored, after, state.env_ids, step.terminated)

    def append(self, buffer_state: Any, step: StateTransition) -> Any:
        """`add` on the buffer's state alone, for a loop that leaves no gaps."""
        if stacks := self._stacks:
            frames, step = stacks.add(buffer_state.ring.frames, step)
            buffer_state = _with_frames(buffer_state, frames)
        packed = replace(self._storage.pack(step), extras=step.extras)
        return self._buffer.add(buffer_state, packed, valid=step.valid)

    def add_recorded(self, state: EnvReplayState, transitions: Transition) -> EnvReplayState:
        """Stores many transitions at once, over the oldest. It needs `storage="transitions"`.

        Args:
            transitions: `[steps]`, or `[time, instances]` as `jaxrl.rollout` gives them. No sample
                of several steps crosses an episode's end, or a step whose `next_observation` is not
                the next one's `observation`. Without masks, every action counts as legal.

        Raises:
            ValueError: They do not fit the environment's spaces, or the capacity.
        """
        if self.storage != "transitions":
            raise ValueError(
                f'storage must be "transitions" to take recorded ones, got {self.storage!r}'
            )
        env, buffer = self._batch.envs.env, self._buffer
        mask = self._storage.example().action_mask
        steps = recorded.in_order(transitions, env.observation_space, env.action_space, mask)
        if (count := len(steps.reward)) > buffer.rows * buffer.num_envs:
            least = -(-count // buffer.num_envs) * buffer.num_envs
            raise ValueError(
                f"capacity must be at least {least:,} for {count:,} recorded transitions, got "
                f"{buffer.capacity:,}"
            )

        def add_row(stored: Any, row: tuple[Transition, jax.Array]) -> tuple[Any, None]:
            step, ends = row
            return buffer.add(stored, replace(step, valid=None), valid=step.valid, ends=ends), None

        ring = state.buffer.ring.break_off(jnp.ones(buffer.num_envs, bool), keep=True)
        rows = recorded.as_rows(steps, buffer.num_envs)
        stored, _ = jax.lax.scan(add_row, replace(state.buffer, ring=ring), rows)
        return replace(state, buffer=stored)

    def can_sample(self, state: EnvReplayState) -> jax.Array:
        """bool[]: whether the buffer is ready."""
        return self._buffer.can_sample(state.buffer)

    def sample(
        self, key: jax.Array, state: EnvReplayState, batch_size: int, **options: Any
    ) -> Sample:
        """Draws `batch_size` transitions, as a `Sample` whose `items` are a `Batch`.

        `options`, such as `beta`, go to the buffer. Until it is ready, all are marked invalid.
        """
        sample = self.draw(key, state, batch_size, **options)
        if sample.valid.ndim == 1:  # a window has read the marks that a gap leaves
            valid = sample.valid & state.buffer.ring.is_valid(sample.row, sample.env)
            sample = replace(sample, valid=valid, weight=jnp.where(valid, sample.weight, 0))
        return replace(sample, items=self.read(state, sample))

    def draw(
        self, key: jax.Array, state: EnvReplayState, batch_size: int, **options: Any
    ) -> Sample:
        """The first half of `sample`: the places of the transitions, without `items`."""
        buffer, batch_size = self._buffer, check("batch_size", Count, batch_size)
        is_plain = type(buffer).sample is Uniform.sample and buffer.ready_at == 1 and not options
        if is_plain and not self.has_invalid_steps:  # the search for valid items has a branch
            drawn: Sample = state.buffer.ring.draw(key, batch_size)
            return drawn
        return replace(buffer.sample(key, state.buffer, batch_size, **options), items=None)

    def read(self, state: EnvReplayState, sample: Sample) -> Batch:
        """The second half of `sample`: the transitions at those places."""
        if sample.valid.ndim == 1:
            return self._read_steps(state, sample)
        if self.n_step > 1:
            raise ValueError(f"n_step must be 1 for a buffer of windows, got {self.n_step}")
        size, length = sample.valid.shape
        rows = (sample.row[:, None] + jnp.arange(length, dtype=jnp.int32)) % self._buffer.rows
        weights, columns = jnp.repeat(sample.weight, length), jnp.repeat(sample.env, length)
        steps = Sample(None, sample.valid.ravel(), weights, rows.ravel(), columns)
        windows: Batch = jax.tree.map(
            lambda leaf: leaf.reshape(size, length, *leaf.shape[1:]), self._read_steps(state, steps)
        )
        return replace(windows, weight=sample.weight)

    def set_priorities(
        self, state: EnvReplayState, sample: Sample, priorities: jax.Array
    ) -> EnvReplayState:
        """As `Prioritized.set_priorities`."""
        buffer: Any = self._buffer
        if not buffer.has_priorities:
            raise ValueError("buffer must have priorities to set, as jaxrl.replay.Prioritized has")
        return replace(state, buffer=buffer.set_priorities(state.buffer, sample, priorities))

    def _read_steps(self, state: EnvReplayState, sample: Sample) -> Batch:
        ring, storage, last_row = state.buffer.ring, self._storage, sample.row
        stored = ring.read(sample.row, sample.env)
        discount = None if self.gamma is None else jnp.float32(self.gamma)
        if self.n_step > 1:
            stored, discount, last_row = extend_transitions(
                ring, replace(sample, items=stored), self.n_step, jnp.float32(self.gamma)
            )
        if stacks := self._stacks:
            stored = stacks.read(ring.frames, stored, sample.env)
        cells = last_row, sample.env
        stored = storage.with_successors(stored, ring, cells, state.newest, state.env_ids)
        steps = storage.unpack(storage.with_instances(stored, sample.env, state.env_ids))
        if discount is not None:
            discount = jnp.where(steps.terminated, 0, discount)
        return replace(
            Batch(**vars(steps)), valid=sample.valid, discount=discount, weight=sample.weight
        )

    def _checked(self, step: StateTransition) -> StateTransition:
        """With each state's instance, as a `PlayerBatch` gives it."""
        if not isinstance(step, StateTransition):
            raise ValueError(
                f"step must come from envs.advance, which keeps the states, got a "
                f"{type(step).__name__}; envs.step gives only their observations"
            )
        if isinstance(self.envs, PlayerBatch):
            return step
        return replace(
            step,
            observation=self._batch.tagged(step.observation, step.env_id),
            next_observation=self._batch.tagged(step.next_observation, step.env_id),
        )

    @property
    def _batch(self) -> PlayerBatch:
        return self.envs if isinstance(self.envs, PlayerBatch) else PlayerBatch(self.envs)

    @property
    def _buffer(self) -> Uniform:
        if self.buffer is not None:
            return self.buffer
        assert self.capacity is not None
        return Uniform(self.capacity, self._batch.num_rows)

    @property
    def _storage(self) -> Storage:
        mode = "states" if self._stacks else self.storage
        return Storage.choose(self._batch, mode, needs_successors=self.true_successors)

    @property
    def _stacks(self) -> Stacks | None:
        return Stacks.of(self._batch.envs.env) if self.storage in ("auto", "states") else None


def _with_frames(buffer_state: Any, frames: Frames) -> Any:
    return replace(buffer_state, ring=replace(buffer_state.ring, frames=frames))
