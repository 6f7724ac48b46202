"""Pytrees as flat dicts of NumPy arrays, which is how they are hashed and stored."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jaxrl.core.description import named_leaves, replace_leaves
from jaxrl.runs import cluster

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


def to_arrays(tree: Any) -> Arrays:
    """The leaves by dotted path, with keys as their raw data. Empty leaves are left out."""
    return {
        name: np.asarray(cluster.fetch(jax.random.key_data(leaf) if _is_key(leaf) else leaf))
        for name, leaf in named_leaves(tree).items()
        if leaf.size
    }


def from_arrays(shapes: T, arrays: Mapping[str, np.ndarray]) -> T:
    """The inverse of `to_arrays`, given the tree's `jax.eval_shape`, with any shardings.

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
        raw = jax.eval_shape(jax.random.key_data, shape) if _is_key(shape) else shape
        array = arrays[name] if shape.size else np.zeros(raw.shape, raw.dtype)
        if (array.shape, array.dtype) != (raw.shape, raw.dtype):
            stored, expected = (f"{x.dtype}{list(x.shape)}" for x in (array, raw))
            raise ValueError(f"{name} is stored as {stored} but expected as {expected}")
        leaf = _place(array, shape.sharding)
        leaves[name] = jax.random.wrap_key_data(leaf) if _is_key(shape) else leaf
    return replace_leaves(shapes, leaves)


def _place(array: np.ndarray, sharding: Any) -> jax.Array:
    """A copy that can be donated. No device ever holds more than its own share."""
    if not isinstance(sharding, NamedSharding):
        return jnp.array(array)
    return jax.make_array_from_callback(array.shape, sharding, lambda part: np.array(array[part]))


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
