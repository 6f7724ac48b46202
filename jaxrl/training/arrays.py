"""Pytrees as flat dicts of NumPy arrays, which is how they are hashed and stored."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jaxrl._compute.packed import repack, unpack
from jaxrl._trees import is_key, named_leaves, raw_data, replace_leaves
from jaxrl.training import processes

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


def to_arrays(tree: Any) -> Arrays:
    """The saved form: unpacked leaves by dotted path, keys as raw data, and no empty leaves."""
    fetched = jax.tree.map(lambda leaf: np.asarray(processes.fetch(raw_data(leaf))), tree)
    return {name: np.asarray(x) for name, x in named_leaves(unpack(fetched)).items() if x.size}


def from_arrays(shapes: T, arrays: Mapping[str, np.ndarray], lenient: tuple[str, ...] = ()) -> T:
    """The inverse of `to_arrays`, given the tree's `jax.eval_shape`, with any shardings.

    Args:
        lenient: Prefixes of names that may come and go. Zeros stand in for those that are missing.

    Raises:
        ValueError: The arrays belong to a tree of another structure.
    """

    def place(shape: Any, array: np.ndarray) -> jax.Array:
        leaf = _place(array, shape.sharding)
        return jax.random.wrap_key_data(leaf, dtype=shape.dtype) if is_key(shape) else leaf

    tree: T = jax.tree.map(place, shapes, on_host(shapes, arrays, lenient))
    return tree


def on_host(shapes: T, arrays: Mapping[str, np.ndarray], lenient: tuple[str, ...] = ()) -> T:
    """As `from_arrays`, with NumPy arrays for leaves, and keys as their raw data."""
    bare = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)
    saved = jax.eval_shape(lambda tree: unpack(jax.tree.map(raw_data, tree)), bare)
    wanted, leaves = named_leaves(saved), {}
    for name in arrays.keys() - wanted.keys():
        if not name.startswith(lenient):
            raise ValueError(f"{name} is stored but not expected")
    for name, shape in wanted.items():
        if name not in arrays and shape.size and not name.startswith(lenient):
            raise ValueError(f"{name} is expected but not stored")
        array = arrays[name] if name in arrays else np.zeros(shape.shape, shape.dtype)
        leaves[name] = array = _as_expected(array, shape.dtype)
        if (array.shape, array.dtype) != (shape.shape, shape.dtype):
            stored, expected = (f"{x.dtype}{list(x.shape)}" for x in (array, shape))
            raise ValueError(f"{name} is stored as {stored} but expected as {expected}")

    tree: T = repack(shapes, replace_leaves(saved, leaves))
    return tree


def is_extension(dtype: np.dtype) -> bool:
    """Whether NumPy itself lacks this type, as it does bfloat16."""
    return dtype.isbuiltin == 2


def _as_expected(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An `.npz` file keeps only the bytes of a type that NumPy lacks.

    Weights of another width than float32 are taken too: a network was always run on a cast.
    """
    if array.dtype.type is np.void:
        if is_extension(dtype) and array.itemsize == dtype.itemsize:
            return array.view(dtype)
        if array.itemsize == 2:
            array = array.view(jnp.bfloat16)
    if dtype == np.float32 and array.dtype in (jnp.bfloat16, np.float16, np.float64):
        return array.astype(dtype)
    return array


def _place(array: np.ndarray, sharding: Any) -> jax.Array:
    """A copy that can be donated. No device ever holds more than its own share."""
    if not isinstance(sharding, NamedSharding):
        placed: jax.Array = jax.device_put(np.array(array))  # `jnp.array` compiles for each shape
        return placed
    return jax.make_array_from_callback(array.shape, sharding, lambda part: np.array(array[part]))


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    """A SHA-256 over the names, dtypes, shapes and bytes of `arrays`."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        total.update(f"{name}:{array.dtype.name}{list(array.shape)}".encode())
        total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def as_json(value: Any) -> Any:
    """For JSON: the shortest decimal that names the number, and `None` if it is not finite."""
    array = np.asarray(value)
    if array.ndim:
        return [as_json(element) for element in array]
    if array.dtype.kind in "biu":
        return array.item()
    return float(str(array)) if math.isfinite(array) else None
