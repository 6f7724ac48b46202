"""Packs the leaves of a pytree side by side, so that a batch moves in a few copies.

Writing or gathering each leaf alone costs a GPU a launch and a CPU a cache miss for every leaf.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.platforms import kept_whole
from jaxrl._trees import is_key, raw_data, strengthen

_WORD, _BYTE = np.dtype(np.uint32), np.dtype(np.uint8)
_STORED_AS: dict[str, np.dtype] = {"bool": _BYTE, "int8": _BYTE, "int32": _WORD}


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the leaves of one item lie in a few vectors, one for each dtype.

    Bytes, flags, 32-bit integers and keys share one vector of uint32 words. Floats keep their
    type, so gradients pass through. The methods take any leading axes, and NumPy arrays too.
    """

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @staticmethod
    def of(example: Any) -> "Layout":
        leaves, structure = jax.tree.flatten(jax.eval_shape(strengthen, example))
        return Layout(structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))

    @property
    def widths(self) -> dict[np.dtype, int]:
        """The length of the vector of each dtype, in the order of `pack`."""
        sizes = {dtype: sum(sizes.values()) for dtype, sizes in self._groups().items()}
        if _BYTE in sizes:
            sizes[_WORD] = sizes.get(_WORD, 0) + -(-sizes.pop(_BYTE) // 4)
        return sizes

    def pack(self, items: Any, batch: tuple[int, ...]) -> list[Any]:
        """`[*batch, width]` for each of `widths`. Keys may be given as their raw data."""
        leaves = [raw_data(x) for x in jax.tree.leaves(items)]
        xp = namespace(leaves)
        parts = {
            dtype: [xp.reshape(leaves[i], (*batch, n)).astype(dtype) for i, n in sizes.items()]
            for dtype, sizes in self._groups().items()
        }
        if _BYTE in parts:
            parts.setdefault(_WORD, []).append(_to_words(_join_bytes(parts.pop(_BYTE))))
        return [xp.concatenate(parts[dtype], -1) for dtype in self.widths]

    def unpack(self, vectors: Sequence[Any], batch: tuple[int, ...], raw_keys: bool = False) -> Any:
        """The inverse of `pack`. It ignores anything beyond a vector's width."""
        groups, rows = self._groups(), dict(zip(self.widths, vectors, strict=True))
        if _BYTE in groups:
            first = sum(groups.get(_WORD, {}).values())
            rows[_BYTE] = _to_bytes(rows[_WORD][..., first : self.widths[_WORD]])
        leaves, xp = [], namespace(vectors)
        starts = {
            index: (dtype, start)
            for dtype, sizes in groups.items()
            for index, start in zip(sizes, itertools.accumulate([0, *sizes.values()]), strict=False)
        }
        for index, wanted in enumerate(self.leaves):
            raw = _raw(wanted)
            if index in starts:
                dtype, start = starts[index]
                flat = rows[dtype][..., start : start + raw.size]
                leaf = flat.reshape((*batch, *raw.shape)).astype(raw.dtype, copy=False)
            else:
                leaf = xp.zeros((*batch, *raw.shape), raw.dtype)
            if is_key(wanted) and not raw_keys:
                leaf = jax.random.wrap_key_data(leaf, dtype=wanted.dtype)
            leaves.append(leaf)
        return jax.tree.unflatten(self.structure, leaves)

    def _groups(self) -> dict[np.dtype, dict[int, int]]:
        """For each dtype that leaves are stored as, the size of each such leaf, by its index."""
        groups: dict[np.dtype, dict[int, int]] = {}
        for index, leaf in enumerate(map(_raw, self.leaves)):
            if size := math.prod(leaf.shape):
                groups.setdefault(_STORED_AS.get(leaf.dtype.name, leaf.dtype), {})[index] = size
        return groups


def namespace(arrays: Any) -> Any:
    """NumPy if `arrays` are all on the host, so that they stay there, and else `jax.numpy`."""
    leaves = jax.tree.leaves(arrays)
    return np if leaves and all(isinstance(leaf, np.ndarray) for leaf in leaves) else jnp


def _raw(leaf: jax.ShapeDtypeStruct) -> Any:
    return jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf


def _join_bytes(parts: list[Any]) -> Any:
    if namespace(parts) is np:
        return np.concatenate(parts, -1)
    # Cut up and fused into its readers, a concatenation would branch at every entry.
    return kept_whole(jnp.concatenate(parts, -1))


def _to_words(values: Any) -> Any:
    """Each quarter of the bytes takes one place in the words, which needs no axis of four."""
    xp, size = namespace(values), values.shape[-1]
    padded = xp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -size % 4)])
    first, second, third, fourth = (part.astype(_WORD) for part in xp.split(padded, 4, -1))
    return first | second << 8 | third << 16 | fourth << 24


def _to_bytes(words: Any) -> Any:
    quarters = [(words >> shift).astype(_BYTE) for shift in (0, 8, 16, 24)]
    return _join_bytes(quarters)
