import dataclasses

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

from jaxrl.envs import make
from jaxrl.interop import to_gymnax
from jaxrl.wrappers import TimeLimit
from tests.agents.problems import Treadmill

KEY = jax.random.PRNGKey(0)


def play(env, params, steps, action=1):
    def step(state, key):
        observation, state, *rest = env.step(key, state, action, params)
        return state, (observation, *rest)

    return jax.lax.scan(step, env.reset(KEY, params)[1], jax.random.split(KEY, steps))[1]


def test_snake_runs_under_the_wrappers_of_a_purejaxrl_script():
    env, params = to_gymnax("snake", rows=5, columns=6)
    env = LegacyStepAPIWrapper(LogWrapper(FlattenObservationWrapper(env)))
    observations, rewards, done, info = play(env, params.replace(max_steps_in_episode=4), 8)
    assert observations.shape == (8, *env.observation_space(params).shape)
    assert env.action_space(params).n == env.num_actions == 4
    end = int(done.argmax())
    assert info["returned_episode_lengths"][end] == end + 1 <= 4
    assert info["returned_episode_returns"][end] == pytest.approx(rewards[: end + 1].sum())


def test_both_endings_stay_apart_and_parameters_can_be_mapped():
    env, params = to_gymnax(Treadmill())

    def run(terminates, reward):
        changed = dataclasses.replace(params.env, terminates=terminates, reward=reward)
        return play(env, params.replace(env=changed), 10)[1:4]

    rewards, terminated, truncated = jax.vmap(run)(jnp.array([True, False]), jnp.array([1.0, 2]))
    assert rewards[:, 0].tolist() == [1, 2]
    assert np.argwhere(terminated).tolist() == [[0, 4], [0, 9]]
    assert np.argwhere(truncated).tolist() == [[1, 4], [1, 9]]
    assert env.action_mask(env.reset(KEY)[1]).tolist() == [False, True, True]


def test_the_step_limit_is_the_environments_own():
    assert to_gymnax("cartpole", max_steps=20_000)[1].max_steps_in_episode == 20_000


@pytest.mark.parametrize(
    "env",
    [make("pendulum", max_steps=3), TimeLimit(make("pendulum", max_steps=4), 3)],
    ids=["an option", "under a wrapper"],
)
def test_a_raised_or_lowered_limit_takes_effect(env):
    env, params = to_gymnax(env)

    def first_end(limit):
        return play(env, params.replace(max_steps_in_episode=limit), 8, jnp.zeros(1))[3].argmax()

    assert (jax.vmap(first_end)(jnp.array([2, 3, 6])) + 1).tolist() == [2, 3, 6]
    assert env.observation_space(params.replace(max_steps_in_episode=6)).shape == (3,)


def test_a_static_limit_can_be_raised_too():
    env, params = to_gymnax("gymnax/Pendulum-v1", max_steps_in_episode=3)
    assert play(env, params.replace(max_steps_in_episode=6), 8, jnp.zeros(1))[3].argmax() == 5


@pytest.mark.parametrize("limit", [3, 50])
def test_the_discount_and_is_terminal_are_as_in_gymnaxs_cartpole(limit):
    for env, params in (gymnax.make("CartPole-v1"), to_gymnax("cartpole")):
        params = params.replace(max_steps_in_episode=limit)

        def step(state, key, env=env, params=params):
            _, state, _, terminated, info = env.step_env(key, state, 1, params)
            return state, (terminated, env.is_terminal(state, params), info["discount"])

        rows = jax.lax.scan(step, env.reset(KEY, params)[1], jax.random.split(KEY, 12))[1]
        terminated, is_terminal, discount = jax.device_get(rows)
        assert terminated[[4, -1]].tolist() == [False, True]
        np.testing.assert_array_equal(is_terminal, terminated)
        np.testing.assert_array_equal(discount, np.float32(~terminated), strict=True)
