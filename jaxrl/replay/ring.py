"""The storage that every buffer shares: `[time, env]` arrays with one write head."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count
from jaxrl._compute.hashing import hash_integers
from jaxrl._compute.layout import Layout
from jaxrl._compute.packed import Packed
from jaxrl._trees import named_leaves, strengthen
from jaxrl.core.description import Description, record, static
from jaxrl.core.per_env import per_env
from jaxrl.replay.blocks import Blocks, empty_blocks, from_blocks, to_blocks
from jaxrl.replay.items import marked, read_field

_INVALID, _VALID, _LAST = range(3)
_SAVED_AS_THEY_ARE = ("marks", "head", "size", "frames")


@record
class Sample:
    """A batch drawn from a buffer. Every leaf has the batch as its first axis."""

    items: Any  # if they have a field or an entry `valid`, it is the one below
    valid: jax.Array  # bool[batch], or [batch, length] for windows. Other rows are not data.
    weight: jax.Array  # float32[batch]: for the loss; 1 unless prioritised, and 0 where invalid
    row: jax.Array  # int32[batch]: where in the ring each item, or window's start, lies
    env: jax.Array  # int32[batch]

    @staticmethod
    def of(
        items: Any, valid: jax.Array, weight: jax.Array, row: jax.Array, env: jax.Array
    ) -> "Sample":
        """From items as they were stored, whose own `valid` may say otherwise."""
        return Sample(marked(items, valid), valid, weight, row, env)


@record
class Ring(Packed):
    """A row's age counts from 0, the oldest row, to `size - 1`, the newest."""

    blocks: Blocks = per_env(axis=1)  # the items, [rows, num_envs, ...]
    # uint8[rows, num_envs]: invalid, valid, or valid and its episode's last
    marks: jax.Array = per_env(axis=1)
    head: jax.Array  # int32[]: the row that is written next
    size: jax.Array  # int32[]: rows written, up to `rows`
    layout: Layout = static()
    frames: Any = None  # what the items point into, if they are no more than places

    @staticmethod
    def empty(example: Any, rows: int, num_envs: int) -> "Ring":
        layout, cells = Layout.of(example), (rows, num_envs)
        marks = jnp.full(cells, _INVALID, jnp.uint8)
        return Ring(empty_blocks(layout, cells), marks, jnp.int32(0), jnp.int32(0), layout)

    @property
    def rows(self) -> int:
        return self.marks.shape[0]

    @property
    def num_envs(self) -> int:
        return self.marks.shape[1]

    @property
    def items(self) -> Any:
        """A copy of everything stored, with leaves `[rows, num_envs, ...]`."""
        return from_blocks(self.layout, self.blocks, self.marks.shape)

    def unpacked(self) -> dict[str, Any]:
        items = from_blocks(self.layout, self.blocks, self.marks.shape, raw_keys=True)
        return {"items": items} | {name: getattr(self, name) for name in _SAVED_AS_THEY_ARE}

    def repacked(self, unpacked: dict[str, Any]) -> "Ring":
        blocks = to_blocks(self.layout, unpacked["items"], self.marks.shape)
        others = {name: unpacked[name] for name in _SAVED_AS_THEY_ARE}
        return Ring(blocks, layout=self.layout, **others)

    def append(self, items: Any, valid: Any = None, ends: Any = None) -> "Ring":
        """Writes one row over the oldest. Under `jit` that happens in place."""
        self._check(items)
        valid, ends = self.flags(items, valid, ends)
        marks = jnp.where(valid, jnp.where(ends, _LAST, _VALID), _INVALID).astype(jnp.uint8)
        blocks, marks = jax.tree.map(
            lambda array, row: write_row(array, self.head, row),
            (self.blocks, self.marks),
            (to_blocks(self.layout, strengthen(items), marks.shape), marks),
        )
        head = jnp.where(self.head + 1 == self.rows, 0, self.head + 1)
        size = jnp.minimum(self.size + 1, self.rows)
        return Ring(blocks, marks, head, size, self.layout, self.frames)

    def break_off(self, where: jax.Array, keep: Any) -> "Ring":
        """Ends windows at the newest row in the columns of `where`, bool[num_envs].

        Those items become invalid too, but for the columns of `keep`.
        """
        row = self.row_of(self.size - 1)
        marks = self.marks[row]
        ended = jnp.where(keep & (marks != _INVALID), _LAST, _INVALID).astype(marks.dtype)
        changed = jnp.where(where, ended, marks)
        return dataclasses.replace(self, marks=write_row(self.marks, row, changed))

    def flags(self, items: Any, valid: Any, ends: Any) -> tuple[jax.Array, jax.Array]:
        """`valid` and `ends` for a row. Those not given are `items.valid` and `items.done`."""

        def flag(name: str, given: Any, attribute: str, default: bool) -> jax.Array:
            value = read_field(items, attribute) if given is None else given
            is_entry = given is None and isinstance(items, Mapping)
            if is_entry and getattr(value, "shape", None) != (self.num_envs,):
                value = None  # it is no flag, whatever its name
            array = jnp.asarray(default if value is None else value, bool)
            if array.shape not in ((), (self.num_envs,)):
                raise ValueError(f"{name} must have shape ({self.num_envs},), got {array.shape}")
            return jnp.broadcast_to(array, (self.num_envs,))

        return flag("valid", valid, "valid", True), flag("ends", ends, "done", False)

    def row_of(self, age: Any) -> jax.Array:
        """The row of an age from 0 to `size`."""
        row = self.head - self.size + age
        return jnp.where(row < 0, row + self.rows, row)

    def age_of(self, row: jax.Array) -> jax.Array:
        return (row - self.head + self.size) % self.rows

    def draw(self, key: jax.Array, batch_size: int) -> Sample:
        """Uniform indices among all the cells written, without items. It ignores validity."""
        size = jnp.maximum(self.size, 1)
        rank = hash_integers(key, (batch_size,), size * self.num_envs)
        row, valid = self.row_of(jax.lax.rem(rank, size)), jnp.full(batch_size, self.size > 0)
        return Sample(None, valid, valid.astype(jnp.float32), row, jax.lax.div(rank, size))

    def read(self, row: jax.Array, env: jax.Array) -> Any:
        shape = jnp.broadcast_shapes(jnp.shape(row), jnp.shape(env))
        blocks = jax.tree.map(lambda array: read_cells(array, row, env), self.blocks)
        return from_blocks(self.layout, blocks, shape)

    def is_valid(self, row: jax.Array, env: jax.Array) -> jax.Array:
        return read_cells(self.marks, row, env) != _INVALID

    def window(self, row: jax.Array, env: jax.Array, length: int) -> tuple[Any, jax.Array]:
        """`length` consecutive items from each start, `[batch, length]`, and which belong.

        A window belongs up to its episode's end or the newest row, both included, or up to the
        first invalid item.
        """
        offsets = jnp.arange(length, dtype=jnp.int32)
        rows, envs = (row[:, None] + offsets) % self.rows, env[:, None]
        marks = read_cells(self.marks, rows, envs)
        # An invalid item is the first not to belong, and so is the item after an ending.
        gaps = jnp.where(marks == _INVALID, offsets, jnp.where(marks == _LAST, offsets + 1, length))
        first_gap = jnp.minimum(gaps.min(axis=1), self.size - self.age_of(row))[:, None]
        return self.read(rows, envs), offsets < first_gap

    def _check(self, items: Any) -> None:
        example = jax.tree.unflatten(self.layout.structure, self.layout.leaves)
        stored, given = named_leaves(example), named_leaves(items)
        for name in stored.keys() ^ given.keys():
            fault = "is missing" if name in stored else "was not in the example"
            raise ValueError(
                f"items must match the example given to init, but {_leaf(name)} {fault}"
            )
        if (wanted := self.layout.structure) != (got := jax.tree.structure(items)):
            raise ValueError(f"items must have the structure {wanted}, got {got}")
        for name, array in stored.items():
            leaf, shape = jax.typeof(given[name]), (self.num_envs, *array.shape)
            if (leaf.shape, leaf.dtype) != (shape, array.dtype):
                raise ValueError(
                    f"items: {_leaf(name)} must be {array.dtype}{list(shape)}, with one "
                    f"row for each environment, got {leaf.dtype}{list(leaf.shape)}"
                )


def _leaf(name: str) -> str:
    return f"the leaf {name}" if name else "the item"


def write_row(array: jax.Array, row: jax.Array, values: jax.Array) -> jax.Array:
    written: jax.Array = jax.lax.dynamic_update_index_in_dim(
        array, values, row, 0, allow_negative_indices=False
    )
    return written


def read_cells(array: jax.Array, row: jax.Array, env: jax.Array) -> jax.Array:
    return array.at[row, env].get(mode="promise_in_bounds", wrap_negative_indices=False)


@dataclasses.dataclass(frozen=True)
class Buffer(Description):
    """The sizes that every buffer has.

    Attributes:
        capacity: Items kept, in `max(capacity // num_envs, 1)` rows.
        num_envs: Items that each `add` brings, one for each environment.
        ready_at: Valid items that must be stored before sampling yields any.
    """

    capacity: Count = static()
    num_envs: Count = static(1)
    ready_at: Count = static(1, kw_only=True)

    has_priorities: ClassVar[bool] = False
    """Whether it has `set_priorities`, and its `sample` takes `beta`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        most = self.rows * self.num_envs
        if self.ready_at > most:
            raise ValueError(f"ready_at must be at most the {most} items kept, got {self.ready_at}")

    @property
    def rows(self) -> int:
        return max(self.capacity // self.num_envs, 1)
