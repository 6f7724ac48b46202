import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

from jaxrl.interop import to_gymnax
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
