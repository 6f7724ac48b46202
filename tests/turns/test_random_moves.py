"""The uniform moves of self-play, and how returns keep clear of them."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents.parts.random_moves import cut_before_random_moves, sometimes_uniform
from jaxrl.networks import MLP
from tests.turns.games import Twice

KEY = jax.random.key(0)


def test_a_share_of_the_moves_is_uniform_over_the_legal_ones():
    keys, mask = jax.random.split(KEY, 8000), jnp.array([True, False, True, True])
    moves, is_random = jax.vmap(lambda key: sometimes_uniform(key, 0.3, 0, mask))(keys)
    assert not moves[~is_random].any()
    shares = np.bincount(moves[is_random], minlength=4) / 8000
    np.testing.assert_allclose(shares, [0.1, 0, 0.1, 0.1], atol=0.015)


def test_the_step_before_a_random_move_bootstraps():
    rollout = SimpleNamespace(extras={"is_random": jnp.array([[0], [0], [1], [0]], bool)})
    assert cut_before_random_moves(rollout, 0.5).tolist() == [[0.5], [0], [0.5], [0.5]]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jaxrl.SelfPlay, jaxrl.AlphaZero])
def test_another_share_changes_what_is_learned(kind):
    def learned(share):
        agent = kind(
            Twice(),
            MLP(()),
            num_envs=8,
            rollout_steps=4,
            batch_size=32,
            random_moves=share,
            learning_rate=0.1,
        )
        state, _ = jaxrl.train(KEY, agent, 256, 1)
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(state.params)])

    assert np.abs(learned(0.5) - learned(0.0)).max() > 1e-4
