"""Draws cells of a `[rows, num_envs]` table in proportion to their values."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxrl._compute.hashing import hash_fractions
from jaxrl._compute.platforms import write_equal, write_largest
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env
from jaxrl.replay.ring import read_cells

# A node's children lie side by side in memory, so a level costs one cache line.
_FAN = 8


@record
class SumTree:
    """One tree over the rows of each environment, so that no shape depends on the devices.

    A parent is always summed afresh from its children, and never adjusted by a difference, so
    rounding errors do not pile up.
    """

    # float32[nodes, num_envs, _FAN], from the leaves up to one node
    levels: tuple[jax.Array, ...] = per_env(axis=1)

    @staticmethod
    def empty(rows: int, num_envs: int) -> "SumTree":
        return SumTree(tuple(jnp.zeros((n, num_envs, _FAN), jnp.float32) for n in _nodes(rows)))

    @property
    def totals(self) -> jax.Array:
        """float32[num_envs]."""
        return self.levels[-1][0].sum(axis=-1)

    def set_row(self, row: jax.Array, values: jax.Array) -> "SumTree":
        """Sets one row to `values`, float32[num_envs]."""
        levels = []
        for level in self.levels:
            row, child = jnp.divmod(row, _FAN)
            level = jax.lax.dynamic_update_slice(
                level, values[None, :, None], (row, 0 * row, child)
            )
            values = level[row].sum(axis=-1)
            levels.append(level)
        return SumTree(tuple(levels))

    def set_cells(
        self, row: jax.Array, env: jax.Array, values: jax.Array, where: jax.Array
    ) -> "SumTree":
        """Sets the cells at which `where` is true. Of repeats, the largest value stays."""
        target = jnp.where(where, env, self.levels[0].shape[1])
        levels: list[jax.Array] = []
        for level in self.levels:
            row, child = jnp.divmod(row, _FAN)
            # Above the leaves, the repeats of a node all bring the same sum.
            level = (write_equal if levels else write_largest)(level, (row, target, child), values)
            values = read_cells(level, row, env).sum(axis=-1)
            levels.append(level)
        return SumTree(tuple(levels))

    def find(self, env: jax.Array, mass: jax.Array) -> jax.Array:
        """The row at which the running sum of column `env` passes `mass`. Never an empty one."""
        return _descend(self.levels, env, mass)[0]

    def draw(self, key: jax.Array, batch_size: int) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The rows, envs and values of `batch_size` cells, with replacement."""
        totals = values = self.totals
        across = []  # a tree over the environments, with a single column
        for nodes in _nodes(len(totals)):
            across.append(jnp.pad(values, (0, nodes * _FAN - len(values))).reshape(nodes, 1, _FAN))
            values = across[-1].sum(axis=(1, 2))
        # Two numbers, because one float32 cannot tell millions of cells apart.
        first, second = hash_fractions(key, 2, (batch_size,))
        env, _ = _descend(across, jnp.zeros(batch_size, jnp.int32), first * values[0])
        # The values come from the descent. Read apart from it, nothing would order that read before
        # the next write, and XLA would copy the leaves.
        row, value = _descend(self.levels, env, second * totals[env])
        return row, env, value


def _nodes(leaves: int) -> list[int]:
    counts = [-(-leaves // _FAN)]
    return counts if counts[0] == 1 else counts + _nodes(counts[0])


def _descend(
    levels: Sequence[jax.Array], column: jax.Array, mass: jax.Array
) -> tuple[jax.Array, jax.Array]:
    node = jnp.zeros_like(column)
    for level in reversed(levels):
        children = read_cells(level, node, column)
        # The last child that is not empty and starts at or before the mass. However the sums
        # round, that leads to a leaf that is not empty.
        chosen, start, passed = jnp.zeros_like(node), jnp.zeros_like(mass), jnp.zeros_like(mass)
        for child in range(_FAN):
            takes = (children[:, child] > 0) & (start <= mass)
            chosen, passed = jnp.where(takes, child, chosen), jnp.where(takes, start, passed)
            start += children[:, child]
        node, mass = node * _FAN + chosen, mass - passed
    return node, jnp.where(jnp.arange(_FAN) == chosen[:, None], children, 0).sum(axis=1)
