import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import VectorEnv, spaces, wrappers
from jaxrl.envs import make
from tests.chance import assert_uniform
from tests.simulation.games import rows
from tests.toys import Corridor, Counting


@dataclasses.dataclass(frozen=True)
class Echo(Counting):
    """Pays `reward` times the action that it was given."""

    action_space = spaces.Discrete(3)

    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, dataclasses.replace(outcome, reward=outcome.reward * action)


@dataclasses.dataclass(frozen=True)
class Mixed(Counting):
    """Observes an image, a choice and a scalar, whose bound is an option."""

    @property
    def observation_space(self):
        image = spaces.Box(0, [9, 19], (1, 1, 2), np.uint8)
        return spaces.Dict(image=image, parity=spaces.Discrete(2), age=spaces.Box(0, self.limit))

    def observe(self, state):
        image = (state + jnp.array([[[0, 10]]])).astype(jnp.uint8)
        return {"image": image, "parity": state % 2, "age": state.astype(jnp.float32)}


@functools.partial(jax.jit, static_argnames="num_envs")
def _play(env, actions, num_envs):
    envs = VectorEnv(env, num_envs)

    def step(state, action):
        return envs.step(state, jnp.full(num_envs, action))

    return jax.lax.scan(step, envs.reset(jax.random.key(0)), actions)[1]


def play(env, actions, num_envs=None):
    """One instance's transitions, or with `num_envs` a column for each."""
    steps = _play(env, np.array(actions, np.int32), num_envs or 1)
    return rows(steps, np.s_[:] if num_envs else np.s_[:, 0])


@pytest.mark.parametrize(
    ("max_steps", "truncated", "terminated"),
    [(2, [1, 3, 5], []), (3, [], [2, 5]), (4, [], [2, 5])],
)
def test_the_time_limit_truncates_unless_the_step_terminates(max_steps, truncated, terminated):
    steps = play(wrappers.TimeLimit(Counting(limit=3, truncates=False), max_steps), [0] * 6)
    assert np.flatnonzero(steps.truncated).tolist() == truncated
    assert np.flatnonzero(steps.terminated).tolist() == terminated


def test_the_time_limit_keeps_an_inner_truncation():
    assert play(wrappers.TimeLimit(Counting(limit=2), 9), [0] * 2).truncated.tolist() == [0, 1]


def test_reward_wrappers_apply_from_the_inside_out():
    clip, scale = wrappers.ClipReward, wrappers.ScaleReward
    assert play(clip(scale(Echo(), -2), -3, -1), [0, 1, 2]).reward.tolist() == [-1, -2, -3]
    assert play(scale(clip(Echo()), -2), [0, 1, 2]).reward.tolist() == [0, -2, -2]


def test_a_frame_stack_is_oldest_first_channels_last_and_starts_afresh():
    env = wrappers.FrameStack(Mixed(limit=3), 3)
    steps = play(env, [0] * 4)
    assert steps.observation["age"].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0]]
    final = jax.tree.map(lambda leaf: leaf[2].tolist(), steps.next_observation)
    assert final == {"age": [1, 2, 3], "parity": [1, 0, 1], "image": [[[1, 11, 2, 12, 3, 13]]]}
    assert env.observation_space == spaces.Dict(
        image=spaces.Box(0, [9, 19] * 3, (1, 1, 6), np.uint8),
        parity=spaces.Discrete(2, (3,)),
        age=spaces.Box(0, 3, (3,)),
    )


def test_a_stack_of_one_frame_changes_nothing():
    assert play(wrappers.FrameStack(Counting(), 1), [0] * 2).observation.tolist() == [[0], [1]]


def test_flatten_joins_entries_by_name_with_choices_one_hot():
    env = wrappers.Flatten(Mixed(limit=3))
    assert play(env, [0] * 2).observation.tolist() == [[0, 0, 10, 1, 0], [1, 1, 11, 0, 1]]
    assert env.observation_space == spaces.Box(0, [3, 9, 19, 1, 1])


def test_the_previous_action_and_clipped_reward_start_from_zero():
    steps = play(wrappers.PreviousActionReward(Echo(limit=2, reward=2.5)), [1, 2, 0])
    assert steps.observation["previous"].tolist() == [[1, 0, 0, 0], [0, 1, 0, 1], [1, 0, 0, 0]]
    assert steps.next_observation["previous"][1].tolist() == [0, 0, 1, 1]
    assert steps.reward.tolist() == [2.5, 5, 0]


def test_actions_stick_to_the_one_carried_out_but_never_across_episodes():
    taken = play(wrappers.StickyActions(Echo(limit=3), 0.25), [1, 2, 0, 2], 4000).reward
    assert (set(taken[0]), set(taken[3])) == ({1}, {2})
    assert np.mean(taken[1] == 1) == pytest.approx(0.25, abs=0.025)
    shares = np.bincount(taken[2].astype(int)) / 4000
    np.testing.assert_allclose(shares, [0.75, 0.25 * 0.25, 0.25 * 0.75], atol=0.025)


def test_randomize_draws_once_for_each_episode():
    env = wrappers.Randomize(wrappers.TimeLimit(Counting(), 2), "reward", 2.0, 6.0)
    rewards = play(env, [0] * 4, 2000).reward
    np.testing.assert_array_equal(rewards[::2], rewards[1::2])
    assert set(rewards.astype(int).ravel()) == {2, 3, 4, 5}
    assert_uniform(rewards[::2].T.astype(int), 4 * 4)


def test_per_instance_parameters_reach_through_a_wrapper():
    parameters = {"env.reward": [1.0, 2.0], "scale": [10.0, 100.0]}
    envs = VectorEnv(wrappers.ScaleReward(Counting(), 1.0), 2, parameters=parameters)
    rewards = jax.jit(lambda key: envs.step(envs.reset(key), [0, 0])[1].reward)(jax.random.key(0))
    assert rewards.tolist() == [10, 200]


def wrap_in_all(env, parameter):
    options = {
        "randomize": {"parameter": parameter},
        "scale-reward": {"scale": 2.0},
        "time-limit": {"max_steps": 5},
    }
    for name in sorted(wrappers.WRAPPERS.keys() - {"final-reward"}, reverse=True):  # needs totals
        env = wrappers.WRAPPERS[name](env, **options.get(name, {}))
    return env


@pytest.mark.parametrize(
    ("env", "parameter", "x64"),
    [(Mixed(), "reward", False), (Corridor(), "prize", True)],
    ids=["traced-bounds", "x64"],
)
def test_all_wrappers_together_keep_the_contract(env, parameter, x64):
    with jax.enable_x64(x64):
        jaxrl.check_env(wrap_in_all(env, parameter), num_envs=4, num_steps=16)


def test_wrappers_pass_on_the_mask_and_the_picture():
    inner = make("snake", rows=2, columns=3)
    env = wrap_in_all(inner, "food_reward")

    @jax.jit
    def views(key):
        layer, state = env, env.reset(key)
        outside = env.action_mask(state), env.render(state)
        while layer is not inner:
            layer, state = layer.env, layer.inner_state(state)
        return outside, (inner.action_mask(state), inner.render(state))

    assert env.unwrapped is inner
    jax.tree.map(np.testing.assert_array_equal, *views(jax.random.key(0)))


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda env: wrappers.TimeLimit(env, 0), "max_steps must be greater than or equal to 1"),
        (lambda env: wrappers.FrameStack(env, 0), "num_frames must be greater than or equal to 1"),
        (lambda env: wrappers.StickyActions(env, 2), "probability must be less than or equal to 1"),
        (lambda env: wrappers.ClipReward(env, 1, -1), "low must be at most high"),
        (lambda env: wrappers.ScaleReward(env, np.inf), "scale must be a finite number"),
        (lambda env: wrappers.Randomize(env, "limit"), "'limit' is no float option of env"),
        (lambda env: wrappers.Randomize(env, "reward", 2, 1), "low must be at most high"),
        (lambda env: wrappers.Flatten(make("snake-arena")), "env must be a jaxrl.Env for one"),
    ],
)
def test_a_bad_option_is_named(construct, message):
    with pytest.raises(ValueError, match=message):
        construct(Counting())
