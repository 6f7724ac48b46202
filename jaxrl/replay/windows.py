"""Buffers that sample consecutive steps of one episode."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._checks.fields import Count, Finite, NonNegative, check
from jaxrl._checks.shapes import check_shapes
from jaxrl._compute.hashing import branch, hash_fractions
from jaxrl.core.description import record, static
from jaxrl.core.per_env import per_env
from jaxrl.core.transition import Transition
from jaxrl.replay.items import field_names, marked, read_field, with_fields
from jaxrl.replay.pool import Pool
from jaxrl.replay.ring import Ring, Sample
from jaxrl.replay.uniform import Uniform, UniformState
from jaxrl.returns import n_step_return

_OUTCOME = ("reward", "terminated", "truncated")
_OF_THE_LAST_STEP = ("terminated", "truncated", "done", "next_observation", "next_action_mask")


def n_step_transitions(
    state: UniformState, sample: Sample, n: int, gamma: ArrayLike
) -> tuple[Transition, jax.Array]:
    """Extends each sampled `Transition` over up to `n` steps, stopping at an ending.

    It works on the state of any buffer. Near the newest row there are fewer steps to take.
    A `Frame`, a named tuple or a dict with the fields of a `Transition` serves as well.

    Returns:
        Transitions with the discounted sum as their reward and the last step's successor and
        endings, and the discount for that successor's value.
    """
    check_shapes(sample.row.shape, **{"sample.valid": sample.valid})
    for name in (*_OUTCOME, "next_observation"):
        if name not in field_names(sample.items):
            raise ValueError(f"sample.items must have the field {name}, as a Transition does")
    check_shapes(
        sample.row.shape, **{f"sample.items.{x}": read_field(sample.items, x) for x in _OUTCOME}
    )
    extended, discount, _ = extend_transitions(state.ring, sample, n, gamma)
    return marked(extended, sample.valid), discount


def extend_transitions(
    ring: Ring, sample: Sample, n: int, gamma: ArrayLike
) -> tuple[Transition, jax.Array, jax.Array]:
    """The results of `n_step_transitions`, and the row of each transition's last step."""
    _require_fit("n", check("n", Count, n), ring.rows)
    window, inside = ring.window(sample.row, sample.env, n)
    rewards, terminated, truncated = (read_field(window, name) for name in _OUTCOME)
    if not isinstance(window, Transition):  # its endings may not have been stored as `ends`
        ended = jnp.logical_or(terminated, truncated)
        inside &= jnp.cumsum(ended, axis=1) == ended
    steps = jnp.maximum(inside.sum(axis=1, dtype=jnp.int32), 1)
    last_row = (sample.row + steps - 1) % ring.rows
    last = ring.read(last_row, sample.env)
    # `inside` stops at an ending already, so only the last step's flags are read from memory.
    never = jnp.zeros_like(inside.T)
    reward, discount = n_step_return(rewards.T, never, never, gamma, inside.T)
    discount = jnp.where(inside[:, 0] & read_field(last, "terminated"), 0, discount)
    latest = {x: read_field(last, x) for x in _OF_THE_LAST_STEP if x in field_names(last)}
    return with_fields(sample.items, reward=reward, **latest), discount, last_row


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sequence(Uniform):
    """Samples windows of `length` steps of one environment, `[batch, length]`.

    A window starts on a uniform valid item with `length - 1` newer rows, so it can reach the newest
    row and never crosses the write head. Steps after its episode's end are marked invalid.
    `sample` also takes the state of any other buffer.
    """

    length: Count = static()

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_fit("length", self.length, self.rows)

    def can_sample(self, state: UniformState) -> jax.Array:
        starts = state.pool.counts(state.ring, stop=self._stop(state))
        return super().can_sample(state) & jnp.any(starts > 0)

    def sample(self, key: jax.Array, state: UniformState, batch_size: int) -> Sample:
        batch_size = check("batch_size", Count, batch_size)
        row, env = state.pool.draw(key, state.ring, batch_size, stop=self._stop(state))
        return _window_sample(state, row, env, self.length, self.can_sample(state))

    def _stop(self, state: UniformState) -> jax.Array:
        return state.ring.size - self.length + 1


@record
class RewardBalancedState(UniformState):
    # The last steps of whole windows, by their reward.
    neutral: Pool
    eventful: Pool
    # int32[num_envs]: the latest valid steps without an ending, up to a window
    run: jax.Array = per_env()


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewardBalanced(Uniform):
    """Samples whole windows, `[batch, length]`, half of which end on a neutral reward.

    A fair coin picks the neutral or the other windows, or whichever kind there is, and the window
    is uniform among those. Only a window's last step may end an episode.

    Attributes:
        baseline, tolerance: A reward is neutral if it is within `tolerance` of `baseline`.
    """

    length: Count = static(4)
    baseline: Finite = 0.0
    tolerance: NonNegative = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_fit("length", self.length, self.rows)

    def reward_class(self, reward: ArrayLike) -> jax.Array:
        """int32[...]: 0 for a neutral reward, 1 for a higher one and 2 for a lower one."""
        gap = jnp.asarray(reward, jnp.float32) - jnp.float32(self.baseline)
        is_neutral = jnp.abs(gap) <= jnp.float32(self.tolerance)
        return jnp.where(is_neutral, 0, jnp.where(gap > 0, 1, 2)).astype(jnp.int32)

    def init(self, example: Any) -> RewardBalancedState:
        return RewardBalancedState(
            **vars(super().init(example)),
            neutral=Pool.empty(self.rows, self.num_envs),
            eventful=Pool.empty(self.rows, self.num_envs),
            run=jnp.zeros(self.num_envs, jnp.int32),
        )

    def add(
        self, state: Any, items: Any, *, valid: Any = None, ends: Any = None, reward: Any = None
    ) -> RewardBalancedState:
        """As `Uniform.add`. `reward`, float[num_envs], is by default that of `items`."""
        stored = super().add(state, items, valid=valid, ends=ends)
        valid, ends = state.ring.flags(items, valid, ends)
        reward = read_field(items, "reward") if reward is None else reward
        if reward is None:
            raise ValueError("reward must be given, or be a field of items")
        check_shapes(valid.shape, reward=reward)
        whole, is_neutral = valid & (state.run >= self.length - 1), self.reward_class(reward) == 0
        return RewardBalancedState(
            **vars(stored),
            neutral=state.neutral.append(state.ring.head, whole & is_neutral),
            eventful=state.eventful.append(state.ring.head, whole & ~is_neutral),
            run=jnp.where(valid & ~ends, jnp.minimum(state.run + 1, self.length), 0),
        )

    def can_sample(self, state: Any) -> jax.Array:
        has_neutral, has_eventful = self._kinds(state)
        return super().can_sample(state) & (has_neutral | has_eventful)

    def sample(self, key: jax.Array, state: Any, batch_size: int) -> Sample:
        batch_size, ring = check("batch_size", Count, batch_size), state.ring
        coin_key, neutral_key, eventful_key = branch(key, 3)
        has_neutral, has_eventful = self._kinds(state)
        coin = hash_fractions(coin_key, 1, (batch_size,))[0] < 0.5
        takes_neutral = has_neutral & (coin | ~has_eventful)
        last, env = jnp.where(
            takes_neutral,
            jnp.stack(state.neutral.draw(neutral_key, ring, batch_size, self.length - 1)),
            jnp.stack(state.eventful.draw(eventful_key, ring, batch_size, self.length - 1)),
        )
        row = (last - self.length + 1) % ring.rows
        return _window_sample(state, row, env, self.length, self.can_sample(state))

    def _kinds(self, state: RewardBalancedState) -> list[jax.Array]:
        # A window that ends in one of the oldest rows has lost its start.
        pools = (state.neutral, state.eventful)
        return [jnp.any(pool.counts(state.ring, self.length - 1) > 0) for pool in pools]


def _window_sample(
    state: UniformState, row: jax.Array, env: jax.Array, length: int, ready: jax.Array
) -> Sample:
    items, inside = state.ring.window(row, env, length)
    valid = inside & ready
    return Sample.of(items, valid, valid[:, 0].astype(jnp.float32), row, env)


def _require_fit(name: str, length: int, rows: int) -> None:
    if length > rows:
        raise ValueError(
            f"{name} must be at most the {rows} steps kept for each environment "
            f"(capacity // num_envs), got {length}"
        )
