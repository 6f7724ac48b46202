"""Draws uniformly from a subset of a ring, without a pass over it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.hashing import hash_integers
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env
from jaxrl.replay.ring import Ring, read_cells, write_row


@record
class Pool:
    """Running counts, for each environment, of the items that are members.

    The counts wrap around in the smallest unsigned type that holds the number of rows. Only their
    differences are used, and those stay exact.
    """

    before: jax.Array = per_env(axis=1)  # [rows, num_envs]: members added before this row
    total: jax.Array = per_env()  # [num_envs]: members added so far

    @staticmethod
    def empty(rows: int, num_envs: int) -> "Pool":
        dtype = np.min_scalar_type(rows)
        return Pool(jnp.zeros((rows, num_envs), dtype), jnp.zeros(num_envs, dtype))

    def append(self, row: jax.Array, members: jax.Array) -> "Pool":
        """Records `members`, bool[num_envs], for the ring's newly written `row`."""
        return Pool(write_row(self.before, row, self.total), self.total + members)

    def counts(self, ring: Ring, start: Any = 0, stop: Any = None) -> jax.Array:
        """int32[num_envs]: the members with an age in `[start, stop)`, by default all."""

        def before(age: Any) -> jax.Array:
            return jnp.where(age >= ring.size, self.total, self.before[ring.row_of(age)])

        last = self.total if stop is None else before(jnp.maximum(stop, start))
        return (last - before(start)).astype(jnp.int32)

    def draw(
        self, key: jax.Array, ring: Ring, batch_size: int, start: Any = 0, stop: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """The rows and envs of uniform members with an age in `[start, stop)`, with replacement.

        If there is none, they point at some cell of the ring.
        """
        counts = self.counts(ring, start, stop)
        span = jnp.maximum((ring.size if stop is None else stop) - start, 1)
        total = counts.sum(dtype=jnp.int32)
        rank = hash_integers(key, (batch_size,), jnp.maximum(total, 1))

        def divide() -> tuple[jax.Array, jax.Array]:
            return jax.lax.rem(rank, span), jax.lax.div(rank, span)

        def search() -> tuple[jax.Array, jax.Array]:
            ends = jnp.cumsum(counts, dtype=jnp.int32)
            env = jnp.searchsorted(ends[:-1], rank, side="right").astype(jnp.int32)
            wanted = rank - (ends - counts)[env]
            base = read_cells(self.before, ring.row_of(start), env)

            # The member sought is in the newest row that has at most `wanted` members before it.
            def halve(step: jax.Array, offset: jax.Array) -> jax.Array:
                probe = jnp.minimum(offset + (1 << (levels - 1 - step)), span - 1).astype(jnp.int32)
                passed = read_cells(self.before, ring.row_of(start + probe) % ring.rows, env) - base
                return jnp.where(passed.astype(jnp.int32) <= wanted, probe, offset)

            levels = ring.rows.bit_length()
            return jax.lax.fori_loop(0, levels, halve, jnp.zeros_like(rank)), env

        # Both give the same answer when every cell is a member; the search is for when some is not.
        offset, env = jax.lax.cond(total == span * ring.num_envs, divide, search)
        return ring.row_of(start + offset) % ring.rows, env
