"""The inward adapters against the suites themselves."""

import dataclasses
import sys
import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tomli_w

import jaxrl
from jaxrl import spaces
from jaxrl.envs import make
from jaxrl.runs.config.parts import build_env

KEY = jax.random.key(0)


def adapt(name, **options):
    pytest.importorskip(name.partition("/")[0])
    return make(name, **options)


def beside(env, their_step, num_steps):
    """Plays at random from one reset. Each row has our results and the suite's from that state."""

    def step(state, key):
        action, mask = env.action_space.sample(key), env.action_mask(state)
        if mask is not None:
            action = jax.random.categorical(key, jnp.where(mask, 0, -1e9)).astype(jnp.int32)
        theirs = their_step(jax.random.key_data(key), state.inner, action)
        state, outcome = env.step(key, state, action)
        return state, (env.observe(state), env.action_mask(state), outcome, theirs)

    run = jax.jit(lambda: jax.lax.scan(step, env.reset(KEY), jax.random.split(KEY, num_steps))[1])
    rows = jax.device_get(run())
    ended = rows[2].terminated | rows[2].truncated
    assert ended.any()
    return jax.tree.map(lambda leaf: leaf[: ended.argmax() + 1], rows)


def gymnax_step(name):
    import gymnax

    env, params = gymnax.make(name)
    return lambda key, state, action: env.step(key, state, action, params)


def test_gymnaxs_pendulum_is_truncated_at_step_200_with_its_final_observation():
    env = adapt("gymnax/Pendulum-v1")
    assert env.action_space == spaces.Box(-2.0, 2.0, (1,))
    observations, _, outcomes, theirs = beside(env, gymnax_step("Pendulum-v1"), 210)
    after_reset, _, rewards, _, _, info = theirs
    assert outcomes.truncated.tolist() == [False] * 199 + [True]
    assert not outcomes.terminated.any()
    np.testing.assert_allclose(outcomes.reward, rewards, rtol=1e-6)
    np.testing.assert_allclose(observations, info["final_observation"], atol=1e-6)
    assert not np.allclose(observations[-1], after_reset[-1])


def test_gymnaxs_breakout_terminates_and_keeps_no_observation_in_its_state():
    env = adapt("gymnax/Breakout-MinAtar")
    observations, _, outcomes, theirs = beside(env, gymnax_step("Breakout-MinAtar"), 100)
    np.testing.assert_array_equal(observations, theirs[5]["final_observation"])
    np.testing.assert_array_equal(outcomes.reward, theirs[2])
    np.testing.assert_array_equal(outcomes.terminated, theirs[3])
    assert jax.eval_shape(env.reset, KEY).observation is None


def test_gymnaxs_options_reach_the_constructor_and_the_parameters():
    assert adapt("gymnax/Pendulum-v1").max_steps_in_episode == 200
    assert adapt("gymnax/Pendulum-v1", max_torque=3).action_space == spaces.Box(-3.0, 3.0, (1,))
    env = adapt("gymnax/DeepSea-bsuite", size=5)
    assert env.observation_space.shape == (5, 5)
    assert env.max_steps_in_episode == 5


def test_jumanjis_2048_keeps_its_mask_and_extras():
    env = adapt("jumanji/Game2048-v1", board_size=3)

    def their_step(key, state, action):
        return env.suite_env.step(dataclasses.replace(state, key=key), action)[1]

    observations, masks, outcomes, theirs = beside(env, their_step, 200)
    assert observations.keys() == {"board"}
    assert observations["board"].shape[1:] == (3, 3)
    np.testing.assert_array_equal(observations["board"], theirs.observation.board)
    np.testing.assert_array_equal(masks, theirs.observation.action_mask)
    np.testing.assert_array_equal(outcomes.reward, theirs.reward)
    np.testing.assert_array_equal(outcomes.terminated, theirs.last())
    np.testing.assert_array_equal(outcomes.info["highest_tile"], theirs.extras["highest_tile"])


def test_a_jumanji_ending_that_keeps_its_discount_is_a_truncation(monkeypatch):
    env = adapt("jumanji/Game2048-v1")
    from jumanji.types import truncation

    def cut_short(state, action):
        return state, truncation(jnp.zeros(()), env.suite_env.reset(state.key)[1].observation)

    monkeypatch.setattr(env.suite_env, "step", cut_short)
    outcome = jax.jit(lambda: env.step(KEY, env.reset(KEY), 0)[1])()
    assert (bool(outcome.terminated), bool(outcome.truncated)) == (False, True)


def test_jumanjis_time_limit_truncates_unless_the_snake_dies_on_that_step():
    env = adapt("jumanji/Snake-v1", num_rows=2, num_cols=2, time_limit=1)

    def each_move(action):
        state = env.reset(KEY)
        theirs = env.suite_env.step(state.inner, action)[1]
        return env.action_mask(state)[action], env.step(KEY, state, action)[1], theirs

    is_safe, outcomes, theirs = jax.device_get(jax.jit(jax.vmap(each_move))(jnp.arange(4)))
    assert (is_safe.sum(), theirs.discount.tolist()) == (2, [0] * 4)
    np.testing.assert_array_equal(outcomes.truncated, is_safe)
    np.testing.assert_array_equal(outcomes.terminated, ~is_safe)
    np.testing.assert_array_equal(outcomes.reward, theirs.reward)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["Cleaner-v0", "Maze-v0", "SlidingTilePuzzle-v0", "Tetris-v0"])
def test_the_time_limits_of_jumanjis_other_tasks_truncate(task):
    env = adapt(f"jumanji/{task}", time_limit=2)
    outcomes = beside(env, lambda *_: None, 2)[2]
    assert (outcomes.terminated.any(), outcomes.truncated.tolist()) == (False, [False, True])


def test_the_timer_of_pgxs_freeway_truncates():
    env = adapt("pgx/minatar-freeway")

    @jax.jit
    def last_step():
        state = env.reset(KEY)
        state = type(state)(state.inner.replace(_terminate_timer=jnp.int32(0)))
        return env.step(KEY, state, 0)

    state, outcome = last_step()
    assert (state.inner.terminated, outcome.terminated, outcome.truncated) == (True, False, True)


@pytest.mark.parametrize("name", ["gymnax/CartPole-v1", "jumanji/Game2048-v1", "pgx/2048"])
def test_the_ids_that_are_called_fully_observed_exist(name):
    env = adapt(name)
    assert env.fully_observed
    assert set(env.fully_observed_ids) <= set(env.ids())
    assert not adapt("gymnax/Breakout-MinAtar").fully_observed


def test_a_jumanji_action_with_two_parts_is_one_number_in_row_major_order():
    env = adapt("jumanji/Minesweeper-v0")
    assert env.action_space == spaces.Discrete(100)

    @jax.jit
    def reveal(key):
        state, _ = env.step(key, env.reset(key), 27)
        return env.observe(state)["board"], env.action_mask(state)

    board, mask = jax.device_get(reveal(KEY))
    assert np.argwhere(board >= 0).tolist() == [[2, 7]]
    assert np.flatnonzero(~mask).tolist() == [27]


def test_pgxs_2048_keeps_its_mask():
    env = adapt("pgx/2048")
    observations, masks, outcomes, theirs = beside(
        env, lambda key, state, action: env.suite_env.step(state, action, key), 400
    )
    np.testing.assert_array_equal(observations, theirs.observation)
    np.testing.assert_array_equal(masks, theirs.legal_action_mask)
    np.testing.assert_array_equal(outcomes.reward, theirs.rewards[:, 0])
    np.testing.assert_array_equal(outcomes.terminated, theirs.terminated)
    assert not masks.all()


NAMES = ["gymnax/Breakout-MinAtar", "jumanji/Game2048-v1", "pgx/minatar-breakout"]


@pytest.mark.parametrize("name", NAMES)
def test_equal_names_share_a_trace_and_the_resolved_table_builds_the_same(name):
    traces = []
    probe = jax.jit(lambda env: traces.append(env))
    probe(adapt(name))
    env, table = build_env({"name": name.lower()})
    assert table["name"] == name
    again, same_table = build_env(tomllib.loads(tomli_w.dumps(table)))
    probe(env), probe(again)
    assert len(traces) == 1
    assert same_table == table


@pytest.mark.parametrize("name", NAMES)
def test_64_bit_mode_changes_no_state(name):
    envs = jaxrl.VectorEnv(adapt(name), 2)

    def one_step(key):
        return envs.step(envs.reset(key), envs.action_space.zeros())

    wanted = jax.eval_shape(one_step, KEY)
    with jax.enable_x64(True):
        assert jax.jit(one_step).lower(KEY).out_info == wanted


def test_an_environment_can_first_be_made_under_jit():
    def first(key):
        env = adapt("gymnax/Breakout-MinAtar", max_steps_in_episode=7)
        return env.step(key, env.reset(key), 0)

    assert jax.eval_shape(first, KEY) == jax.eval_shape(lambda key: first(key), KEY)


@pytest.mark.parametrize("suite", ["gymnax", "jumanji", "pgx", "craftax", "playground"])
def test_a_missing_extra_gives_the_install_command(suite, monkeypatch):
    monkeypatch.setitem(sys.modules, suite.replace("playground", "mujoco_playground"), None)
    with pytest.raises(ValueError, match=rf'^name .* pip install "\.\[{suite}\]"'):
        make(f"{suite}/anything")


def test_an_unknown_suite_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean gymnax"):
        make("gymnx/CartPole-v1")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gymnax/Brekout-MinAtar", {}, "did you mean Breakout-MinAtar"),
        ("gymnax/CartPole-v1", {"gravty": 1}, "^gravty is not an option.*did you mean gravity"),
        ("gymnax/CartPole-v1", {"gravity": "high"}, "^gravity must be"),
        ("jumanji/Game2048-v1", {"board_size": -1}, "fails with {'board_size': -1}"),
        ("jumanji/LevelBasedForaging-v0", {}, "pays several players"),
        ("pgx/bridge_bidding", {}, "is not in pgx"),
    ],
)
def test_bad_input_is_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        adapt(name, **options)
