"""Agents learn from a Gymnasium environment exactly what they would from the same game in JAX."""

import dataclasses
import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import jaxrl
from examples.td3 import TD3
from jaxrl import spaces
from jaxrl.networks import MLP
from tests.host import games
from tests.host.support import assert_stores, plain_loop, stacked_film, stored

KEY = jax.random.key(0)
REPLAY = {"capacity": 256, "batch_size": 4, "learning_starts": 8}
ROLLOUT = {"rollout_steps": 4, "batch_size": 8, "epochs": 1}


@dataclasses.dataclass(frozen=True)
class PureWalk(jaxrl.Env):
    """`games.Walk` without wind."""

    continuous: bool = jaxrl.static(False)
    observation_space = spaces.Box(-9, 9, (2,))

    @property
    def action_space(self):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(3)

    def reset(self, key):
        return jnp.zeros(2)

    def step(self, key, state, action):
        state += jnp.array([action[0] if self.continuous else action - 1, 1])
        return state, jaxrl.Outcome(state[0], jnp.abs(state[0]) >= 2, state[1] >= 6)

    def observe(self, state):
        return state

    def action_mask(self, state):
        return None if self.continuous else jnp.arange(3) != state[1] % 3


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "continuous", "settings", "devices"),
    [
        (jaxrl.PPO, False, ROLLOUT | {"memory": "gru", "normalize_observations": True}, 1),
        (jaxrl.DQN, False, REPLAY | {"train_frequency": 2, "normalize_observations": True}, 2),
        slow(jaxrl.PQN, False, ROLLOUT, 2),
        slow(jaxrl.PPO, True, ROLLOUT | {"normalize_rewards": True}, 1),
        slow(jaxrl.SAC, True, REPLAY | {"gradient_steps": 1, "n_step": 2}, 1),
        slow(TD3, True, REPLAY | {"gradient_steps": 1}, 1),
        slow(jaxrl.UNREAL, False, {"rollout_steps": 4, "pixel_control": False, "ready_at": 16}, 1),
    ],
)
def test_the_host_loop_learns_what_the_pure_one_does(kind, continuous, settings, devices):
    host = games.Walk(wind=0, masked=not continuous, continuous=continuous)
    mesh = jax.sharding.Mesh(jax.devices()[:devices], ("any",))
    (ours, our_rows), (pure, pure_rows) = (
        jaxrl.train(KEY, kind(env, MLP((8,)), num_envs=4, **settings), 160, 2, mesh=mesh)
        for env in (host, PureWalk(continuous))
    )
    assert our_rows.keys() == pure_rows.keys()
    close = functools.partial(np.testing.assert_allclose, rtol=2e-3, atol=2e-5)
    jax.tree.map(close, our_rows, pure_rows)
    jax.tree.map(close, (ours.params, ours.normalizer), (pure.params, pure.normalizer))


def trained_on(env, steps=60, **settings):
    agent = jaxrl.DQN(env, MLP(()), **REPLAY | settings)
    return agent, jaxrl.train(KEY, agent, steps * agent.num_envs, 1)[0]


@pytest.mark.parametrize("mode", [*AutoresetMode, None])
def test_each_reset_mode_stores_the_transitions_of_a_plain_loop(mode):
    class Fresh(games.Walk):  # in one mode, Gymnasium's own `final_obs` needs a new array each time
        def show(self):
            observation, info = super().show()
            return observation.copy(), info

    histories = []

    def make():
        histories.append([])
        return games.Noting((Fresh if mode else games.Walk)(limit=3, masked=True), histories[-1])

    if mode:
        agent, state = trained_on(SyncVectorEnv([make] * 3, autoreset_mode=mode))
    else:
        agent, state = trained_on(jaxrl.from_gymnasium(make), num_envs=3)
    batch, seeds = stored(agent, state), set()
    assert batch.terminated.any()
    assert (batch.truncated & ~batch.terminated).any()
    for column, calls in enumerate(histories[-3:]):
        own = [x for name, x in calls if name == "reset"][1 if mode else 0 :]  # after the probe's
        seeds.add(own[0])
        env = games.Walk(limit=3, masked=True)
        assert_stores(batch, column, plain_loop(env, own, batch.action[:, column]))
    assert len(seeds) == 3
    for masks, seen in [
        (batch.action_mask, batch.observation),
        (batch.next_action_mask, batch.next_observation),
    ]:
        np.testing.assert_array_equal(masks, np.arange(3) != seen[..., 1:] % 3)


@pytest.mark.slow
def test_a_users_workers_give_what_one_process_does():
    def result(vector):
        with_copies = wrappers.vector.DtypeObservation(vector, np.float32)
        try:
            return stored(*trained_on(with_copies)).next_observation
        finally:
            vector.close()

    makers = [games.Walk] * 2
    in_workers = result(AsyncVectorEnv(makers, context="spawn"))
    np.testing.assert_array_equal(in_workers, result(SyncVectorEnv(makers)))


def test_gymnasiums_default_vector_cartpole_stores_no_reset_as_a_step():
    agent, state = trained_on(gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=7))
    batch = stored(agent, state)
    assert batch.reward.shape == (60, 3)
    assert (batch.reward == 1).all()
    assert batch.truncated[6].all()
    assert (np.abs(batch.observation[7]) <= 0.05).all()


def test_a_vector_environment_that_cannot_reset_some_instances_is_refused():
    wrapped = wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 2))
    with pytest.raises(ValueError, match=r"reset_mask.*SAME_STEP"):
        jaxrl.DQN(wrapped)
    with pytest.raises(ValueError, match="num_envs must be the 2 of the vector environment"):
        jaxrl.DQN(games.walks(2), num_envs=3)


@pytest.mark.parametrize("settings", [{}, slow({"n_step": 3, "prioritized": True})])
def test_frames_that_are_kept_once_give_the_same_stacks_after_the_ring_has_turned(settings):
    env = stacked_film()
    (agent, state), whole = (
        trained_on(env, 700, num_envs=2, capacity=400, learning_rate=0.0, storage=x, **settings)
        for x in ("auto", "observations")
    )
    ours, expected = stored(agent, state), stored(*whole)
    np.testing.assert_array_equal(ours.observation, expected.observation)
    goes_on = ~expected.terminated
    np.testing.assert_array_equal(
        ours.next_observation[goes_on], expected.next_observation[goes_on]
    )
    assert (expected.truncated & goes_on).sum() > 20
    assert sum(x.nbytes for x in jax.tree.leaves(state.replay)) < 1.6 * 400 * 16 * 16


def test_evaluation_plays_whole_episodes_and_cuts_long_ones():
    def go_right(key, carry, observation, mask):
        return carry, jnp.where(observation[1] < 1, 1, 2), None

    played = jaxrl.evaluate(KEY, games.Walk(wind=0), go_right, 5, num_envs=2)
    np.testing.assert_array_equal(played.returns, [0 + 1 + 2] * 5)
    np.testing.assert_array_equal(played.final_states.observation, [[2, 3]] * 5)
    assert not played.unfinished.any()
    cut = jaxrl.evaluate(KEY, games.Walk(wind=0), go_right, 3, max_steps=2)
    assert (cut.lengths.tolist(), cut.returns.tolist()) == ([2] * 3, [1] * 3)
    assert cut.unfinished.all()
    narrow, wide = (jaxrl.evaluate(KEY, games.Walk(), go_right, 5, num_envs=n) for n in (1, 4))
    np.testing.assert_array_equal(narrow.returns, wide.returns)
    assert len(set(wide.returns.tolist())) == 5


def test_train_evaluates_and_goes_on_from_a_state():
    agent = jaxrl.DQN(games.Walk(), MLP(()), num_envs=2, **REPLAY)
    state, rows = jaxrl.train(KEY, agent, 40, 2, eval_every=40, eval_episodes=3)
    assert np.isnan(rows["eval_return_mean"]).tolist() == [True, False]
    later, rows = jaxrl.train(KEY, agent, 20, 1, state=state)
    assert (int(state.clock.steps), int(later.clock.steps), rows["step"][0]) == (40, 60, 60)
    assert stored(agent, later).observation[20, :, 1].tolist() == [0, 0]


def test_what_needs_a_pure_simulator_says_so():
    agent = jaxrl.DQN(games.Walk(), MLP(()), num_envs=2, **REPLAY)
    state = jax.jit(agent.init)(KEY)

    @dataclasses.dataclass(frozen=True)
    class OwnStep(jaxrl.PPO):
        def step(self, state):
            return super().step(state)

    attempts = {
        "AlphaZero": lambda: jaxrl.AlphaZero(games.Walk()),
        "search": lambda: jaxrl.Planner(agent.policy(state), 4),
        "train, under jit": lambda: jax.jit(lambda key: jaxrl.train(key, agent, 8))(KEY),
        "or vmap": lambda: jax.vmap(lambda key: jaxrl.train(key, agent, 8))(KEY[None]),
        "its own step": lambda: OwnStep(games.Walk()),
        "FrameStackObservation": lambda: jaxrl.wrappers.FrameStack(agent.env, 2),
        "no pure reset and step": lambda: agent.env.reset(KEY),
        "neither has an agent": lambda: jax.jit(agent.step)(state),
    }
    for phrase, attempt in attempts.items():
        with pytest.raises(ValueError, match="stepped by Python") as raised:
            attempt()
        assert phrase in str(raised.value)
