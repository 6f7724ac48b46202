import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import VectorEnv, spaces
from jaxrl.core.seeds import instance_keys, stream
from jaxrl.envs import make
from jaxrl.simulation import Monitor, collect_episodes, random_policy, summarize
from tests.chance import assert_uniform
from tests.simulation.games import Dice, plain
from tests.simulation.test_vector import start
from tests.toys import Counting

rollout = jax.jit(jaxrl.rollout, static_argnames=["policy", "num_steps"])
evaluate = jax.jit(jaxrl.evaluate, static_argnames=["policy", "num_episodes", "num_envs"])


def report_key(key, carry, observation, mask):
    return carry, jnp.int32(0), jax.random.key_data(key)


class Recurrent:
    """Counts its steps and sums its rewards, and reports both."""

    initial_carry = (10, 0.0)

    def __call__(self, key, carry, observation, mask):
        return (carry[0] + 1, carry[1]), jnp.int32(0), carry

    def observe_reward(self, carry, reward):
        return carry[0], carry[1] + reward


def test_each_instance_and_step_has_its_own_key_whatever_their_number():
    few, many = (
        np.asarray(rollout(jax.random.key(1), envs, report_key, start(envs), 5)[2].extras)
        for envs in (VectorEnv(Counting(), 4), VectorEnv(Counting(), 6))
    )
    assert len(np.unique(many.reshape(-1, 2), axis=0)) == 5 * 6
    np.testing.assert_array_equal(few, many[:, :4])


@pytest.mark.parametrize(
    ("mode", "ages"), [("same_step", [0, 1, 0, 1, 0, 1]), ("next_step", [0, 1, 0, 0, 1, 0])]
)
def test_the_carry_resets_at_each_instances_own_endings_and_spans_calls(mode, ages):
    envs = VectorEnv(Counting(reward=0.5), 2, auto_reset=mode, parameters={"limit": [2, 9]})
    policy, key = Recurrent(), jax.random.key(0)
    state, carry, first = rollout(key, envs, policy, start(envs), 3)
    _, _, second = rollout(key, envs, policy, state, 3, carry)
    counts, rewards = np.concatenate([first.extras, second.extras], axis=1)
    assert (counts.T - 10).tolist() == (2 * rewards.T).tolist() == [ages, [0, 1, 2, 3, 4, 5]]


def test_the_random_policy_is_uniform_over_the_legal_actions():
    policy = jax.jit(jax.vmap(random_policy(spaces.Discrete(4)), (0, None, None, None)))
    keys = jax.random.split(jax.random.key(0), 3000)
    actions = policy(keys, None, None, np.array([False, True, True, True]))[1]
    assert set(actions.tolist()) == {1, 2, 3}
    assert_uniform(actions, 3)
    assert_uniform(policy(keys, None, None, np.zeros(4, bool))[1], 4)


def test_each_instance_plays_its_quota():
    @dataclasses.dataclass(frozen=True)
    class Once(Counting):
        def step(self, key, state, action):
            return state, jaxrl.Outcome(action.astype(jnp.float32), True, False)

    # The policy recognises its instance by its key, so each return names who played.
    def say_instance(key, carry, observation, mask):
        rounds = jax.vmap(jax.random.fold_in, (None, 0))(stream(root, "policy"), jnp.arange(10))
        keys = jax.vmap(lambda x: instance_keys(jax.random.fold_in(x, 0), jnp.arange(4)))(rounds)
        return carry, jnp.argmax((keys == key).any(axis=0)), None

    root = jax.random.key(0)
    returns = evaluate(root, Once(), say_instance, 10, num_envs=4).returns
    assert np.bincount(np.asarray(returns, int)).tolist() == [2, 2, 3, 3]


def test_evaluation_counts_whole_episodes_whatever_the_number_of_instances():
    key = jax.random.key(0)
    result, at_once = (evaluate(key, Dice(), report_key, 10, num_envs=n) for n in (4, None))
    for name in ("returns", "lengths", "final_states"):
        assert plain(getattr(result, name)) == plain(getattr(at_once, name))
    (words, ages), lengths = np.asarray(result.final_states).T, np.asarray(result.lengths)
    assert np.all((words % 3 == 0) | (ages == 4))
    assert ages.tolist() == lengths.tolist()
    assert (len(set(words)), lengths.min(), lengths.max()) == (10, 1, 4)
    assert not result.unfinished.any()
    summary, returns = result.summary, np.asarray(result.returns)
    assert (int(summary.step_reward.count), int(summary.episode_return.count)) == (ages.sum(), 10)
    assert summary.episode_return.mean == pytest.approx(returns.mean())
    assert summary.episode_return.std == pytest.approx(returns.std())


def test_evaluation_cuts_an_endless_episode_and_says_so():
    result = jaxrl.evaluate(jax.random.key(0), Counting(limit=99), Recurrent(), 2, max_steps=7)
    assert plain((result.returns, result.unfinished)) == ([7, 7], [True, True])
    with pytest.raises(ValueError, match="num_episodes must be greater than or equal to 1"):
        jaxrl.evaluate(jax.random.key(0), Counting(), report_key, 0)


def test_collecting_stops_when_it_has_its_episodes():
    collect = jax.jit(functools.partial(collect_episodes, policy=Recurrent(), max_steps=8))
    for count, taken in [(0, 0), (2, 6), (5, 8)]:
        steps = collect(jax.random.key(0), Counting(limit=3), num_episodes=count)
        assert steps.valid.tolist() == [True] * taken + [False] * (8 - taken)
        # Rows that were never played are still blank.
        assert steps.extras[0].tolist() == ([10, 11, 12] * 3)[:taken] + [0] * (8 - taken)
    with pytest.raises(ValueError, match="env must be for one player"):
        collect(jax.random.key(0), make("snake-arena"), num_episodes=1)


@pytest.mark.parametrize(("name", "x64"), [("snake", False), ("snake-arena", True)])
def test_every_loop_keeps_its_dtypes_and_uses_no_key_twice(name, x64):
    env = make(name, rows=2, columns=4, observation="egocentric")
    policy = random_policy(env.action_space)

    def use(env, key):
        keys, envs = jax.random.split(key, 4), VectorEnv(env, 2)
        steps = jaxrl.rollout(keys[0], envs, policy, envs.reset(keys[1]), 3)[2]
        return (
            (steps.observation, steps.reward, summarize(steps)),
            Monitor.start(steps.reward.shape[1]).update(steps, env.action_space),
            jaxrl.evaluate(keys[2], env, policy, 3, num_envs=2).summary,
            collect_episodes(keys[3], Counting(), Recurrent(), 2, 4).reward,
        )

    with jax.enable_x64(x64), jax.debug_key_reuse(True):
        shapes = jax.jit(use).trace(env, jax.random.key(0)).out_info
    assert {leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes)} == {4}
