"""Flashbax's buffers, inside `scan` and updated in place."""

from typing import Any, Literal

import flashbax
import jax
import jax.numpy as jnp

from experiments.benchmarks.peers import workloads
from experiments.benchmarks.peers.workloads import BATCH, LENGTH, NUM_ENVS
from experiments.benchmarks.worker import Work


def operations(kind: Literal["uniform", "sequence", "prioritized"], capacity: int) -> Work:
    """Single items are trajectories of length 1, as in its item buffer, with a row for each env."""
    length = LENGTH if kind == "sequence" else 1
    sizes = {
        "add_batch_size": NUM_ENVS,
        "sample_batch_size": BATCH // length,
        "sample_sequence_length": length,
        "period": 1,
        "min_length_time_axis": length,
        "max_length_time_axis": capacity // NUM_ENVS,
    }
    if kind == "prioritized":
        buffer = flashbax.make_prioritised_trajectory_buffer(**sizes, device=jax.default_backend())
    else:
        buffer = flashbax.make_trajectory_buffer(**sizes)

    def add(state: Any, row: Any) -> Any:
        return buffer.add(state, jax.tree.map(lambda leaf: leaf[:, None], row))

    def sample(key: jax.Array, state: Any) -> Any:
        batch = buffer.sample(state, key)
        if kind == "prioritized":
            priorities = batch.experience["reward"][:, 0] + 1e-6
            state = buffer.set_priorities(state, batch.indices, priorities)
        return state, batch

    return workloads.buffer_operations(buffer.init, add, sample, capacity)


def snake_bytes(state_bytes: int | None = None) -> Work:
    """No work, and the fact `bytes_per_transition`: a flat buffer's, for 7 × 11 Snake's planes.

    The flat buffer keeps each observation once, and pairs it with the next when it samples.
    With `state_bytes` it keeps that many bytes in place of the planes, as a user could arrange.
    """
    capacity = 1024 * NUM_ENVS
    buffer = flashbax.make_flat_buffer(capacity, BATCH, BATCH, add_batch_size=NUM_ENVS)
    example = {
        "observation": jnp.zeros((7, 11, 5), jnp.float32),
        "action": jnp.int32(0),
        "reward": jnp.float32(0),
        "done": jnp.bool(False),
    }
    if state_bytes is not None:
        example["observation"] = jnp.zeros(state_bytes, jnp.uint8)
    leaves = jax.tree.leaves(jax.eval_shape(buffer.init, example).experience)
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    return Work(lambda: None, 1, facts={"bytes_per_transition": size / capacity})
