import tracemalloc

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl._compute.layout import Layout
from jaxrl._compute.scans import scan_packed
from jaxrl.replay import Uniform
from jaxrl.replay.blocks import block_widths
from jaxrl.training.arrays import from_arrays, to_arrays

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "bfloat16", "float32", "complex64"]


def random_items(seed, batch):
    """Leaves of random types and shapes, with every bit of an integer in use."""
    rng, items = np.random.default_rng(seed), {}
    for index in range(rng.integers(1, 8)):
        shape = (*batch, *[(), (0,), (3,), (2, 5), (141,)][rng.integers(5)])
        dtype = jnp.dtype(rng.choice(DTYPES))
        values = rng.integers(2 if dtype.kind == "b" else 2**32, size=shape)
        items[f"leaf{index}"] = values.astype(dtype)
    return items


@pytest.mark.parametrize("seed", range(8))
def test_items_come_back_as_they_were_and_the_host_packs_like_the_device(seed):
    items = random_items(seed, (2, 3))
    layout = Layout.of(jax.tree.map(lambda leaf: leaf[0, 0], items))
    on_host = layout.pack(items, (2, 3))
    on_device = jax.jit(lambda items: layout.pack(items, (2, 3)))(items)
    assert all(isinstance(vector, np.ndarray) for vector in on_host)
    chex.assert_trees_all_equal(on_host, on_device, strict=True)
    for found in (
        layout.unpack(on_host, (2, 3)),
        jax.jit(lambda vectors: layout.unpack(vectors, (2, 3)))(on_device),
    ):
        chex.assert_trees_all_equal(found, items, strict=True)


def test_blocks_have_only_widths_that_fit_a_tile_and_waste_little():
    for width in range(1, 600):
        widths = block_widths(width)
        assert width <= sum(widths) <= width + 4
        assert all(n in (1, 8, 16, 24, 32) or n % 128 == 0 for n in widths)
        assert len(widths) <= 8


@pytest.mark.parametrize("members", [(), (2,)])
def test_replay_is_saved_leaf_by_leaf_whatever_its_layout(members):
    buffer = Uniform(6, 3)

    def fill(key):
        keys = jax.random.split(key, 3)
        row = {"key": keys, "flag": jnp.array([True, False, True]), "x": jnp.arange(-1, 2)}
        return buffer.add(buffer.init(jax.tree.map(lambda leaf: leaf[0], row)), row)

    key = jax.random.split(jax.random.key(0, impl="rbg"), members or ())
    state = jax.jit(jax.vmap(fill) if members else fill)(key)
    arrays = to_arrays(state)
    assert arrays["ring.items.x"].reshape(-1, 2, 3)[-1].tolist() == [[-1, 0, 1], [0, 0, 0]]
    assert arrays["ring.items.flag"].dtype == bool
    assert arrays["ring.items.key"].shape == (*members, 2, 3, 4)
    assert not any("blocks" in name for name in arrays)
    chex.assert_trees_all_equal(from_arrays(jax.eval_shape(lambda: state), arrays), state)


def test_gradients_pass_through_replay():
    buffer = Uniform(1)

    def total(reward):
        state = buffer.init({"reward": 0.0, "seen": jnp.zeros(9), "action": 0})
        row = {"reward": reward[None], "seen": jnp.ones((1, 9)), "action": jnp.ones(1, int)}
        return buffer.sample(jax.random.key(0), buffer.add(state, row), 5).items["reward"].sum()

    assert jax.jit(jax.grad(total))(jnp.float32(2)) == 5


def test_a_packed_scan_gives_what_a_plain_one_does():
    def step(total, row):
        return total + row["leaf0"].size, (row, total, None)

    rows = random_items(3, (4, 2)) | {"wide": np.ones((4, 2, 30), np.float32)}
    found = jax.jit(lambda rows: scan_packed(step, jnp.int32(0), rows))(rows)
    chex.assert_trees_all_equal(found, jax.lax.scan(step, jnp.int32(0), rows), strict=True)


def test_saving_and_restoring_replay_take_one_copy_of_it_on_the_host():
    ring = jax.device_get(Uniform(40_000, 4).init(jnp.zeros(1000, jnp.uint8)).ring)
    pixels = np.random.default_rng(0).integers(256, size=(10_000, 4, 1000), dtype=np.uint8)
    saved = ring.unpacked() | {"items": pixels}
    tracemalloc.start()
    try:
        found = ring.repacked(saved).unpacked()["items"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, pixels)
    assert peak < 2.3 * pixels.nbytes  # the packed copy and the unpacked one
