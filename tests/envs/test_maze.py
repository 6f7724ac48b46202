import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxrl
from jaxrl.envs import make
from jaxrl.envs.maze import APPLE, FLOOR, GOAL, WALL
from jaxrl.simulation import random_policy

KEY = jax.random.key(0)
STRIDES = [(-1, 0), (1, 0), (0, -1), (0, 1)]
starts = jax.jit(lambda env: jax.vmap(env.reset)(jax.random.split(KEY, 200)))


def test_every_maze_is_connected_with_its_goal_in_the_far_corner():
    states = jax.device_get(starts(make("maze")))
    for grid, position in zip(states.grid, states.position, strict=True):
        assert ndimage.label(grid != WALL)[1] == 1
        assert np.argwhere(grid == GOAL).tolist() == [(8 - position).tolist()]
        assert (grid == APPLE).sum() == 3
        assert grid[tuple(position)] == FLOOR
        assert np.all(np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]]) == WALL)
    assert len({(grid == WALL).tobytes() for grid in states.grid}) > 150
    assert len({tuple(position) for position in states.position}) == 4


def test_without_shortcuts_a_maze_is_a_tree():
    grids = starts(make("maze", shortcuts=0.0)).grid
    assert set(np.sum(grids != WALL, axis=(1, 2)).tolist()) == {16 + 15}


def test_random_walks_agree_with_a_plain_model():
    env = make("maze", rooms=2, num_apples=1, sight=1, max_steps=20)
    envs, policy = jaxrl.VectorEnv(env, 40, auto_reset="off"), random_policy(env.action_space)
    first = jax.jit(envs.reset)(KEY)
    steps = jax.device_get(jax.jit(lambda x: jaxrl.rollout(KEY, envs, policy, x, 20)[2])(first))
    assert steps.terminated.any()
    assert steps.truncated.any()
    for game, grid in enumerate(np.array(first.env_state.grid)):
        row, column = np.asarray(first.env_state.position)[game]
        for time in np.flatnonzero(steps.valid[:, game]):
            down, right = STRIDES[steps.action[time, game]]
            found = grid[row + down, column + right]
            if found != WALL:
                row, column = row + down, column + right
            if found == APPLE:
                grid[row, column] = FLOOR
            assert steps.reward[time, game] == pytest.approx({APPLE: 0.1, GOAL: 1}.get(found, 0))
            assert steps.terminated[time, game] == (found == GOAL)
            assert steps.truncated[time, game] == (time == 19 and found != GOAL)
            view = grid[row - 1 : row + 2, column - 1 : column + 2, None] == [WALL, APPLE, GOAL]
            np.testing.assert_array_equal(steps.next_observation[time, game], view)


def test_too_many_apples_are_refused():
    with pytest.raises(ValueError, match="num_apples must be at most the 2 free rooms"):
        make("maze", rooms=2)


def test_pixels_show_the_cells_of_the_planes_each_by_one_picture():
    states, pixels = starts(make("maze")), make("maze", observation="pixels")
    kinds = np.array(jax.vmap(make("maze").observe)(states)) @ [WALL, APPLE, GOAL]
    images = np.array(jax.vmap(pixels.observe)(states))
    assert pixels.observation_space.contains(images[0])
    tiles = images.reshape(-1, 5, 6, 5, 6, 3).swapaxes(2, 3).reshape(kinds.size, -1)
    pairs = {(kind, tile.tobytes()) for kind, tile in zip(kinds.ravel(), tiles, strict=True)}
    assert len(pairs) == len({tile for _, tile in pairs}) == len(np.unique(kinds)) >= 3
