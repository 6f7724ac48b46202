"""Catch against a model in plain Python."""

import itertools

import jax
import numpy as np
import pytest

from jaxrl.envs import make


def test_every_game_on_a_small_board_matches_the_model():
    env = make("catch", rows=4, columns=3)
    reset, step, observe = map(jax.jit, (env.reset, env.step, env.observe))
    key = jax.random.key(0)
    starts = {int(s.ball_column): s for s in (reset(jax.random.key(i)) for i in range(20))}
    assert starts.keys() == {0, 1, 2}

    for ball, actions in itertools.product(starts, itertools.product(range(3), repeat=3)):
        state, paddle = starts[ball], 1
        for row, action in enumerate(actions, start=1):
            state, outcome = step(key, state, action)
            paddle = min(max(paddle + action - 1, 0), 2)
            marked = {tuple(index) for index in np.argwhere(np.asarray(observe(state)))}
            assert marked == {(row, ball, 0), (3, paddle, 1)}
            assert float(outcome.reward) == (0 if row < 3 else 1 if paddle == ball else -1)
            assert (bool(outcome.terminated), bool(outcome.truncated)) == (row == 3, False)


@pytest.mark.parametrize(("option", "value"), [("rows", 1), ("columns", 0), ("columns", 2**16)])
def test_an_impossible_board_is_refused(option, value):
    with pytest.raises(ValueError, match=f"^{option} must be"):
        make("catch", **{option: value})
