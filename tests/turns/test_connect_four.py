"""Connect Four against a plain model and against Pgx."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import ConnectFour

ENV, KEY = ConnectFour(), jax.random.key(0)
STEP = jax.jit(lambda state, action: (x := ENV.step(KEY, state, action), ENV.observe(x[0])))


def has_four(cells):
    directions = ((0, 1), (1, 0), (1, 1), (1, -1))
    return any(
        all((row + n * up, column + n * right) in cells for n in range(4))
        for row, column in cells
        for up, right in directions
    )


def games(count):
    """Random ones. Every other avoids winning, so that boards fill and lines reach the top."""
    random = np.random.default_rng(0)
    for game in range(count):
        discs, heights, moves = [set(), set()], [0] * 7, []
        while len(moves) < 42 and not any(map(has_four, discs)):
            own = discs[len(moves) % 2]
            free = [x for x in range(7) if heights[x] < 6]
            quiet = [x for x in free if not has_four(own | {(heights[x], x)})]
            moves.append(column := int(random.choice(quiet if game % 2 and quiet else free)))
            own.add((heights[column], column))
            heights[column] += 1
        yield moves


def test_it_plays_as_a_plain_model_does():
    results = set()
    for moves in games(60):
        state, discs, heights = ENV.reset(KEY), [set(), set()], [0] * 7
        for number, column in enumerate(moves):
            mover = number % 2
            assert state.player == mover
            (state, outcome), board = STEP(state, column)
            discs[mover].add((heights[column], column))
            heights[column] += 1
            seen = [{(5 - r, c) for r, c in np.argwhere(board[..., x]).tolist()} for x in (1, 0)]
            assert seen == [discs[mover], discs[1 - mover]]
            win = has_four(discs[mover])
            assert outcome.reward.tolist() == [win * (1 - 2 * mover), win * (2 * mover - 1)]
            assert outcome.terminated == (number == len(moves) - 1)
        assert ENV.action_mask(state).tolist() == [height < 6 for height in heights]
        results.add(float(outcome.reward[0]))
    assert results == {-1, 0, 1}


def test_it_plays_as_pgx_does_also_in_a_full_column():
    pytest.importorskip("pgx")
    theirs = jaxrl.envs.make("pgx/connect_four")

    def game(key):
        def one(states, action):
            (ours, outcome), (other, its) = (
                ENV.step(KEY, states[0], action),
                theirs.step(KEY, states[1], action),
            )
            rewards = jnp.roll(its.reward, theirs.current_player(first))  # Pgx draws who starts
            is_same = jnp.array_equal(outcome.reward, rewards) & (
                outcome.terminated == its.terminated
            )
            looks_same = jnp.array_equal(ENV.observe(ours), theirs.observe(other))
            looks_same &= jnp.array_equal(ENV.action_mask(ours), theirs.action_mask(other))
            was_illegal = ~ENV.action_mask(states[0])[action]
            return (ours, other), (
                is_same & (looks_same | its.terminated),
                its.terminated,
                was_illegal,
            )

        first = theirs.reset(key)
        return jax.lax.scan(one, (ENV.reset(KEY), first), jax.random.randint(key, (42,), 0, 7))[1]

    agrees, ended, was_illegal = jax.jit(jax.vmap(game))(jax.random.split(KEY, 300))
    counts = np.cumsum(ended, axis=1) - ended == 0
    assert agrees[counts].all()
    assert was_illegal[counts].any()


def test_each_player_keeps_its_colour():
    state = STEP(STEP(ENV.reset(KEY), 0)[0][0], 1)[0][0]
    for shown in (state, STEP(state, 6)[0][0]):
        red, yellow = np.asarray(ENV.render(shown))[-24, [24, 72]].tolist()
        assert (red, yellow) == ([235, 85, 80], [240, 200, 70])
