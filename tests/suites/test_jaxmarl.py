"""JaxMARL's adapter, against JaxMARL itself."""

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import make
from tests.runs.support import SAVE_EVERY_ROW, TINY, assert_same_run, cli, crash_at

KEY = jax.random.key(0)
RAW_KEY = jax.random.key_data(KEY)
SPREAD = "jaxmarl/MPE_simple_spread_v3"


def play(env, state, action):
    """The states and the outcomes of one game, in which everyone repeats `action`."""
    step, states, outcomes = jax.jit(env.step), [], []
    while not env.game_over(state):
        state, outcome = step(KEY, state, action)
        states.append(state)
        outcomes.append(outcome)
    return states, jax.tree.map(lambda *each: np.stack(each), *outcomes)


def test_a_game_is_the_suites_and_its_limit_truncates():
    env, suite = make(SPREAD, max_steps=4), jaxmarl.make("MPE_simple_spread_v3", max_steps=4)
    states, outcomes = play(env, env.reset(KEY), jnp.arange(3))
    theirs, actions = suite.reset(RAW_KEY)[1], dict(zip(suite.agents, range(3), strict=True))
    for state, reward in zip(states, outcomes.reward, strict=True):
        seen, theirs, rewards, dones, _ = suite.step_env(RAW_KEY, theirs, actions)
        expected = [seen[agent] for agent in suite.agents]
        np.testing.assert_allclose(env.observe(state)["observation"], expected, atol=1e-6)
        np.testing.assert_allclose(reward, [rewards[agent] for agent in suite.agents], rtol=1e-5)
    assert dones["__all__"]
    assert outcomes.truncated.sum(axis=1).tolist() == [0, 0, 0, 0, 3]
    assert not outcomes.terminated.any()


def test_players_of_different_kinds_are_padded_masked_and_told_apart():
    env = make("jaxmarl/MPE_simple_speaker_listener_v4")
    state, theirs = env.reset(KEY), env.suite_env.reset(RAW_KEY)[0]
    seen = env.observe(state)
    np.testing.assert_array_equal(seen["observation"][0], [*theirs["speaker_0"], *[0] * 8])
    np.testing.assert_array_equal(seen["observation"][1], theirs["listener_0"])
    np.testing.assert_array_equal(seen["player"], np.eye(2))
    np.testing.assert_array_equal(env.action_mask(state), [[1, 1, 1, 0, 0], [1] * 5])


def test_only_the_critic_sees_the_whole_state():
    env = make(SPREAD, central_critic=True)
    seen = env.observe_player(state := env.reset(KEY), 1)
    everyone = env.observe(state)["observation"]
    np.testing.assert_array_equal(seen["privileged_state"], everyone.ravel())
    assert "privileged_state" not in make(SPREAD).observation_space.spaces

    agent = jaxrl.PPO(env=env, num_envs=4, rollout_steps=4, batch_size=48)
    weights = jax.jit(agent.init)(KEY)
    other = seen | {"privileged_state": -seen["privileged_state"]}
    (policy, value), (same, changed) = (agent.predict(weights, x) for x in (seen, other))
    np.testing.assert_array_equal(policy.log_probabilities, same.log_probabilities)
    assert value != changed


def test_a_dead_unit_is_paid_for_its_teams_victory_and_a_stalemate_truncates():
    env = make("jaxmarl/SMAX", num_allies=2, num_enemies=1, max_steps=2)
    start, stop = env.reset(KEY), jnp.full(3, 4)
    stalemate = play(env, start, stop)[1]
    assert stalemate.truncated[-1].all()
    assert not stalemate.terminated.any()

    # Unit 0 is dead, and unit 1 is next to an enemy that one shot kills.
    battle = start.inner.replace(
        unit_health=jnp.float32([0, 45, 1]),
        unit_alive=jnp.array([False, True, True]),
        unit_positions=jnp.float32([[5, 5], [10, 10], [12, 10]]),
    )
    state = type(start)(battle, start.observations, None, start.active)
    assert env.action_mask(state)[0].tolist() == [False] * 4 + [True, False, False]
    victory = play(env, state, jnp.array([4, 5, 4]))[1]
    assert victory.terminated[-1].all()
    assert victory.reward[:, 0].sum() == victory.reward[:, 1].sum() > 1


@pytest.mark.filterwarnings("ignore")
def test_a_robot_that_arrives_ends_while_another_runs_out_of_time():
    env = make("jaxmarl/jaxnav", evaporating=True, rew_lambda=1.0, max_steps=3)
    start = jax.jit(env.reset)(KEY)
    near = start.inner.replace(goal=start.inner.goal.at[0].set(start.inner.pos[0]))
    state = type(start)(near, start.observations, None, start.active)
    states, outcomes = play(env, state, jnp.zeros((2, 2)))
    assert outcomes.terminated.tolist() == [[True, False], [False, False], [False, False]]
    assert outcomes.truncated.tolist() == [[False, False], [False, False], [False, True]]
    assert env.active(states[0]).tolist() == [False, True]
    assert outcomes.reward[0, 0] > 3


@pytest.mark.parametrize("name", ["MPE_simple_world_comm_v3", "hanabi", "switch_riddle"])
def test_it_keeps_the_contract(name):
    jaxrl.check_env(make(f"jaxmarl/{name}", central_critic=True), num_envs=2, num_steps=30)


def test_a_team_resumes_to_the_same_bits(tmp_path):
    config = TINY | SAVE_EVERY_ROW
    config |= {
        "env": {"name": SPREAD, "central_critic": True},
        "agent": {"name": "ppo", "num_envs": 2, "rollout_steps": 10, "batch_size": 60},
    }
    jaxrl.run(config, tmp_path / "whole")
    with pytest.raises(SystemExit):
        jaxrl.run(config, tmp_path / "broken", loggers=[crash_at(120)])
    jaxrl.resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_the_preset_trains(tmp_path):
    small = {"total_steps": 8192, "eval_episodes": 2, "devices": 1}
    [member] = jaxrl.run("simple-spread-ppo", tmp_path, overrides=small)["members"]
    assert (member["eval_length_mean"], member["eval_unfinished"]) == (26, 0)
    assert (tmp_path / "game.gif").exists()


def test_what_does_not_fit_says_what_would():
    cli("check-env", "jaxmarl/LearnedPolicyEnemySMAX").assert_error(2, "use HeuristicEnemySMAX")
    with pytest.raises(ValueError, match="DQN, PQN and PPO take"):
        jaxrl.SelfPlay(env=make(SPREAD))
