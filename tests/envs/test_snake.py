import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl._trees import size_in_bytes
from jaxrl.envs import Snake, make
from jaxrl.envs.grid import Board
from tests.chance import assert_uniform
from tests.envs import snake_reference as reference
from tests.envs.snake_reference import DOWN, LEFT, RIGHT, UP

SMALL = {"rows": 2, "columns": 2, "num_foods": 1}


@jax.jit
def play(env, seed, state, action):
    state, outcome = env.step(jax.random.key(seed), state, action)
    return state, outcome, env.observe(state), env.action_mask(state)


def move(env, action, **layout):
    state, outcome, planes, _ = jax.device_get(play(env, 0, env.from_layout(**layout), action))
    return env.to_layout(state), outcome, planes


# A board's shape is compiled in, so shapes are listed and everything else is drawn.
@pytest.mark.parametrize(
    "shape",
    [
        {},
        SMALL,
        {"rows": 3, "columns": 4, "num_foods": 5, "observation": "egocentric"},
        {"rows": 1, "columns": 5, "observation": "egocentric"},
        {"rows": 16, "columns": 17, "num_foods": 3, "observation": "egocentric"},
    ],
    ids=["default", "tiny", "crowded", "one-row", "over-256-cells"],
)
@settings(max_examples=40)
@given(options=reference.OPTIONS, seed=st.integers(0, 2**30))
def test_agrees_with_the_plain_rules(shape, options, seed):
    env, rng = Snake(**shape, **options), random.Random(seed)
    game = reference.random_game(rng, env, players=1)
    state = env.from_layout(game.bodies[0], game.headings[0], game.foods, game.step, game.eaten[0])
    for index in range(30):
        action = reference.random_action(rng, game, 0)
        state, outcome, observation, mask = jax.device_get(play(env, seed + index, state, action))
        [reward], [ended], owed = game.move([action])
        layout = env.to_layout(state)
        game.accept_foods(layout.pop("foods"), owed)
        assert layout == {
            "body": game.bodies[0],
            "heading": game.headings[0],
            "step": game.step,
            "eaten": game.eaten[0],
        }
        assert outcome.reward == pytest.approx(reward, rel=1e-6, abs=1e-6)
        assert (outcome.terminated, outcome.truncated) == (ended, False)
        assert outcome.info == {"score": game.eaten[0], "totals": {"foods": game.eaten[0]}}
        assert mask.tolist() == game.mask(0)
        if game.bodies[0] or env.observation == "planes":
            np.testing.assert_allclose(observation, game.observe(0), atol=1e-6)
        if ended:
            break


def test_entering_the_tail_is_death_and_leaves_only_food():
    body = [(0, 0), (0, 1), (1, 1), (1, 0)]
    layout, outcome, planes = move(Snake(), DOWN, body=body, heading=LEFT, foods=[(4, 4), (5, 5)])
    assert (layout["body"], outcome.reward, outcome.terminated) == ([], 0, True)
    assert planes.sum(axis=(0, 1)).tolist() == [2, 0, 0, 0, 0]


@pytest.mark.parametrize("action", [DOWN, -1, 4, 258])
def test_reverse_and_out_of_range_actions_keep_the_heading(action):
    layout, _, _ = move(Snake(), action, body=[(0, 3)], heading=UP, foods=[])
    assert (layout["body"], layout["heading"]) == ([(6, 3)], UP)


@pytest.mark.parametrize(
    ("step", "food", "length", "reward", "ended"),
    [
        (0, (5, 5), 1, 0.001, False),
        (39, (0, 1), 2, 1.001, False),
        (40, (5, 5), 0, 0.0, True),
        (40, (0, 1), 1, 1.001, False),
        (199, (5, 5), 1, 2.2, True),
        (199, (0, 1), 2, 3.2, True),
    ],
)
def test_default_rewards_hunger_and_limit(step, food, length, reward, ended):
    layout, outcome, _ = move(Snake(), RIGHT, body=[(0, 0)], heading=RIGHT, foods=[food], step=step)
    assert (len(layout["body"]), outcome.terminated) == (length, ended)
    assert outcome.reward == pytest.approx(reward)


def test_filling_the_board_wins():
    body = [(1, 1), (0, 1), (0, 0)]
    layout, outcome, planes = move(Snake(**SMALL), LEFT, body=body, heading=DOWN, foods=[(1, 0)])
    assert (len(layout["body"]), layout["foods"], outcome.terminated) == (4, [], True)
    assert outcome.reward == pytest.approx(1 + 1 + 0.001 * 200)
    assert not planes[..., 0].any()


@pytest.mark.parametrize(("rows", "columns"), [(2, 127), (15, 17)], ids=["uint8", "uint16"])
def test_a_length_at_the_edge_of_its_dtype(rows, columns):
    env = Snake(rows=rows, columns=columns, num_foods=1)
    path = [(r, c if r % 2 == 0 else columns - 1 - c) for r in range(rows) for c in range(columns)]
    heading = RIGHT if rows % 2 else LEFT
    layout, outcome, _ = move(env, heading, body=path[-2::-1], heading=heading, foods=path[-1:])
    assert (layout["body"], layout["foods"], outcome.terminated) == (path[::-1], [], True)


def test_x64_changes_no_game_and_no_dtype():
    env = Snake(**SMALL, observation="egocentric")

    def game(seed):
        state = env.reset(jax.random.key(seed))
        after, outcome = env.step(jax.random.key(seed + 1), state, seed % 4)
        assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, state)
        return state, after, outcome, env.observe(after)

    narrow = jax.jit(jax.vmap(game))(np.arange(50))
    with jax.enable_x64(True):
        wide = jax.jit(jax.vmap(game))(np.arange(50))
    assert jax.tree.map(jax.typeof, wide) == jax.tree.map(jax.typeof, narrow)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), wide, narrow)


@functools.cache
def many_keys(kind):
    if kind == "split":
        return jax.random.split(jax.random.key(0), 40_000)
    return jax.vmap(jax.random.key)(np.arange(40_000))


@jax.jit
def resets(env, keys):
    return jax.vmap(env.reset)(keys)


@jax.jit
def foods_after_eating(env, keys, state):
    return jax.vmap(lambda key: env.step(key, state, RIGHT)[0].foods)(keys)


@pytest.mark.parametrize("kind", ["split", "sequential"])
def test_reset_is_uniform_over_whole_starts(kind):
    state = jax.device_get(resets(Snake(rows=2, columns=3), many_keys(kind)))
    starts = np.column_stack([state.snake.head, state.foods, state.snake.heading])
    assert np.all(np.diff(np.sort(starts[:, :3].astype(int)), axis=1) > 0)
    assert_uniform(starts, 6 * 5 * 4 * 4)
    # The starts of neighbouring keys are independent too.
    assert_uniform(state.snake.head.reshape(-1, 2), 6 * 6)
    np.testing.assert_array_equal(state.snake.body, np.eye(6)[state.snake.head])
    assert np.all((state.snake.length == 1) & (state.snake.eaten == 0) & (state.step == 0))


@pytest.mark.parametrize("kind", ["split", "sequential"])
@pytest.mark.parametrize(("rows", "columns"), [(7, 11), (16, 17)])
def test_food_is_uniform_over_the_empty_cells(rows, columns, kind):
    env = Snake(rows=rows, columns=columns)
    state = env.from_layout([(2, 9), (2, 8), (3, 8)], RIGHT, [(2, 10), (0, 0)])
    new, kept = np.asarray(foods_after_eating(env, many_keys(kind), state)).T
    taken = {row * columns + column for row, column in [(2, 10), (2, 9), (2, 8), (3, 8), (0, 0)]}
    assert set(new.tolist()) == set(range(rows * columns)) - taken
    assert not kept.any()
    assert_uniform(new, rows * columns - 5)


def test_the_extreme_words_pick_the_first_and_the_last_empty_cell():
    empty = np.isin(np.arange(77), [31, 32, 76])
    words = np.array([0, 2**31, 2**32 - 1], np.uint32)
    pick = jax.jit(jax.vmap(Board(7, 11).empty_cell, (0, None)))
    assert pick(words, empty).tolist() == [31, 32, 76]
    assert pick(words, np.zeros(77, bool)).tolist() == [77, 77, 77]


def test_a_layout_round_trips():
    layout = {
        "body": [(0, 0), (0, 10), (6, 10)],
        "heading": RIGHT,
        "foods": [(3, 3), (1, 2)],
        "step": 17,
        "eaten": 4,
    }
    assert Snake().to_layout(Snake().from_layout(**layout)) == layout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"body": []}, "body must hold at least one cell"),
        ({"body": [(7, 0)]}, "body must lie on the 7 × 11 board"),
        ({"body": [(1, 1), (1, 0), (1, 1)]}, "body must not hold a cell twice"),
        ({"body": [(1, 1), (2, 2)]}, "body must be connected"),
        ({"body": [(1,)]}, r"body must be a list of \(row, column\) pairs"),
        ({"heading": LEFT}, "heading must lead"),
        ({"heading": 4}, "heading must be less than or equal to 3"),
        ({"foods": [(1, 0)]}, "foods must not lie on a body"),
        ({"foods": [(3, 3), (4, 4), (5, 5)]}, "foods must number at most 2"),
        ({"step": 201}, "step must be at most the move limit"),
        ({"eaten": -1}, "eaten must be greater than or equal to 0"),
    ],
)
def test_an_impossible_layout_is_rejected(change, message):
    with pytest.raises(ValueError, match=message):
        Snake().from_layout(**{"body": [(1, 1), (1, 0)], "heading": RIGHT, "foods": []} | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 0, "columns": 0}, "rows must be greater than or equal to 1, got 0"),
        ({"rows": "7"}, "rows must be an integer"),
        ({"rows": 1, "columns": 2}, "rows × columns must be from 3"),
        ({"rows": 256, "columns": 256}, "rows × columns must be .* to 65534"),
        ({"observation": "pixels"}, "observation must be 'planes' or 'egocentric'"),
        ({"hunger_period": -1}, "hunger_period must be"),
        ({"food_reward": float("nan")}, "food_reward must be a finite number"),
        ({"colums": 3}, "colums is not an option of Snake; did you mean columns"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        make("snake", **options)


@pytest.mark.parametrize("action", [1.0, np.array([1, 2])])
def test_an_action_must_be_one_integer(action):
    with pytest.raises(ValueError, match="action must be one integer"):
        move(Snake(), action, body=[(0, 0)], heading=UP, foods=[])


def test_two_states_fit_the_replay_budget():
    assert 2 * size_in_bytes(jax.eval_shape(Snake().reset, jax.random.key(0))) <= 180


def test_render_shows_the_snake_and_the_food_in_their_tiles():
    env = Snake(rows=2, columns=3)
    frame = jax.jit(env.render)(env.from_layout([(0, 1), (0, 0)], RIGHT, [(1, 2)]))
    assert (frame.shape, frame.dtype) == ((2 * env.tile_size, 3 * env.tile_size, 3), jnp.uint8)
    centers = np.asarray(frame)[env.tile_size // 2 :: env.tile_size, 6 :: env.tile_size]
    hues = np.where(centers.max(axis=-1) > 100, centers.argmax(axis=-1), -1)
    assert hues.tolist() == [[1, 1, -1], [-1, -1, 0]]
    assert centers[0, 1].sum() > centers[0, 0].sum()
