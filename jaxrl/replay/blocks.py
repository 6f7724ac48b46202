"""Cuts packed items into arrays of the widths that a TPU keeps in place.

A TPU stores an array in tiles of 8 × 128. When the last axis fits them badly, its compiler chooses
one order of axes for an argument and another inside the loop, and copies all of replay between the
two at every call. It does not for a multiple of 128, for 8 or 32, or without a last axis. The
widths 16 and 24 are taken to be like their neighbours.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.layout import Layout, namespace
from jaxrl._compute.platforms import read_first
from jaxrl._trees import size_in_bytes

_SLICE_BYTES = 2**20

Blocks = tuple[tuple[Any, ...], ...]
"""For each vector of a `Layout`, arrays `[*cells, width]`, or `[*cells]` for a width of 1."""


def block_widths(width: int) -> list[int]:
    """Widths that add up to `width`, or to at most 4 more."""
    eights, singles = divmod(width + 4, 8)
    wide, narrow = divmod(8 * eights, 128)
    widths = [128 * wide, *[32] * (narrow // 32), narrow % 32, *[1] * (singles - 4)]
    return [width for width in widths if width]


def empty_blocks(layout: Layout, cells: tuple[int, ...]) -> Blocks:
    return tuple(
        tuple(jnp.zeros(cells + (n,) * (n > 1), dtype) for n in block_widths(width))
        for dtype, width in layout.widths.items()
    )


def to_blocks(layout: Layout, items: Any, cells: tuple[int, ...]) -> Blocks:
    def cut(vector: Any) -> tuple[Any, ...]:
        widths = block_widths(vector.shape[-1])
        padding = [(0, 0)] * (vector.ndim - 1) + [(0, sum(widths) - vector.shape[-1])]
        xp = namespace(vector)
        padded = xp.pad(vector if xp is np else read_first(vector), padding)
        return tuple(
            padded[..., end - n : end] if n > 1 else padded[..., end - 1]
            for n, end in zip(widths, itertools.accumulate(widths), strict=True)
        )

    blocks: Blocks = _in_slices(lambda x, at: tuple(map(cut, layout.pack(x, at))), items, cells)
    return blocks


def from_blocks(
    layout: Layout, blocks: Blocks, cells: tuple[int, ...], raw_keys: bool = False
) -> Any:
    def join(parts: tuple[Any, ...], cells: tuple[int, ...]) -> Any:
        columns = [part if part.ndim > len(cells) else part[..., None] for part in parts]
        return namespace(parts).concatenate(columns, -1) if len(columns) > 1 else columns[0]

    def unpack(blocks: Blocks, cells: tuple[int, ...]) -> Any:
        return layout.unpack([join(parts, cells) for parts in blocks], cells, raw_keys)

    return _in_slices(unpack, blocks, cells)


def _in_slices(
    convert: Callable[[Any, tuple[int, ...]], Any], tree: Any, cells: tuple[int, ...]
) -> Any:
    """`convert(tree, cells)`. NumPy fuses nothing, so it goes a slice at a time to bound memory."""
    if namespace(tree) is not np:
        return convert(tree, cells)
    count = math.prod(cells)
    results: list[np.ndarray] = []
    flat = jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[len(cells) :]), tree)
    stride = max(count * _SLICE_BYTES // max(size_in_bytes(tree), 1), 1)
    for start in range(0, count, stride):
        rows = slice(start, start + stride)
        part = convert(jax.tree.map(operator.itemgetter(rows), flat), (len(range(count)[rows]),))
        leaves, structure = jax.tree.flatten(part)
        results = results or [np.empty((count, *x.shape[1:]), x.dtype) for x in leaves]
        for result, leaf in zip(results, leaves, strict=True):
            result[rows] = leaf
    return jax.tree.unflatten(structure, [x.reshape(*cells, *x.shape[1:]) for x in results])
