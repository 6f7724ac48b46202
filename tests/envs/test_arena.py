import random

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl.envs import Snake, SnakeArena, make
from tests.chance import assert_uniform
from tests.envs import snake_reference as reference
from tests.envs.snake_reference import DOWN, LEFT, RIGHT, UP
from tests.envs.test_snake import play as play_alone

CROWDED = {"rows": 3, "columns": 4, "num_foods": 5, "observation": "egocentric"}


@jax.jit
def _play(env, seed, state, actions):
    state, outcome = env.step(jax.random.key(seed), state, actions)
    views = env.observe(state), env.action_mask(state), env.active(state), env.game_over(state)
    return state, outcome, *views


def play(env, seed, state, actions):
    return jax.device_get(_play(env, seed, state, np.array(actions, np.int32)))


def start(env, game):
    return env.from_layout(game.bodies, game.headings, game.foods, game.step, game.eaten)


@pytest.mark.parametrize(
    "shape",
    [{}, CROWDED | {"num_players": 2}, {"rows": 4, "columns": 5, "num_players": 8}],
    ids=["default", "two-crowded", "eight"],
)
@settings(max_examples=30)
@given(options=reference.OPTIONS, seed=st.integers(0, 2**30))
def test_agrees_with_the_plain_rules(shape, options, seed):
    env, rng = SnakeArena(**shape, **options), random.Random(seed)
    players = range(env.num_players)
    game = reference.random_game(rng, env, env.num_players)
    state = start(env, game)
    for index in range(25):
        actions = [reference.random_action(rng, game, player) for player in players]
        state, outcome, observations, masks, active, over = play(env, seed + index, state, actions)
        rewards, endings, owed = game.move(actions)
        layout = env.to_layout(state)
        game.accept_foods(layout.pop("foods"), owed)
        assert layout == {name: getattr(game, name) for name in layout}
        np.testing.assert_allclose(outcome.reward, rewards, rtol=1e-6, atol=1e-6)
        assert outcome.terminated.tolist() == endings
        assert not outcome.truncated.any()
        assert np.flatnonzero(state.winners).tolist() == game.winners
        assert over == bool(game.winners)
        assert active.tolist() == [bool(body) and not game.winners for body in game.bodies]
        assert masks.tolist() == [game.mask(player) for player in players]
        for player in players:
            if game.bodies[player] or env.observation == "planes":
                np.testing.assert_allclose(observations[player], game.observe(player), atol=1e-6)
        if over:
            break


@pytest.mark.parametrize(("shape", "players"), [({}, 4), (CROWDED, 2)], ids=["planes", "centred"])
@settings(max_examples=30)
@given(options=reference.OPTIONS, seed=st.integers(0, 2**30))
def test_the_last_snake_plays_exactly_snake(shape, players, options, seed):
    solo, arena = Snake(**shape, **options), SnakeArena(**shape, **options, num_players=players)
    rng = random.Random(seed)
    game, seat = reference.random_game(rng, solo, 1), rng.randrange(players)
    alone = solo.from_layout(game.bodies[0], game.headings[0], game.foods, game.step)
    bodies = [game.bodies[0] if player == seat else [] for player in range(players)]
    state = arena.from_layout(bodies, game.headings * players, game.foods, game.step)
    for index in range(25):
        action = reference.random_action(rng, game, 0)
        actions = [action if player == seat else rng.randrange(4) for player in range(players)]
        alone, expected, view, _ = jax.device_get(play_alone(solo, seed + index, alone, action))
        state, outcome, views, _, _, over = play(arena, seed + index, state, actions)
        layout = solo.to_layout(alone)
        assert arena.to_layout(state)["bodies"][seat] == layout["body"]
        assert state.foods.tolist() == alone.foods.tolist()
        assert outcome.reward[seat] == pytest.approx(expected.reward, abs=1e-6)
        assert outcome.terminated[seat] == over == expected.terminated
        own, rivals = np.split(views[seat], [view.shape[-1]], axis=-1)
        np.testing.assert_allclose(own, view, atol=1e-6)
        assert not rivals.any()
        if over:
            break
        game = reference.Game(solo, [layout["body"]], [layout["heading"]], layout["foods"], 0, [0])


def test_heads_that_meet_die_leave_the_food_and_share_the_win():
    env = SnakeArena()
    state = env.from_layout([[(0, 0)], [(0, 2), (0, 3)], [], []], [RIGHT, LEFT, UP, UP], [(0, 1)])
    state, outcome, *_, over = play(env, 0, state, [RIGHT, LEFT, UP, UP])
    assert env.to_layout(state)["foods"] == [(0, 1)]
    assert outcome.terminated.tolist() == state.winners.tolist() == [True, True, False, False]
    assert over
    assert not outcome.reward.any()


def test_a_rivals_tail_kills_and_the_survivor_plays_on():
    env = SnakeArena()
    state = env.from_layout([[(0, 0)], [(1, 1), (1, 0)], [], []], [DOWN, RIGHT, UP, UP], [])
    state, _, _, _, active, over = play(env, 0, state, [DOWN, RIGHT, UP, UP])
    assert env.to_layout(state)["bodies"] == [[], [(1, 2), (1, 1)], [], []]
    assert (active.tolist(), over) == ([False, True, False, False], False)


def test_the_longest_win_at_the_limit_and_the_finished_game_stays_finished():
    env = SnakeArena()
    bodies = [[(0, 1), (0, 0)], [(2, 1)], [(4, 1)], []]
    state = env.from_layout(bodies, [RIGHT] * 4, [(4, 2)], step=199)
    state, outcome, *_ = play(env, 0, state, [RIGHT] * 4)
    np.testing.assert_allclose(outcome.reward, [2.2, 2.2, 3.2, 0], rtol=1e-6)
    assert state.winners.tolist() == [True, False, True, False]
    assert env.from_layout(**env.to_layout(state)).winners.tolist() == state.winners.tolist()

    later, outcome, *_ = play(env, 1, state, [UP] * 4)
    assert env.to_layout(later)["bodies"] == env.to_layout(state)["bodies"]
    assert later.winners.tolist() == state.winners.tolist()
    assert not outcome.reward.any()
    assert not outcome.terminated.any()


def test_starts_and_foods_eaten_together_are_uniform():
    env = SnakeArena(rows=2, columns=4, num_players=2)
    both_eat = env.from_layout([[(0, 0)], [(1, 0)]], [RIGHT, RIGHT], [(0, 1), (1, 1)])

    def draw(seed):
        key = jax.random.key(seed)
        return env.reset(key), env.step(key, both_eat, np.array([RIGHT, RIGHT]))[0].foods

    state, foods = jax.device_get(jax.jit(jax.vmap(draw))(np.arange(40_000)))
    cells = np.column_stack([state.snake.head, state.foods])
    assert np.all(np.diff(np.sort(cells.astype(int)), axis=1) > 0)
    assert_uniform(cells, 8 * 7 * 6 * 5)
    assert_uniform(state.snake.heading, 4 * 4)
    assert_uniform(foods, 4 * 3)


def test_render_gives_each_living_snake_its_own_colour():
    env = SnakeArena(rows=1, columns=6)
    state = env.from_layout([[(0, 0)], [(0, 1)], [], [(0, 3)]], [UP] * 4, [(0, 5)])
    frame = np.asarray(jax.jit(env.render)(state))
    centers = frame[env.tile_size // 2, env.tile_size // 2 :: env.tile_size]
    lit = centers.max(axis=-1) > 100
    assert lit.tolist() == [True, True, False, True, False, True]
    assert len(np.unique(centers[lit], axis=0)) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_players": 1}, "num_players must be greater than or equal to 2"),
        ({"num_players": 9}, "num_players must be less than or equal to 8"),
        ({"rows": 1, "columns": 5}, "rows × columns must be from 6"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        make("snake-arena", **options)


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        ([[(0, 0)]], "bodies must have one entry for each of 2 players"),
        ([[(0, 0)], [(0, 0)]], "bodies must not overlap"),
        ([[], []], "nor all be empty"),
        ([[(0, 0)], [(3, 3)]], "foods must not lie on a body"),
    ],
)
def test_an_impossible_layout_is_rejected(bodies, message):
    with pytest.raises(ValueError, match=message):
        SnakeArena(num_players=2).from_layout(bodies, [UP, UP], [(3, 3)])


def test_too_many_actions_are_rejected():
    env = SnakeArena()
    state = env.from_layout([[(0, 0)], [], [], []], [UP] * 4, [])
    with pytest.raises(ValueError, match=r"action must have shape \(4,\), got \(5,\)"):
        play(env, 0, state, [UP] * 5)
