import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl.exploration import epsilon_greedy, epsilon_greedy_probabilities, linear_schedule

Q, MASK = np.array([5.0, 1, 3, 2]), np.array([False, True, True, True])


@jax.jit
def counts(q_values, epsilon, mask):
    actions = epsilon_greedy(jax.random.key(0), jnp.tile(q_values, (10_000, 1)), epsilon, mask)
    return jnp.bincount(actions, length=4)


def test_exploration_keeps_to_the_mask_with_a_coin_for_each_row():
    np.testing.assert_allclose(epsilon_greedy_probabilities(Q, 0.3, MASK), [0, 0.1, 0.8, 0.1], 1e-6)
    seen = counts(Q, 0.3, MASK)
    assert seen[0] == 0
    assert stats.chisquare(seen[1:], [1000, 8000, 1000]).pvalue > 1e-3


def test_an_all_false_mask_allows_every_action():
    nothing = np.zeros(4, bool)
    assert counts(Q, 0.0, nothing).tolist() == [10_000, 0, 0, 0]
    assert stats.chisquare(counts(Q, 1.0, nothing)).pvalue > 1e-3


@pytest.mark.parametrize("value", [0.0, -np.inf])
def test_ties_go_to_the_first_legal_action(value):
    assert counts(np.full(4, value), 0.0, MASK).tolist() == [0, 10_000, 0, 0]


@pytest.mark.parametrize(
    ("fraction", "progress", "wanted"),
    [(0.1, 0.0, 1), (0.1, 0.05, 0.525), (0.1, 0.1, 0.05), (0.1, 0.9, 0.05), (0.0, 0.0, 0.05)],
)
def test_the_linear_schedule(fraction, progress, wanted):
    assert linear_schedule(1.0, 0.05, fraction, progress) == pytest.approx(wanted)
