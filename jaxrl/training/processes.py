"""How several processes that train one run share numbers and arrays.

In a single process each function here does the plain thing.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

T = TypeVar("T")

_GATHER_BYTES = 2**28


def is_shared() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def gather(numbers: Sequence[int]) -> np.ndarray:
    """int64[processes, len(numbers)]. Every process must call it at the same point."""
    own = np.array(numbers, np.int64)
    if not is_shared():
        return own[None]
    # As pairs of words, since JAX would narrow 64-bit numbers.
    return np.asarray(multihost_utils.process_allgather(own.view(np.uint32))).view(np.int64)


def from_leader(number: int) -> int:
    return int(gather([number])[0, 0])


def fetch(tree: T) -> T:
    """Whole NumPy arrays on this host. Every process must call it at the same point."""

    def whole(leaf: Any) -> np.ndarray:
        if not isinstance(leaf, jax.Array) or leaf.is_fully_addressable or leaf.is_fully_replicated:
            return np.asarray(leaf)
        # In slices, because a gather puts its whole result on every device.
        rows = max(1, len(leaf) * _GATHER_BYTES // max(leaf.nbytes, 1))
        array = np.empty(leaf.shape, leaf.dtype)
        for start in range(0, len(leaf), rows):
            part = leaf if rows >= len(leaf) else leaf[start : start + rows]
            array[start : start + rows] = multihost_utils.process_allgather(part, tiled=True)
        return array

    fetched: T = jax.tree.map(whole, tree)
    return fetched
