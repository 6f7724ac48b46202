"""Helpers for any pytree of arrays."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")


def is_known(*values: Any) -> bool:
    """Whether `values` can be read now, that is, none of them is traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_key(leaf: Any) -> bool:
    """Whether `leaf` is an array of typed random keys."""
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def raw_data(leaf: Any) -> Any:
    """The words of an array of keys. Any other leaf stays as it is."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def require_ordered(low: Any, high: Any) -> None:
    """Raises `ValueError` unless `low <= high` everywhere, or one of them is traced."""
    if is_known(low, high) and not np.all(np.asarray(low) <= np.asarray(high)):
        raise ValueError(f"low must be at most high, got {low} and {high}")


def select(condition: jax.Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over two like pytrees; `condition` matches the leading axes of every leaf."""

    def choose(first: jax.Array, second: jax.Array) -> Any:
        if is_key(first):
            # By their bits, because JAX's reuse checker takes the result of a `where` as spent.
            bits = choose(jax.random.key_data(first), jax.random.key_data(second))
            return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(first))
        trailing = max(jnp.ndim(first), jnp.ndim(second)) - condition.ndim
        return jnp.where(condition.reshape(condition.shape + (1,) * trailing), first, second)

    chosen: T = jax.tree.map(choose, if_true, if_false)
    return chosen


def write_rows(tree: T, indices: jax.Array, where: jax.Array, rows: Any) -> T:
    """Writes `rows` at those of `indices` for which `where` holds, which must not repeat."""

    def write(leaf: jax.Array, new: Any) -> jax.Array:
        # Even the dropped rows get an index each, or a deterministic GPU would write in a loop.
        targets = jnp.where(where, indices, len(leaf) + jnp.arange(len(indices)))
        return leaf.at[targets].set(new, mode="drop", unique_indices=True)

    written: T = jax.tree.map(write, tree, rows)
    return written


def strengthen(tree: T) -> T:
    """Turns Python numbers and weakly typed arrays into ordinary arrays, which do not retrace."""

    def convert(leaf: Any) -> jax.Array:
        array = jnp.asarray(leaf)
        return jnp.asarray(array, array.dtype) if jax.typeof(array).weak_type else array

    strong: T = jax.tree.map(convert, tree)
    return strong


def stack(trees: Sequence[T]) -> T:
    """Like pytrees as one, on the host, with a new leading axis."""
    stacked: T = jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
    return stacked


def split_rows(tree: T, parts: int) -> T:
    """Turns the first axis of every leaf, even of one with no entries, into `[parts, rows]`."""
    split: T = jax.tree.map(lambda x: x.reshape(parts, len(x) // parts, *x.shape[1:]), tree)
    return split


def join_rows(tree: T) -> T:
    """The inverse of `split_rows`."""
    joined: T = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)
    return joined


def named_leaves(tree: Any) -> dict[str, Any]:
    """Maps the dotted path of each leaf, such as `env.gravity`, to the leaf."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def replace_leaves(tree: T, replacements: dict[str, Any]) -> T:
    """Replaces the leaves at the given dotted paths, without validation."""
    leaves = {**named_leaves(tree), **replacements}
    replaced: T = jax.tree.unflatten(jax.tree.structure(tree), leaves.values())
    return replaced


def size_in_bytes(tree: Any) -> int:
    """The memory that the arrays, or `jax.eval_shape` results, in `tree` take."""
    return sum(int(leaf.size) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def rows_differ(first: Any, second: Any, rows: int) -> jax.Array:
    """bool[rows]: where two like pytrees differ. A NaN equals a NaN."""

    def differs(ours: jax.Array, theirs: jax.Array) -> jax.Array:
        ours, theirs = raw_data(ours), raw_data(theirs)
        unequal: jax.Array = (ours != theirs) & ~(jnp.isnan(ours) & jnp.isnan(theirs))
        return unequal.any(axis=range(1, unequal.ndim))

    flags = jax.tree.leaves(jax.tree.map(differs, first, second))
    return functools.reduce(jnp.logical_or, flags, jnp.zeros(rows, bool))
