"""Reductions over the devices that share a run. On one device each is the identity.

They let an agent be written once. Training across devices runs its step inside `jax.shard_map`
over the axis `AXIS`, where arrays with a row for each environment hold that device's rows only.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl.core.hashing import fold
from jaxrl.core.statistics.moments import Moments

T = TypeVar("T")

AXIS = "jaxrl_envs"


def count() -> int:
    """How many devices share the step that is being traced."""
    mesh = jax.sharding.get_abstract_mesh()
    return int(mesh.shape[AXIS]) if AXIS in mesh.manual_axes else 1


def own_key(key: jax.Array) -> jax.Array:
    """A different key on each device, from one that they share."""
    return key if count() == 1 else fold(key, jax.lax.axis_index(AXIS))


def total(tree: T) -> T:
    """The sum of each leaf over the devices, as one message."""
    if count() == 1:
        return tree
    flat, unravel = ravel_pytree(tree)
    summed: T = unravel(jax.lax.psum(flat, AXIS))
    return summed


def mean(tree: T) -> T:
    """The mean of each leaf over the devices, as one message."""
    return tree if count() == 1 else total(jax.tree.map(lambda leaf: leaf / count(), tree))


def least(value: jax.Array) -> jax.Array:
    """The smallest `value` on any device."""
    smallest: jax.Array = value if count() == 1 else jax.lax.pmin(value, AXIS)
    return smallest


def everywhere(condition: jax.Array) -> jax.Array:
    """bool[]: whether `condition` holds on every device. A branch with a reduction needs this."""
    return total(condition.astype(jnp.int32)) == count()


def merge(tree: T) -> T:
    """Merges each `Moments` of one step in `tree` over the devices, in one message."""
    if count() == 1:
        return tree
    nodes, structure = jax.tree.flatten(tree, lambda node: isinstance(node, Moments))
    local = {
        index: (node.count.low, *map(_bits, (node.center[0], node.squares[0])))
        for index, node in enumerate(nodes)
        if isinstance(node, Moments)
    }
    flat, unravel = ravel_pytree(local)
    for index, (counts, *floats) in jax.vmap(unravel)(jax.lax.all_gather(flat, AXIS)).items():
        means, squares = (leaf.view(jnp.float32) for leaf in floats)
        sizes = jnp.expand_dims(counts, range(counts.ndim, means.ndim)).astype(jnp.float32)
        mean = (sizes * means).sum(0) / jnp.maximum(sizes.sum(0), 1)
        squares = (squares + sizes * (means - mean) ** 2).sum(0)
        nodes[index] = Moments.exactly(counts.sum(0, dtype=jnp.uint32), mean, squares)
    merged: T = jax.tree.unflatten(structure, nodes)
    return merged


def _bits(values: jax.Array) -> jax.Array:
    """So that floats travel beside counts, and neither is rounded."""
    return values.view(jnp.uint32)
