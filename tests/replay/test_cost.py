"""Guards the cost of the buffers by the structure of their programs, not by the clock."""

import jax
import jax.numpy as jnp
import pytest

from jaxrl._trees import size_in_bytes
from jaxrl.replay import Prioritized, RewardBalanced, Sequence, Uniform
from tests.memory import temporary_bytes

ENVS = 10
KINDS = {
    "uniform": lambda capacity: Uniform(capacity, ENVS),
    "sequence": lambda capacity: Sequence(capacity, ENVS, length=4),
    "prioritized": lambda capacity: Prioritized(capacity, ENVS),
    "balanced": lambda capacity: RewardBalanced(capacity, ENVS),
}


@pytest.mark.parametrize("seeds", [None, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_a_million_items_are_written_in_place(kind, seeds):
    buffer = KINDS[kind](10**6)

    def step(state, key):
        state = buffer.add(state, {"reward": jnp.ones(ENVS), "pixels": jnp.ones((ENVS, 8))})
        sample = buffer.sample(key, state, 16)
        if kind == "prioritized":
            state = buffer.set_priorities(state, sample, sample.items["reward"])
        return state, sample

    def start(key):
        return buffer.init({"reward": 0.0, "pixels": jnp.zeros(8)}), jax.random.split(key, 3)

    def run(state, keys):
        return jax.lax.scan(step, state, keys)

    key = jax.random.key(0)
    if seeds:
        start, run, key = jax.vmap(start), jax.vmap(run), jax.random.split(key, seeds)
    state, keys = jax.eval_shape(start, key)
    assert size_in_bytes(state) > 40e6
    # Less than a copy of even the smallest array, the flags, would take.
    assert temporary_bytes(run, state, keys) < 100_000
