"""`snake-classic` against Jumanji's Snake-v1."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import VectorEnv
from jaxrl.envs import make
from jaxrl.simulation.monitor import Monitor
from jaxrl.wrappers import FinalReward


def play(env, num_steps):
    """Transitions between states. The player mostly keeps to the mask, so that snakes grow."""
    envs = VectorEnv(env, 16)

    def step(state, key):
        logits = jnp.where(envs.action_mask(state), 0.0, -4.0)
        return envs.advance(state, jax.random.categorical(key, logits))

    def run(key):
        return jax.lax.scan(step, envs.reset(key), jax.random.split(key, num_steps))[1]

    steps = jax.device_get(jax.jit(run)(jax.random.key(0)))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)


@pytest.fixture(scope="module")
def small():
    env = make("snake-classic", rows=2, columns=3, max_steps=25)
    return env, play(env, 300)


def compare_with_jumanji(env, steps):
    jumanji = pytest.importorskip("jumanji")
    from jumanji.environments.routing.snake.types import Position, State

    theirs = jumanji.make(
        "Snake-v1", num_rows=env.rows, num_cols=env.columns, time_limit=env.max_steps
    )

    def both(state, action, successor):
        body = state.body.reshape(env.rows, env.columns).astype(int)
        head = Position(state.row.astype(int), state.column.astype(int))
        mask = theirs._get_action_mask(head, body)
        before = State(
            body=body > 0,
            body_state=body,
            head_position=head,
            tail=body == 1,
            fruit_position=Position(*jnp.divmod(state.food.astype(int), env.columns)),
            length=state.length.astype(int),
            step_count=state.step,
            action_mask=mask,
            key=jax.random.PRNGKey(0),
        )
        return mask, theirs.step(before, action)[1], env.observe(successor)

    results = jax.jit(jax.vmap(both))(steps.observation, steps.action, steps.next_observation)
    mask, wanted, planes = jax.device_get(results)
    np.testing.assert_array_equal(steps.action_mask, mask)
    np.testing.assert_array_equal(steps.next_action_mask, wanted.observation.action_mask)
    np.testing.assert_array_equal(steps.reward, wanted.reward)
    np.testing.assert_array_equal(steps.done, wanted.last())
    grid, snake, hungry = wanted.observation.grid, [0, 1, 2, 4], steps.reward == 0
    np.testing.assert_allclose(planes[..., snake], grid[..., snake], rtol=1e-6)
    np.testing.assert_array_equal(planes[hungry, ..., 3], grid[hungry, ..., 3])


def test_a_crowded_board_matches_jumanji(small):
    env, steps = small
    compare_with_jumanji(env, steps)
    assert (steps.next_observation.length == 6).any()
    assert (~steps.action_mask.any(axis=1)).any()


def test_the_default_board_matches_jumanji():
    env = make("snake-classic")
    assert (env.rows, env.columns, env.max_steps) == (12, 12, 4000)
    steps = play(env, 300)
    compare_with_jumanji(env, steps)
    assert set(steps.action[steps.terminated]) == {0, 1, 2, 3}
    assert steps.reward.sum() > 5


def test_only_the_move_limit_truncates(small):
    _, steps = small
    fatal = ~steps.action_mask[np.arange(len(steps.action)), steps.action]
    np.testing.assert_array_equal(steps.terminated, fatal | (steps.next_observation.length == 6))
    np.testing.assert_array_equal(steps.truncated, (steps.elapsed_step == 25) & ~steps.terminated)
    assert steps.truncated.any()


def test_food_lies_on_any_empty_cell_and_no_other(small):
    _, steps = small
    states = steps.observation
    assert not states.body[np.arange(len(states.food)), states.food].any()
    after = steps.next_observation
    assert set(after.food[(steps.reward > 0) & ~steps.terminated]) == set(range(6))
    np.testing.assert_array_equal(steps.info["totals"]["foods"], after.length - 1)


def test_the_head_is_drawn_brightest_and_not_beyond_a_wall():
    env = make("snake-classic", rows=3, columns=3)
    state = dataclasses.replace(
        jax.jit(env.reset)(jax.random.key(0)),
        body=np.array([1, 2, 3, 0, 0, 0, 0, 0, 0], np.uint8),
        row=np.int16(0),
        column=np.int16(2),
        length=np.uint8(3),
        food=np.uint8(4),
    )
    crashed, _ = jax.jit(env.step)(jax.random.key(0), state, 0)
    render = jax.jit(env.render)
    before, after = (np.asarray(render(x))[8::16, 8::16, 1] for x in (state, crashed))
    assert before[0, 2] > before[0, 1] > before[0, 0] > before[2, 2]
    assert after[2, 2] == before[2, 2]


def test_a_board_without_room_is_refused():
    with pytest.raises(ValueError, match="rows × columns must be from 2"):
        make("snake-classic", rows=1, columns=1)


TURNING = make("snake-classic", rows=2, columns=4, max_steps=40, observation="egocentric", sight=2)
STRIDES = [(-1, 0), (0, 1), (1, 0), (0, -1)]


@pytest.fixture(scope="module")
def turning_steps():
    return play(TURNING, 300)


@pytest.mark.parametrize("observation", ["planes", "egocentric"])
def test_the_arrow_keys_lead_where_they_point_from_the_start(observation):
    env, key = make("snake-classic", observation=observation), jax.random.key(0)
    start = env.reset(key)
    for arrow, stride in {"left": (0, -1), "up": (-1, 0), "right": (0, 1)}.items():
        moved, _ = env.step(key, start, env.controls[arrow])
        assert (moved.row - start.row, moved.column - start.column) == stride


def plain_view(env, state):
    """Walks out from the head, cell by cell."""
    ahead, right = (np.array(STRIDES[(state.last_action + x) % 4]) for x in (0, 1))
    head, side, cells = np.array([state.row, state.column]), 4, env.rows * env.columns

    def segment(cell):
        is_inside = 0 <= cell[0] < env.rows and 0 <= cell[1] < env.columns
        return state.body[cell[0] * env.columns + cell[1]] if is_inside else None

    reach = range(-env.sight, env.sight + 1)
    window = [segment(head - down * ahead + across * right) for down in reach for across in reach]
    food, tail = (
        [(np.array(divmod(int(cell), env.columns)) - head) @ axis for axis in (ahead, right)]
        for cell in (state.food, list(state.body).index(1))
    )
    walls = [sum(segment(head + n * x) is not None for n in range(1, side)) for x in (ahead, right)]
    return [
        *(x != 0 for x in window),
        *(1 if x is None else (x / cells) ** 0.5 for x in window),
        *(offset == x for offset in food for x in range(1 - side, side)),
        *(distance == x for distance in walls for x in range(side)),
        *np.sign(food),
        *(x / side for x in (*food, *tail)),
        state.length / cells,
    ]


def test_the_turning_view_is_what_a_walk_from_the_head_finds(turning_steps):
    states = jax.tree.map(lambda leaf: leaf[::16], turning_steps.observation)
    views = np.asarray(jax.jit(jax.vmap(TURNING.observe))(states))
    for index, view in enumerate(views):
        wanted = plain_view(TURNING, jax.tree.map(lambda leaf, index=index: leaf[index], states))
        np.testing.assert_allclose(view, wanted, atol=1e-6)
    assert set(states.last_action) == {0, 1, 2, 3}
    assert states.length.max() > 4


def test_turns_play_the_same_game_as_the_headings_that_they_give(turning_steps):
    planes = dataclasses.replace(TURNING, observation="planes")

    def both(key, state, turn):
        headings = (state.last_action + jnp.array([3, 0, 1])) % 4
        ours, theirs = TURNING.step(key, state, turn), planes.step(key, state, headings[turn])
        return [
            (after, outcome.reward, outcome.terminated, outcome.truncated, mask)
            for (after, outcome), mask in [
                (ours, TURNING.action_mask(state)),
                (theirs, planes.action_mask(state)[headings]),
            ]
        ]

    keys = jax.random.split(jax.random.key(1), len(turning_steps.action))
    found = jax.jit(jax.vmap(both))(keys, turning_steps.observation, turning_steps.action)
    jax.tree.map(np.testing.assert_array_equal, *found)


def test_moves_to_fill_count_only_the_boards_that_were_filled(turning_steps):
    steps = turning_steps
    filled = steps.next_observation.length == 8
    np.testing.assert_array_equal(steps.info["totals"]["crashed"], steps.terminated & ~filled)
    in_time = jax.tree.map(lambda leaf: leaf.reshape(300, 16, *leaf.shape[1:]), steps)
    _, metrics = jax.jit(lambda x: Monitor.start(16).update(x, TURNING.action_space))(in_time)
    assert 0 < filled.sum() < steps.done.sum()
    assert metrics["episode_filled"].mean == pytest.approx(filled.sum() / steps.done.sum())
    assert metrics["episode_moves_to_fill"].mean == pytest.approx(steps.elapsed_step[filled].mean())


def test_a_final_reward_is_paid_at_endings_where_its_total_counts(turning_steps):
    def paid(state, turn):
        return [
            FinalReward(TURNING, total, 2.0).step(jax.random.key(0), state, turn)[1].reward
            for total in ("foods", "moves_to_fill")
        ]

    steps, length = turning_steps, turning_steps.next_observation.length
    foods, moves = jax.jit(jax.vmap(paid))(steps.observation, steps.action)
    np.testing.assert_array_equal(foods, steps.reward + 2.0 * steps.done * (length - 1))
    np.testing.assert_array_equal(moves, steps.reward + 2.0 * (length == 8) * steps.elapsed_step)
    with pytest.raises(ValueError, match=r"total 'crash' is none of env's totals.*crashed"):
        FinalReward(TURNING, "crash")
