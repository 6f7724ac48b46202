"""The geometry of a board that wraps at its edges. A cell is `row * columns + column`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

UP, DOWN, LEFT, RIGHT = range(4)

# XLA's CPU backend vectorises sums of separate slices, but not the sum of a padded reshape.
_UNROLLED_CELLS = 256


def reverse(heading: Any) -> Any:
    """Up for down, left for right, and the other way round."""
    return heading ^ 1


def below(word: jax.Array, bound: int | jax.Array) -> jax.Array:
    """int32[]: a number in `[0, bound)` from a random uint32, for a bound under 2**16.

    It is `word * bound >> 32` in two halves, which needs no division and no 64-bit type.
    """
    size = jnp.asarray(bound, jnp.uint32)
    return (((word >> 16) * size + ((word & 0xFFFF) * size >> 16)) >> 16).astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class Board:
    rows: int
    columns: int

    @property
    def cells(self) -> int:
        """The number of cells, which also stands for "no cell"."""
        return self.rows * self.columns

    @property
    def dtype(self) -> Any:
        """The smallest type for a cell or a length. Replay holds many states."""
        return np.min_scalar_type(self.cells + 1)

    def marks(self, cell: jax.Array) -> jax.Array:
        """bool[cells]: true at `cell` alone."""
        return jnp.arange(self.cells, dtype=self.dtype) == cell.astype(self.dtype)

    def marks_any(self, cells: jax.Array) -> jax.Array:
        """bool[cells]: true at each of a few `cells`."""
        marked = self.marks(cells[0])
        for index in range(1, len(cells)):
            marked |= self.marks(cells[index])
        return marked

    def neighbor(self, cell: jax.Array, heading: jax.Array) -> jax.Array:
        """The cell one move from `cell`."""
        down = (heading == DOWN) + (heading == UP) * jnp.uint32(self.rows - 1)
        right = (heading == RIGHT) + (heading == LEFT) * jnp.uint32(self.columns - 1)
        return self._shift(cell, down, right).astype(self.dtype)

    def centered(self, grid: jax.Array, cell: jax.Array) -> jax.Array:
        """Shifts `grid`, of shape [cells], so that `cell` lies at `(rows // 2, columns // 2)`."""
        cells, columns = self.cells, self.columns
        corner = self._shift(cell, -(self.rows // 2) % self.rows, -(columns // 2) % columns)
        # One slice of the flat grid, which is faster than a gather cell by cell. Cells that run
        # over the right edge would land a row too low, so they come from one row earlier.
        laps = jnp.concatenate([grid[-columns:], grid, grid])
        window = jax.lax.dynamic_slice(laps, (corner,), (cells + columns,))
        column = np.arange(cells, dtype=np.uint32) % columns
        return jnp.where(column + corner % columns < columns, window[columns:], window[:cells])

    def _shift(self, cell: jax.Array, down: Any, right: Any) -> jax.Array:
        """Moves by less than one lap along each axis."""
        row, column = jnp.divmod(cell.astype(jnp.uint32), self.columns)
        row, column = row + down, column + right
        row = jnp.where(row >= self.rows, row - self.rows, row)
        column = jnp.where(column >= self.columns, column - self.columns, column)
        return row * self.columns + column

    def distinct_cells(self, words: Sequence[jax.Array]) -> jax.Array:
        """One uniform cell for each random word, all different, without a pass over the board."""
        chosen: list[jax.Array] = []
        ascending: list[jax.Array] = []
        for word in words:
            cell = below(word, self.cells - len(chosen))
            for taken in ascending:
                cell += cell >= taken
            chosen.append(cell)
            for index, taken in enumerate(ascending):
                ascending[index], cell = jnp.minimum(taken, cell), jnp.maximum(taken, cell)
            ascending.append(cell)
        return jnp.stack(chosen).astype(self.dtype)

    def empty_cell(
        self, word: jax.Array, empty: jax.Array, taken: Sequence[jax.Array] = ()
    ) -> jax.Array:
        """A uniform cell among those where `empty`, bool[cells], is true; `cells` if there is none.

        A few `taken` cells are left out too. The cells are packed into bit words and searched by
        population count, which is several times faster than a cumulative sum.
        """
        bits = empty.astype(jnp.uint32) << np.arange(self.cells, dtype=np.uint32) % 32
        if self.cells <= _UNROLLED_CELLS:
            sums = [bits[i : i + 32].sum(dtype=jnp.uint32) for i in range(0, self.cells, 32)]
            packed = jnp.stack(sums)
        else:
            packed = jnp.pad(bits, (0, -self.cells % 32)).reshape(-1, 32).sum(1, dtype=jnp.uint32)
        for cell in taken:  # on the words, which is cheaper than on every cell
            place = cell.astype(jnp.uint32)
            is_its_word = np.arange(len(packed), dtype=np.uint32) == place >> 5
            packed &= ~(is_its_word.astype(jnp.uint32) << (place & 31))
        counts = jnp.bitwise_count(packed).astype(jnp.int32)
        ends = jnp.sum(jnp.tri(len(packed), dtype=jnp.int32) * counts, axis=1, dtype=jnp.int32)
        rank = below(word, ends[-1])

        passed = ends <= rank
        index = jnp.sum(passed, dtype=jnp.int32)
        rank -= jnp.sum(passed * counts, dtype=jnp.int32)
        remaining = packed.at[index].get(mode="clip")
        cell = 32 * index
        for width in (16, 8, 4, 2, 1):
            lower = jnp.bitwise_count(remaining & (2**width - 1)).astype(jnp.int32)
            skip = rank >= lower
            rank -= skip * lower
            cell += skip * width
            remaining = jnp.where(skip, remaining >> width, remaining)
        return jnp.minimum(cell, self.cells).astype(self.dtype)
