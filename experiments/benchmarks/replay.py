"""The buffers beside Flashbax's, inside `scan`.

One operation adds an item for each of 64 environments and samples 256 items, or 32 sequences of 8.
The prioritised one also sets the priorities of its sample. The buffers are full before timing.
"""

from typing import Any

import flashbax
import jax
import jax.numpy as jnp

from experiments.benchmarks.timing import Loop, race
from jaxrl import replay

NUM_ENVS, BATCH, LENGTH = 64, 256, 8
OPERATIONS = 1000
CAPACITIES = (10**4, 10**6)
KINDS = ("uniform", "sequence", "prioritized")


def items(key: jax.Array) -> dict[str, jax.Array]:
    """One row that depends on the key, at next to no cost."""
    reward = (jax.random.key_data(key)[0] % 97 + jnp.arange(NUM_ENVS)).astype(jnp.float32)
    observation = jnp.broadcast_to(reward[:, None], (NUM_ENVS, 16))
    return {"observation": observation, "action": reward.astype(jnp.int32), "reward": reward}


def as_loop(state: Any, add: Any, sample: Any, capacity: int) -> Loop:
    def step(carry: Any, key: jax.Array) -> Any:
        return sample(key, add(carry[0], items(key)))

    keys = jax.random.split(jax.random.key(0), max(OPERATIONS, capacity // NUM_ENVS + 1))
    state = jax.lax.scan(lambda state, key: (add(state, items(key)), None), state, keys)[0]
    return step, jax.jit(step)((state, None), keys[0]), keys[:OPERATIONS]


def ours(kind: str, capacity: int, example: Any) -> Loop:
    buffer: Any = {
        "uniform": replay.Uniform(capacity, NUM_ENVS),
        "sequence": replay.Sequence(capacity, NUM_ENVS, length=LENGTH),
        "prioritized": replay.Prioritized(capacity, NUM_ENVS),
    }[kind]

    def sample(key: jax.Array, state: Any) -> Any:
        batch = buffer.sample(key, state, BATCH // LENGTH if kind == "sequence" else BATCH)
        if kind == "prioritized":
            state = buffer.set_priorities(state, batch, batch.items["reward"])
        return state, batch

    return as_loop(buffer.init(example), buffer.add, sample, capacity)


def peer(kind: str, capacity: int, example: Any) -> Loop:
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
            state = buffer.set_priorities(
                state, batch.indices, batch.experience["reward"][:, 0] + 1e-6
            )
        return state, batch

    return as_loop(buffer.init(example), add, sample, capacity)


def measure() -> dict[str, Any]:
    example = jax.tree.map(lambda leaf: leaf[0], items(jax.random.key(0)))
    figures = {}
    for kind in KINDS:
        sides = {"jaxrl": ours, "flashbax": peer}
        times = race(
            {
                f"{name} {n}": side(kind, n, example)
                for n in CAPACITIES
                for name, side in sides.items()
            }
        )
        micros = {name: 1e6 * time["median"] for name, time in times.items()}
        figures[kind] = {
            "microseconds": micros,
            "ratio": [micros[f"flashbax {n}"] / micros[f"jaxrl {n}"] for n in CAPACITIES],
            "growth": micros[f"jaxrl {CAPACITIES[1]}"] / micros[f"jaxrl {CAPACITIES[0]}"],
            "spread": max(time["highest"] / time["lowest"] for time in times.values()),
        }
    return figures
