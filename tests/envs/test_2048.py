"""2048 against a model in plain Python."""

import itertools

import jax
import numpy as np
import pytest

from jaxrl.envs import make
from jaxrl.envs.game2048 import Game2048State

COUNT = 4096
KEYS = jax.random.split(jax.random.key(0), COUNT)


def model(numbers, action):
    """The board of numbers after a move, before the new tile, and the points."""
    turns = {0: 1, 1: 2, 2: 3, 3: 0}[action]  # to a move to the left
    rows, points = [], 0
    for row in np.rot90(numbers, turns).tolist():
        merged = []
        for number, run in itertools.groupby(filter(None, row)):
            pairs, odd = divmod(len(list(run)), 2)
            merged += [2 * number] * pairs + [number] * odd
            points += 2 * number * pairs
        rows.append(merged + [0] * (4 - len(merged)))
    return np.rot90(rows, -turns), points


def model_mask(numbers):
    return [not np.array_equal(model(numbers, action)[0], numbers) for action in range(4)]


def as_numbers(exponents):
    return np.where(exponents > 0, 2 ** np.asarray(exponents, int), 0)


@jax.jit
def _step_all(env, states, actions):
    return jax.vmap(env.action_mask)(states), *jax.vmap(env.step)(KEYS, states, actions)


def step_all(env, boards, actions, step=0):
    boards = np.broadcast_to(boards, (COUNT, 4, 4)).astype(np.uint8)
    states = Game2048State(boards, np.full(COUNT, step, np.int32))
    return jax.device_get(_step_all(env, states, np.broadcast_to(actions, COUNT).astype(np.int32)))


def test_moves_masks_and_endings_match_the_model():
    random = np.random.default_rng(0)
    # Every pattern of a line in every direction, then crowded boards with large tiles.
    lines = np.array(list(itertools.product(range(4), repeat=4))).reshape(-1, 4, 4).repeat(4, 0)
    crowded = random.choice([0, *range(10, 17)], (COUNT, 4, 4), p=[0.02] + [0.14] * 7)
    boards = np.concatenate([lines, lines.transpose(0, 2, 1), crowded])[:COUNT]
    actions = np.arange(COUNT) % 4
    masks, states, outcomes = step_all(make("2048"), boards, actions)

    for i in range(1200):
        before, after = as_numbers(boards[i]), as_numbers(states.board[i])
        slid, points = model(before, actions[i])
        assert masks[i].tolist() == model_mask(before)
        assert outcomes.reward[i] == points
        changes = list(zip(slid[slid != after], after[slid != after], strict=True))
        assert changes in ([[(0, 2)], [(0, 4)]] if masks[i, actions[i]] else [[]])
        assert outcomes.terminated[i] == (not any(model_mask(after)))
        assert outcomes.info["totals"]["largest_tile"][i] == after.max()
    assert outcomes.terminated[:1200].any()
    assert not outcomes.truncated.any()


@pytest.mark.parametrize("chance", [0.1, 0.5])
def test_a_new_tile_is_uniform_over_the_empty_cells(chance):
    board = np.zeros((4, 4))
    board[0, 3] = 5
    _, states, _ = step_all(make("2048", four_probability=chance), board, 3)
    others = states.board.reshape(COUNT, 16)[:, 1:]
    np.testing.assert_allclose((others > 0).mean(axis=0), 1 / 15, atol=0.015)
    assert np.mean(others.max(axis=1) == 2) == pytest.approx(chance, abs=0.025)


def test_a_game_starts_with_two_tiles_anywhere():
    boards = np.asarray(jax.jit(jax.vmap(make("2048").reset))(KEYS).board)
    assert np.all((boards > 0).sum(axis=(1, 2)) == 2)
    np.testing.assert_allclose((boards > 0).mean(axis=0), 1 / 8, atol=0.02)
    np.testing.assert_allclose(np.bincount(boards[boards > 0]) / COUNT, [0, 1.8, 0.2], atol=0.03)


def test_keeping_to_a_masked_move_ends_in_a_truncation():
    board = np.zeros((4, 4))
    board[0, 0] = 1
    for step in (8, 9):
        _, _, outcomes = step_all(make("2048", max_steps=10), board, 0, step)
        assert np.all(outcomes.truncated == (step == 9))
        assert not outcomes.terminated.any()


def test_the_observation_is_one_hot_and_every_tile_has_its_own_picture():
    board = np.array([*range(14), 16, 17], np.uint8).reshape(4, 4)
    state = Game2048State(board, np.int32(0))
    planes = jax.jit(make("2048", observation="planes").observe)(state)
    np.testing.assert_array_equal(planes, np.eye(16)[np.minimum(board, 15)])
    np.testing.assert_array_equal(jax.jit(make("2048").observe)(state), np.ravel(planes))
    tiles = np.asarray(jax.jit(make("2048").render)(state)).reshape(4, 64, 4, 64, 3)
    ink = (tiles == tiles[0, 0, 0, 0]).all(axis=-1).swapaxes(1, 2).reshape(16, -1)
    assert len(np.unique(ink, axis=0)) == 16
