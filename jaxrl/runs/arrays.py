"""Pytrees as flat dicts of NumPy arrays, which is how they are hashed and stored."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.description import named_leaves, replace_leaves

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


def to_arrays(tree: Any) -> Arrays:
    """The leaves by dotted path, with keys as their raw data. Empty leaves are left out."""
    return {
        name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for name, leaf in named_leaves(tree).items()
        if leaf.size
    }


def from_arrays(shapes: T, arrays: Mapping[str, np.ndarray]) -> T:
    """The inverse of `to_arrays`, given the tree's `jax.eval_shape`.

    Raises:
        ValueError: The arrays belong to a tree of another structure.
    """
    wanted = named_leaves(shapes)
    for name in arrays.keys() - wanted.keys():
        raise ValueError(f"{name} is stored but not expected")
    leaves = {}
    for name, shape in wanted.items():
        if shape.size and name not in arrays:
            raise ValueError(f"{name} is expected but not stored")
        leaf = jnp.array(arrays[name]) if shape.size else jnp.zeros(shape.shape, shape.dtype)
        leaves[name] = leaf = jax.random.wrap_key_data(leaf) if _is_key(shape) else leaf
        if (leaf.shape, leaf.dtype) != (shape.shape, shape.dtype):
            stored, expected = (f"{x.dtype}{list(x.shape)}" for x in (leaf, shape))
            raise ValueError(f"{name} is stored as {stored} but expected as {expected}")
    return replace_leaves(shapes, leaves)


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    """A SHA-256 over the names, dtypes, shapes and bytes of `arrays`."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        total.update(f"{name}:{array.dtype.name}{list(array.shape)}".encode())
        total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def as_json(value: Any) -> Any:
    """For JSON: the shortest decimal that names the number, and `None` if it is not finite."""
    array = np.asarray(value)
    if array.ndim:
        return [as_json(element) for element in array]
    if array.dtype.kind in "biu":
        return array.item()
    return float(str(array)) if math.isfinite(array) else None
