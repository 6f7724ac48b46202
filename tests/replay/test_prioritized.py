import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl.replay import Prioritized, Sample
from jaxrl.replay.sum_tree import SumTree
from tests.replay.test_buffers import assert_frequencies, draw, drawn, fill

# Neither size is a power of two, and both need a second level.
ROWS, ENVS = 11, 9
BUFFER = Prioritized(ROWS * ENVS, ENVS, exponent=0.5)
FULL = [[(True, False, 0)] * ENVS] * ROWS


@jax.jit
def prioritize(state, labels, priorities):
    row, env = jnp.divmod(labels, ENVS)
    sample = Sample(None, jnp.ones(labels.shape, bool), priorities, row, env)
    return BUFFER.set_priorities(state, sample, priorities)


def leaves(state):
    return np.asarray(state.tree.levels[0]).swapaxes(1, 2).reshape(-1, ENVS)[:ROWS].ravel()


def test_frequencies_and_weights_follow_the_priorities():
    priorities = np.random.default_rng(0).uniform(1, 9, ROWS * ENVS).astype(np.float32)
    state = prioritize(fill(BUFFER, FULL)[0], np.arange(ROWS * ENVS), priorities)
    probabilities = np.sqrt(priorities, dtype=float) / np.sqrt(priorities, dtype=float).sum()
    assert_frequencies(drawn(BUFFER, state), dict(enumerate(probabilities)))

    sample = jax.jit(lambda state: BUFFER.sample(jax.random.key(1), state, 32, beta=0.7))(state)
    weights = probabilities[sample.items["label"]] ** -0.7
    np.testing.assert_allclose(sample.weight, weights / weights.max(), rtol=1e-4)


priority = st.sampled_from([0.0, 0.25, 4.0, 9.0, -1.0, np.nan, np.inf])
update = st.lists(st.tuples(st.integers(0, 3 * ENVS), priority), min_size=4, max_size=4)


@settings(max_examples=40)
@given(updates=st.lists(update, max_size=5))
def test_updates_agree_with_a_list_and_bad_priorities_are_ignored(updates):
    state, _ = fill(BUFFER, FULL[:3])  # so label 3 * ENVS is an empty cell
    model = [1.0] * 3 * ENVS + [0.0] * (ROWS - 3) * ENVS
    for pairs in updates:
        labels, priorities = zip(*pairs, strict=True)
        state = prioritize(state, np.array(labels), np.array(priorities, np.float32))
        for label in set(labels) - {3 * ENVS}:
            good = [value for other, value in pairs if other == label and 0 <= value < np.inf]
            model[label] = (max(good) + 1e-6) ** 0.5 if good else model[label]
    np.testing.assert_allclose(leaves(state), model, rtol=1e-5)
    assert float(state.tree.totals.sum()) == pytest.approx(sum(model), rel=1e-5)


def test_a_new_item_takes_the_highest_priority():
    state = prioritize(fill(BUFFER, FULL[:1])[0], np.arange(4), np.float32([16, 0, 0, 0]))
    items = {"label": np.zeros(ENVS, np.int32), "reward": np.zeros(ENVS, np.float32)}
    state = jax.jit(BUFFER.add)(state, items)
    np.testing.assert_allclose(leaves(state)[ENVS : 2 * ENVS], 4, rtol=1e-5)


def test_the_tree_does_not_drift_over_many_updates_with_repeats():
    def update(state, key):
        label_key, priority_key = jax.random.split(key)
        labels = jax.random.randint(label_key, (100,), 0, 5 * ENVS)
        return prioritize(
            state, labels, jnp.exp(10 * jax.random.normal(priority_key, (100,)))
        ), None

    keys = jax.random.split(jax.random.key(0), 1000)
    state, _ = jax.lax.scan(update, fill(BUFFER, FULL[:5])[0], keys)
    assert float(state.tree.totals.sum()) == pytest.approx(leaves(state).sum(dtype=float), rel=1e-6)
    sample, _ = draw(BUFFER, state)
    assert sample.row.max() < 5
    assert np.all((sample.weight > 0) & (sample.weight <= 1))


def test_masses_find_their_items_in_a_tree_of_three():
    tree = SumTree.empty(3, 1).set_cells(jnp.arange(3), jnp.zeros(3, int), jnp.ones(3), True)
    # The last mass is past the total, as rounding can make it.
    found = tree.find(jnp.zeros(4, int), jnp.array([0.5, 1.5, 2.5, 3.1]))
    assert found.tolist() == [0, 1, 2, 2]
