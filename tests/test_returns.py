import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl.returns import lambda_returns, n_step_return

NO, SECOND = [False] * 3, [False, True, False]


@pytest.mark.parametrize(
    ("terminated", "truncated", "wanted"),
    [(NO, NO, (3, 0.125)), (NO, SECOND, (2, 0.25)), (SECOND, NO, (2, 0))],
)
def test_n_step_returns_stop_at_an_ending(terminated, truncated, wanted):
    assert n_step_return([1, 2, 4], terminated, truncated, 0.5) == wanted


number = st.integers(-3, 3).map(float)
step = st.tuples(number, st.booleans(), st.booleans(), number, number)
jitted = jax.jit(lambda_returns)


@settings(max_examples=50)
@given(steps=st.lists(step, min_size=5, max_size=5), lambda_=st.sampled_from([0.0, 0.7, 1.0]))
def test_lambda_returns_are_values_plus_generalised_advantages(steps, lambda_):
    rewards, terminated, truncated, values, next_values = map(np.array, zip(*steps, strict=True))
    ended = terminated | truncated
    next_values[:-1] = np.where(ended[:-1], next_values[:-1], values[1:])
    deltas = rewards + 0.9 * ~terminated * next_values - values

    def advantage(start):
        stop = next((t for t in range(start, 5) if ended[t]), 4)
        return sum((0.9 * lambda_) ** (t - start) * deltas[t] for t in range(start, stop + 1))

    returns = jitted(rewards, terminated, truncated, next_values, 0.9, lambda_)
    np.testing.assert_allclose(returns - values, [advantage(t) for t in range(5)], atol=1e-5)
