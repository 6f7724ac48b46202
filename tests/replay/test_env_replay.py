"""`EnvReplay` against the transitions that `envs.step` gives, kept in a plain list."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl._trees import size_in_bytes
from jaxrl.envs import make
from jaxrl.replay import EnvReplay, Prioritized, Sequence
from jaxrl.simulation import PlayerBatch
from jaxrl.wrappers import TimeLimit
from tests.agents.problems import small
from tests.memory import temporary_bytes
from tests.toys import Counting

KEY = jax.random.key(0)
SNAKE = make("snake", rows=3, columns=3, observation="egocentric", move_limit=9)


@dataclasses.dataclass(frozen=True)
class Scaled(jaxrl.Env):
    """Its state counts the steps, and it shows `gain` times that. The fifth step terminates."""

    gain: float = 2.0

    observation_space = jaxrl.spaces.Box(0.0, 1e6, ())
    action_space = jaxrl.spaces.Discrete(2)

    def reset(self, key):
        return jnp.float32(0)

    def step(self, key, state, action):
        return state + 1, jaxrl.Outcome(state + 1, state == 4, np.False_)

    def observe(self, state):
        return self.gain * state


def filled(replay, steps, restart_at=-1):
    """Replay after those steps, and what `envs.step` gave for them as `[time, rows]`."""
    envs, rows = replay.envs, replay._batch.num_rows

    def step(carry, index):
        games, stored = carry
        if restart_at >= 0:
            games = envs.restart(games, force=index == restart_at)
        actions = jax.random.randint(jax.random.fold_in(KEY, index), (rows,), 0, 2)
        after, moved = envs.advance(games, actions)
        return (after, replay.add(stored, moved)), envs.step(games, actions)[1]

    first = envs.reset(KEY), replay.init()
    (_, stored), seen = jax.lax.scan(step, first, jnp.arange(steps))
    return stored, seen


def sampled(replay, steps, restart_at=-1, size=200):
    @jax.jit
    def run():
        stored, seen = filled(replay, steps, restart_at)
        return replay.sample(KEY, stored, size), seen

    return jax.device_get(run())


CASES = {
    "states, no successors": lambda: EnvReplay(jaxrl.VectorEnv(SNAKE, 4), 20),
    "observations": lambda: EnvReplay(jaxrl.VectorEnv(SNAKE, 4), 20, storage="observations"),
    "truncations": lambda: EnvReplay(jaxrl.VectorEnv(TimeLimit(SNAKE, 2), 4), 20),
    "next-step resets": lambda: EnvReplay(jaxrl.VectorEnv(Scaled(), 4, auto_reset="next_step"), 20),
    "parameters": lambda: EnvReplay(
        jaxrl.VectorEnv(Scaled(), 4, parameters={"gain": jnp.arange(1.0, 5)}), 20, storage="states"
    ),
    "players": lambda: EnvReplay(
        PlayerBatch(jaxrl.VectorEnv(make("snake-arena", rows=5, columns=5, num_players=2), 2)), 20
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_samples_are_the_transitions_that_were_played(case):
    sample, seen = sampled(CASES[case](), steps=13)  # five rows, which have wrapped
    time = np.where(sample.row < 3, sample.row + 10, sample.row + 5)
    batch, wanted = sample.items, jax.tree.map(lambda leaf: leaf[time, sample.env], seen)
    assert batch.valid.all()
    assert wanted.valid.all()
    assert len(set(zip(time, sample.env, strict=True))) == seen.valid[8:].sum()
    for name in ("observation", "action", "reward", "terminated", "truncated", "action_mask"):
        np.testing.assert_array_equal(getattr(batch, name), getattr(wanted, name), name)
    goes_on = ~wanted.terminated
    for name in ("next_observation", "next_action_mask"):
        np.testing.assert_array_equal(getattr(batch, name)[goes_on], getattr(wanted, name)[goes_on])


def test_n_steps_sum_rewards_up_to_the_end_of_an_episode_or_the_newest_step():
    replay = EnvReplay(jaxrl.VectorEnv(Scaled(), 1), 7, gamma=0.5, n_step=2)
    sample, _ = sampled(replay, steps=7)
    batch = sample.items
    found = set(
        zip(sample.row.tolist(), batch.reward.tolist(), batch.discount.tolist(), strict=True)
    )
    sums, discounts = [2, 3.5, 5, 6.5, 5, 2, 2], [0.25, 0.25, 0.25, 0, 0, 0.25, 0.5]
    assert found == set(zip(range(7), sums, discounts, strict=True))
    successors = np.array([4, 6, 8, -1, -1, 4, 4])[sample.row]
    np.testing.assert_array_equal(
        np.where(batch.terminated, -1, batch.next_observation), successors
    )


def test_a_restart_between_two_steps_makes_up_no_successor():
    sample, _ = sampled(EnvReplay(jaxrl.VectorEnv(Scaled(), 1), 4), steps=4, restart_at=2)
    np.testing.assert_array_equal(sample.items.valid, sample.row != 1)
    np.testing.assert_array_equal(sample.weight, sample.row != 1)
    batch = jax.tree.map(lambda leaf: leaf[sample.valid], sample.items)
    np.testing.assert_array_equal(batch.next_observation, batch.observation + 2)


def test_a_time_limit_of_the_loops_own_makes_up_no_successor():
    envs = jaxrl.VectorEnv(Scaled(), 1)
    replay = EnvReplay(envs, 4)

    @jax.jit
    def sample():
        first, stored = envs.reset(KEY), replay.init()
        for _ in range(2):
            step = envs.advance(first, jnp.zeros(1, jnp.int32))[1]
            stored = replay.add(stored, dataclasses.replace(step, truncated=jnp.ones(1, bool)))
        return replay.sample(KEY, stored, 32)

    found = sample()
    assert set(found.row.tolist()) == {0, 1}
    np.testing.assert_array_equal(found.valid, found.row == 1)
    assert (found.items.next_observation[found.valid] == 2).all()


def test_no_sum_of_rewards_crosses_a_restart():
    replay = EnvReplay(jaxrl.VectorEnv(Counting(limit=9), 1), 4, gamma=1.0, n_step=3)
    sample, _ = sampled(replay, steps=4, restart_at=2)
    assert sample.valid.all()
    np.testing.assert_array_equal(sample.items.reward, np.array([2, 1, 2, 1])[sample.row])
    assert (sample.items.next_observation == 2).all()


def test_a_buffer_of_windows_gives_sequences_with_their_successors():
    replay = EnvReplay(jaxrl.VectorEnv(Scaled(), 1), buffer=Sequence(7, length=3), gamma=0.5)
    sample, _ = sampled(replay, steps=7)
    batch, counts = sample.items, sample.row[:, None] + np.arange(3)
    assert set(sample.row) == set(range(5))
    np.testing.assert_array_equal(batch.valid, counts < 5)
    np.testing.assert_array_equal(batch.observation[counts < 5], 2 * counts[counts < 5])
    np.testing.assert_array_equal(batch.next_observation[counts < 4], 2 * counts[counts < 4] + 2)
    np.testing.assert_array_equal(batch.discount[counts < 5], 0.5 * (counts[counts < 5] < 4))


def test_priorities_and_extras_come_back_and_the_update_takes_the_weights():
    envs = jaxrl.VectorEnv(Scaled(), 2)
    replay = EnvReplay(envs, buffer=Prioritized(2, 2, exponent=1.0), gamma=0.5)

    @jax.jit
    def run():
        _, step = envs.advance(envs.reset(KEY), jnp.zeros(2, int))
        stored = replay.add(replay.init(0), dataclasses.replace(step, extras=jnp.array([7, 8])))
        sample = replay.sample(KEY, stored, 32)
        stored = replay.set_priorities(stored, sample, jnp.where(sample.env == 0, 1.0, 4.0))
        sample, sgd = replay.sample(KEY, stored, 32, beta=1.0), optax.sgd(1.0)
        table = jnp.zeros(2)
        arguments = sgd, table, table, sgd.init(table), sample.items
        return sample, jaxrl.dqn_update(lambda q, _: q, *arguments)[2]["loss"]

    sample, loss = run()
    np.testing.assert_array_equal(sample.items.extras, 7 + sample.env)
    np.testing.assert_allclose(sample.items.weight, np.where(sample.env == 0, 1, 0.25), rtol=1e-5)
    assert loss == pytest.approx(0.5 * sample.items.weight.mean())  # every TD error is 1


@pytest.mark.parametrize("observation", ["planes", "egocentric"])
def test_a_snake_transition_takes_at_most_110_bytes_and_is_added_in_place(observation):
    envs = jaxrl.VectorEnv(make("snake", observation=observation), 32)
    replay = EnvReplay(envs, 100_000)
    stored = jax.eval_shape(replay.init)
    assert size_in_bytes(stored) / replay.capacity <= 110
    step = jax.eval_shape(lambda: envs.advance(envs.reset(KEY), jnp.zeros(32, int))[1])
    assert temporary_bytes(replay.add, stored, step) < 50_000  # half of even the flags


def test_dqn_takes_the_step_that_dqn_update_takes_on_its_replays_sample():
    options = {"learning_starts": 0, "double": True, "n_step": 2, "learning_rate_decay": 0.0}
    agent = small("dqn", SNAKE, **options)
    replay = EnvReplay(agent.envs, agent.capacity, gamma=agent.gamma, n_step=2)

    @jax.jit
    def both():
        state, _ = jaxrl.train(KEY, agent, 80, 1)
        stored = dataclasses.replace(
            replay.init(), buffer=state.replay, newest=state.envs.env_state
        )
        params, _, _ = jaxrl.dqn_update(
            lambda params, seen: agent.q_values(jaxrl.agents.Weights(params, None), seen),
            agent.make_optimizer(),
            state.params,
            state.target_params,
            state.optimizer_state,
            replay.sample(KEY, stored, agent.batch_size).items,
            double=True,
        )
        return state.params, params, agent.learn(KEY, state, None)[0].params

    before, alone, in_the_agent = both()
    chex.assert_trees_all_close(alone, in_the_agent, atol=1e-6)
    assert optax.tree.norm(optax.tree.sub(alone, before)) > 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "capacity or buffer must be given"),
        ({"buffer": Prioritized(8, 4)}, "buffer must be a buffer with num_envs=2"),
        ({"capacity": 8, "n_step": 2}, "gamma must be given"),
        ({"capacity": 8, "n_step": 5, "gamma": 0.9}, "n_step must be at most the 4 steps"),
        ({"capacity": 8, "envs": jaxrl.VectorEnv(make("snake-arena"), 2)}, "PlayerBatch"),
        ({"capacity": 8, "envs": Scaled()}, "envs must be a jaxrl.VectorEnv"),
    ],
)
def test_bad_settings_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        EnvReplay(**{"envs": jaxrl.VectorEnv(Scaled(), 2)} | arguments)


def test_observations_are_not_taken_for_states_and_a_discount_is_not_overruled():
    envs = jaxrl.VectorEnv(Scaled(), 2)
    replay, sgd = EnvReplay(envs, 8, gamma=0.5), optax.sgd(1.0)
    step = jax.eval_shape(lambda: envs.step(envs.reset(KEY), jnp.zeros(2, int))[1])
    with pytest.raises(ValueError, match=r"step must come from envs\.advance"):
        replay.add(replay.init(), step)
    batch = jax.eval_shape(lambda: replay.sample(KEY, replay.init(), 2).items)
    with pytest.raises(ValueError, match="gamma must be left out"):
        jaxrl.dqn_update(None, sgd, None, None, None, batch, 0.9)
