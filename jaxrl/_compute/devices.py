"""Reductions over the devices that share a run. On one device each is the identity.

They let an agent be written once. Training across devices runs its step inside `jax.shard_map`
over the axis `AXIS`, where arrays with a row for each environment hold that device's rows only.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl._compute.hashing import fold

T = TypeVar("T")

AXIS = "jaxrl_envs"


def count() -> int:
    """How many devices share the step that is being traced."""
    mesh = jax.sharding.get_abstract_mesh()
    return int(mesh.shape[AXIS]) if AXIS in mesh.manual_axes else 1


def share(size: int, name: str) -> int:
    """This device's part of `size`, which must divide evenly."""
    if size % count():
        raise ValueError(f"{name} must be a multiple of the {count()} devices, got {size}")
    return size // count()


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
