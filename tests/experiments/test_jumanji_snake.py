import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.envs import make

jumanji = pytest.importorskip("jumanji")

from experiments.jumanji_snake import convert, play  # noqa: E402


def test_a_converted_state_shows_jumanjis_own_planes():
    game, theirs = (
        make("snake-classic", rows=3, columns=4),
        jumanji.make("Snake-v1", num_rows=3, num_cols=4),
    )

    def step(state, key):
        action = jax.random.categorical(key, jnp.where(state.action_mask, 0.0, -jnp.inf))
        state, timestep = theirs.step(state, action)
        return state, (
            game.observe(convert(game, state, action)),
            timestep.observation.grid,
            timestep.last(),
        )

    first, keys = theirs.reset(jax.random.PRNGKey(0))[0], jax.random.split(jax.random.key(0), 60)
    found, wanted, ended = jax.device_get(jax.lax.scan(step, first, keys)[1])
    playing = ~np.logical_or.accumulate(ended)
    np.testing.assert_allclose(found[playing], wanted[playing], rtol=1e-6)
    assert wanted[playing][-1, ..., 0].sum() > 2


def test_a_snake_that_circles_by_its_view_fills_jumanjis_board():
    game = make("snake-classic", rows=2, columns=4, observation="egocentric", sight=1)

    def clockwise(key, carry, view, mask):
        is_wall_ahead = view[9 + 1] == 1
        return carry, jnp.where(is_wall_ahead, 2, 1), {}

    foods, moves = play(jax.random.key(0), game, clockwise, 32)
    # One that starts at the right wall meets it after its first turn.
    assert (foods == 7).mean() > 0.6
    assert (moves[foods == 7] >= 7).all()
