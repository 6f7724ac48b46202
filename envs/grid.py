"""The geometry of a board that wraps at its edges. A cell is `row * columns + column`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.platforms import slice_at
from jaxrl._trees import select

UP, DOWN, LEFT, RIGHT = range(4)

_UNROLLED_CELLS = 256
_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)
_PREFIXES = np.cumsum(_BITS, dtype=np.uint32)

_Found = tuple[jax.Array, jax.Array, jax.Array]
"""Where a drawn cell lies: the first cell of its bit word, that word, and its rank in the word."""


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
        laps = jnp.concatenate([grid[-columns:], grid, grid[:-1]])
        window = slice_at(laps, [corner], [cells + columns])
        column = np.arange(cells, dtype=np.uint32) % columns
        return jnp.where(column + corner % columns < columns, window[columns:], window[:cells])

    def _shift(self, cell: jax.Array, down: Any, right: Any) -> jax.Array:
        """Moves by less than one lap along each axis."""
        place, columns = cell.astype(jnp.uint32), np.uint32(self.columns)
        laps = jax.lax.rem(place, columns) + right >= columns
        # XLA computes a remainder once, and would repeat a cheaper formula in each loop over cells.
        return jax.lax.rem(
            place + right + (down + self.rows - laps) * columns, np.uint32(self.cells)
        )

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
        find = self._word_by_word if self.cells <= _UNROLLED_CELLS else self._all_words_at_once
        first, bits, rank = find(word, empty, [cell.astype(jnp.uint32) for cell in taken])
        # The cell sought is the first with more than `rank` empty cells up to it.
        beyond = _count(bits & _PREFIXES) > rank
        cells = jnp.where(beyond, first + np.arange(32, dtype=np.int32), self.cells)
        return cells.min().astype(self.dtype)

    def _word_by_word(self, word: jax.Array, empty: jax.Array, taken: list[jax.Array]) -> _Found:
        """For a small board. Separate words vectorise over games, and an array of them does not."""
        packed = []
        for first in range(0, self.cells, 32):
            # The last slice reaches back to be as wide as the others, which vectorises too.
            start = max(min(first, self.cells - 32), 0)
            bits = jnp.sum(empty[start : start + 32] * _BITS[: self.cells], dtype=jnp.uint32)
            packed.append(_without(taken, bits >> (first - start), first // 32))
        counts = [_count(bits) for bits in packed]
        rank = below(word, sum(counts[1:], counts[0]))
        found = jnp.int32(0), packed[0], rank
        for index in range(1, len(packed)):
            rank -= counts[index - 1]
            found = select(rank >= 0, (jnp.int32(32 * index), packed[index], rank), found)
        return found

    def _all_words_at_once(
        self, word: jax.Array, empty: jax.Array, taken: list[jax.Array]
    ) -> _Found:
        bits = empty.astype(jnp.uint32) << np.arange(self.cells, dtype=np.uint32) % 32
        packed = jnp.pad(bits, (0, -self.cells % 32)).reshape(-1, 32).sum(1, dtype=jnp.uint32)
        packed = _without(taken, packed, np.arange(len(packed), dtype=np.uint32))
        counts = _count(packed)
        ends = jnp.cumsum(counts, dtype=jnp.int32)
        rank = below(word, ends[-1])
        passed = ends <= rank
        index = jnp.sum(passed, dtype=jnp.int32)
        rank -= jnp.sum(passed * counts, dtype=jnp.int32)
        return 32 * index, packed.at[index].get(mode="clip"), rank


def _count(bits: jax.Array) -> jax.Array:
    return jax.lax.population_count(bits).astype(jnp.int32)


def _without(taken: list[jax.Array], bits: jax.Array, index: Any) -> jax.Array:
    """Clears the `taken` cells from the word at `index`, which is cheaper than from the grid."""
    for cell in taken:
        bits &= ~((cell >> 5 == index).astype(jnp.uint32) << (cell & 31))
    return bits
