"""Gymnasium's spaces, as agents see them."""

import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest
from gymnasium import spaces as gym
from gymnasium import wrappers

import jaxrl
from jaxrl.networks import MLP
from jaxrl.spaces import Box, Dict, Discrete
from tests.host.games import Echo, Walk

ANY = gym.Discrete(2)
IMAGE = np.arange(3 * 16 * 16, dtype=np.uint8).reshape(3, 16, 16)
CLIP = np.arange(2 * 16 * 16 * 3, dtype=np.uint8).reshape(2, 16, 16, 3)


def image(shape):
    return gym.Box(0, 255, shape, np.uint8)


def ours(shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "given", "our_space", "expected"),
    [
        (gym.Box(-1, 2, (1,), np.float64), [0.5], Box(-1, 2, (1,)), [0.5]),
        (gym.Box(0, 2**40, (), np.int64), 2**35, Box(0, 2**40, ()), 2.0**35),
        (gym.Discrete(3, start=-1), -1, Discrete(3), 0),
        (gym.MultiDiscrete([2, 5], start=[1, 3]), [2, 7], Discrete(5, (2,)), [1, 4]),
        (gym.MultiBinary(2), [0, 1], Box(0, 1, (2,), bool), [False, True]),
        (image((16, 16, 3)), CLIP[0], ours((16, 16, 3)), CLIP[0]),
        (image((16, 16)), IMAGE[0], ours((16, 16, 1)), IMAGE[0, ..., None]),
        (image(IMAGE.shape), IMAGE, ours((16, 16, 3)), np.dstack(list(IMAGE))),
        (image(CLIP.shape), CLIP, ours((16, 16, 6)), np.dstack(list(CLIP))),
        (
            gym.Dict(a=gym.Tuple([gym.Discrete(2, start=4), gym.Box(0, 1, ())])),
            {"a": (5, 0.25)},
            Dict(a={"0": Discrete(2), "1": Box(0, 1, ())}),
            {"a": {"0": 1, "1": 0.25}},
        ),
    ],
)
def test_observations(space, given, our_space, expected):
    env = jaxrl.from_gymnasium(Echo(space, ANY))
    assert env.observation_space == our_space
    np.testing.assert_equal(env.to_observation(given), expected)
    with env.open_instances([0, 1]) as instances:
        instances.reset([0, 1])
        seen = instances.step(np.zeros(2, np.int32)).successor.observation
    assert our_space.batched(2).contains(seen)
    assert jax.tree.map(lambda x: x.dtype, seen) == our_space.dtype


@pytest.mark.parametrize(
    ("space", "our_space", "action", "expected"),
    [
        (gym.Discrete(3, start=7), Discrete(3), 2, 9),
        (gym.Discrete(300), Discrete(300), 299, 299),
        (gym.MultiDiscrete([2, 3], start=[5, -1]), Discrete(3, (2,)), [1, 0], [6, -1]),
        (gym.MultiBinary((1, 2)), Discrete(2, (1, 2)), [[1, 0]], [[1, 0]]),
        (gym.Box(-2, 2, (1,), np.int16), Discrete(5, (1,)), [0], [-2]),
        (gym.Box(0, 0.1, (1,), np.float64), Box(0, 0.1, (1,)), np.float32([0.1]), [0.1]),
        (gym.Tuple([ANY, gym.MultiBinary(2)]), Discrete(2, (3,)), [1, 0, 1], (1, [0, 1])),
        (
            gym.Dict(a=gym.Box(0, 1, (2,)), b=gym.Box(2, 3, ())),
            Box([0, 0, 2], [1, 1, 3]),
            np.float32([0, 0.5, 3]),
            {"a": [0, 0.5], "b": 3},
        ),
    ],
)
def test_actions(space, our_space, action, expected):
    env = jaxrl.from_gymnasium(Echo(ANY, space))
    assert env.action_space == our_space
    np.testing.assert_equal(env.to_action(action), expected)
    with env.open_instances([0]) as instances:  # which raises for an action outside its space
        instances.reset([0])
        assert instances.step(np.array([action])).reward == 1


def test_choices_that_do_not_exist_are_never_taken():
    env = Echo(ANY, gym.MultiDiscrete([2, 5], start=[3, 0]))
    agent = jaxrl.PPO(env, MLP(()), num_envs=2, rollout_steps=16, batch_size=32)
    state, rows = jaxrl.train(jax.random.key(0), agent, 64, 1)
    taken = rows["action_frequencies"][0] > 0
    assert taken.tolist() == [[True, True, False, False, False], [True] * 5]
    likes_the_last = jax.tree.map(lambda x: x + np.arange(x.shape[-1]), state.params)
    policy = agent.policy(dataclasses.replace(state, params=likes_the_last))
    assert policy(jax.random.key(0), None, 0)[1].tolist() == [1, 4]  # also without a mask
    with pytest.raises(ValueError, match="use_mask must be true"):
        jaxrl.PPO(env, use_mask=False)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (gym.MultiDiscrete([2, 3]), ([1, 0], [0, 1, 1])),
        (gym.MultiDiscrete([2, 3]), [1, 0, 0, 1, 1]),
        (gym.Dict({"move": gym.Discrete(3), "fire": ANY}), {"move": [0, 1, 1], "fire": [1, 0]}),
    ],
)
def test_a_mask_for_several_parts_may_be_joined_or_not(space, mask):
    class Masked(Echo):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": mask}

    env = jaxrl.from_gymnasium(Masked(ANY, space))
    assert env.to_mask({"action_mask": mask}).tolist() == [[1, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("env", "phrase"),
    [
        (Echo(gym.Dict(mission=gym.Text(5)), ANY), r"observation\['mission'\] has the space Text"),
        (Echo(ANY, gym.Tuple([ANY, gym.Box(0, 1)])), "mixes choices with floats"),
        (Echo(ANY, gym.Box(0, 10**6, (), np.int32)), "at most 1,024"),
        (wrappers.NormalizeObservation(Walk()), "set the agent's normalize_observations"),
        ("CartPole-v1", "or a Gymnasium environment"),
    ],
)
def test_what_no_agent_can_take_is_refused(env, phrase):
    with pytest.raises(ValueError, match=phrase):
        jaxrl.PPO(env)


def test_a_worker_does_not_import_jax():
    code = "import sys, jaxrl.host.instance, jaxrl.cli; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
