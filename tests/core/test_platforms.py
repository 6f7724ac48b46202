"""The forms that only an accelerator takes, run here against plain NumPy."""

import functools
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl._compute import choices, platforms
from jaxrl.networks import MLP


@pytest.mark.parametrize(("shape", "sizes"), [((23,), (7,)), ((9, 12), (5, 4)), ((3,), (3,))])
def test_a_slice_by_selects_is_the_slice_at_every_start(shape, sizes):
    array = np.arange(np.prod(shape)).reshape(shape)
    ranges = (range(n - size + 1) for n, size in zip(shape, sizes, strict=True))
    starts = np.array(list(itertools.product(*ranges)))
    found = jax.vmap(lambda start: platforms.slice_by_selects(array, tuple(start), sizes))(starts)
    wanted = [array[tuple(map(slice, start, start + sizes))] for start in starts]
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("form", [platforms.sums_by_steps, platforms.sums_by_doubling])
@pytest.mark.parametrize(("length", "reverse"), [(1, False), (8, True), (13, False), (13, True)])
def test_running_sums_follow_their_recurrence_and_a_zero_stops_a_nan(form, length, reverse):
    rng = np.random.default_rng(length)
    terms = rng.normal(size=(length, 50)).astype(np.float32)
    terms[rng.random(terms.shape) < 0.05] = np.nan
    factors = rng.choice(np.float32([0, 0.5, 0.9, 1]), terms.shape)
    wanted, earlier = np.zeros_like(terms), np.zeros(50)
    for t in range(length)[:: -1 if reverse else 1]:
        wanted[t] = earlier = terms[t] + np.where(factors[t] == 0, 0, factors[t] * earlier)
    found = jax.jit(functools.partial(form, reverse=reverse))(terms, factors)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("write", "values"), [("write_largest", [1, 3, 2, 9, 0]), ("write_equal", [3, 3, 3, 9, 0])]
)
def test_a_write_replaces_larger_numbers_keeps_the_largest_repeat_and_drops_the_rest(write, values):
    written = getattr(platforms, write)(
        jnp.full(3, 5.0), np.array([0, 0, 0, 3, 2]), np.float32(values)
    )
    assert written.tolist() == [3, 5, 0]


def test_rows_summed_together_are_each_matrix_summed():
    matrices = {0: np.arange(6.0).reshape(3, 2), 4: np.ones((3, 5)), 7: np.full((3, 1), np.inf)}
    found = jax.jit(platforms.sum_rows_together)(matrices)
    assert {k: x.tolist() for k, x in found.items()} == {0: [6, 9], 4: [3] * 5, 7: [np.inf]}


def test_a_mapped_network_has_the_gradients_and_second_derivatives_of_vmap():
    network, rows = MLP((4, 3)), jax.random.normal(jax.random.key(1), (5, 2))
    params = network.init(jax.random.key(0), rows[0])

    def derivatives(apply):
        gradient = jax.grad(lambda params: jnp.sin(apply(params, rows)).sum())
        return jax.jit(lambda params: jax.jvp(gradient, (params,), (params,)))(params)

    chex.assert_trees_all_close(
        derivatives(functools.partial(platforms.map_network, network.apply)),
        derivatives(jax.vmap(network.apply, (None, 0))),
        atol=1e-5,
    )


@pytest.mark.parametrize("width", [1, 4, 8, 9])
def test_reductions_over_few_and_many_actions_agree_with_numpy(width):
    rng = np.random.default_rng(width)
    values = rng.choice([-np.inf, -1, 0, 2, 2, np.inf, np.nan], (300, width)).astype(np.float32)
    flags = values > 0
    np.testing.assert_array_equal(choices.argmax(values), values.argmax(-1))
    np.testing.assert_array_equal(choices.max_of(values), values.max(-1))
    np.testing.assert_array_equal(choices.any_of(flags), flags.any(-1))
    np.testing.assert_array_equal(choices.sum_of(flags.astype(np.int32)), flags.sum(-1))
    flags = flags[flags.any(-1)]
    ranks = rng.integers(flags.sum(-1))
    wanted = [np.flatnonzero(row)[rank] for row, rank in zip(flags, ranks, strict=True)]
    np.testing.assert_array_equal(choices.nth_true(flags, ranks), wanted)


@pytest.mark.parametrize("flags", ["", "--xla_backend_optimization_level=3"])
def test_brief_options_are_known_to_this_xla_and_yield_to_the_users(flags, monkeypatch):
    jax.devices()  # XLA reads its flags once, as it starts
    monkeypatch.setenv("XLA_FLAGS", flags)
    with jax.default_device(jax.devices("cpu")[0]):
        options = platforms.for_brief_use(platforms.DETERMINISTIC)
        assert jax.jit(jnp.square, compiler_options=options)(3) == 9
    assert options.items() >= platforms.DETERMINISTIC.items()
    assert options.get("xla_backend_optimization_level") == (None if flags else 1)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_narrow_product_and_its_gradients_are_numpys(outputs):
    rng = np.random.default_rng(0)
    x, kernel, weights = (
        np.float32(rng.normal(size=s)) for s in [(4, 5), (5, outputs), (4, outputs)]
    )
    found, pull = jax.vjp(jax.vmap(platforms.narrow_product, (0, None)), x, kernel)
    wanted = x @ kernel, (weights @ kernel.T, x.T @ weights)
    chex.assert_trees_all_close((found, pull(weights)), wanted, atol=1e-5)


@pytest.mark.parametrize("size", [0, 1, 7, 8, 67])
def test_a_sum_of_squares_leaves_no_entry_out(size):
    found = jax.jit(platforms.sum_of_squares)(np.arange(1, size + 1, dtype=np.float32))
    assert found == size * (size + 1) * (2 * size + 1) // 6
