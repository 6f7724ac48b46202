"""Epochs of minibatches over one rollout, for the on-policy agents."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxrl.core import devices

Carry = TypeVar("Carry")


def check_minibatches(rollout_size: int, batch_size: int) -> None:
    """Raises `ValueError` unless minibatches of `batch_size` use a whole rollout."""
    if rollout_size % batch_size:
        sizes = [
            size for size in range(1, 2 * min(batch_size, rollout_size)) if rollout_size % size == 0
        ]
        nearest = min(sizes, key=lambda size: abs(size - batch_size))
        raise ValueError(
            f"batch_size must divide the {rollout_size} transitions of a rollout "
            f"(num_envs × rollout_steps), as {nearest} does, got {batch_size}"
        )


def scan_minibatches(
    key: jax.Array,
    update: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    rollout: Any,
    epochs: int,
    batch_size: int,
) -> tuple[Carry, Any]:
    """Scans `update(carry, minibatch)` over `rollout`, `[time, rows]`, shuffled anew each epoch."""
    flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rollout)
    size = len(jax.tree.leaves(flat)[0])
    keys = jax.random.split(devices.own_key(key), epochs)
    orders = jax.vmap(lambda key: jax.random.permutation(key, size))(keys)

    def step(carry: Carry, rows: jax.Array) -> tuple[Carry, Any]:
        return update(carry, jax.tree.map(lambda leaf: leaf[rows], flat))

    return jax.lax.scan(step, carry, orders.reshape(-1, batch_size // devices.count()))
