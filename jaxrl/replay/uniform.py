"""Uniform replay."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, check
from jaxrl.core.description import record
from jaxrl.replay.pool import Pool
from jaxrl.replay.ring import Buffer, Ring, Sample


@record
class UniformState:
    ring: Ring
    pool: Pool  # the valid items


@dataclasses.dataclass(frozen=True)
class Uniform(Buffer):
    """A circular buffer that samples its valid items uniformly, with replacement."""

    def init(self, example: Any) -> UniformState:
        """An empty buffer for items like `example`, which has no batch axis."""
        ring = Ring.empty(example, self.rows, self.num_envs)
        return UniformState(ring, Pool.empty(self.rows, self.num_envs))

    def add(
        self, state: UniformState, items: Any, *, valid: Any = None, ends: Any = None
    ) -> UniformState:
        """Stores one item for each environment, over the oldest.

        Args:
            items: Like the example, with a leading axis of `num_envs`.
            valid: bool[num_envs]. Invalid items are stored and never sampled. By default
                the field or entry `valid` of `items`, as a `Transition` has, or else all.
            ends: bool[num_envs]. Windows stop at these. By default their `done`, or else none.

        Raises:
            ValueError: A leaf differs from the example in place, shape or dtype.
        """
        valid, ends = state.ring.flags(items, valid, ends)
        ring = state.ring.append(items, valid, ends)
        return UniformState(ring, state.pool.append(state.ring.head, valid))

    def can_sample(self, state: UniformState) -> jax.Array:
        """bool[]: whether `ready_at` valid items are stored."""
        return state.pool.counts(state.ring).sum() >= self.ready_at

    def sample(self, key: jax.Array, state: UniformState, batch_size: int) -> Sample:
        """Draws `batch_size` items. All are marked invalid until `can_sample`."""
        row, env = state.pool.draw(key, state.ring, check("batch_size", Count, batch_size))
        valid = jnp.broadcast_to(self.can_sample(state), row.shape)
        return Sample.of(state.ring.read(row, env), valid, valid.astype(jnp.float32), row, env)
