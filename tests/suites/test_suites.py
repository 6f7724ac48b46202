"""The adapters of the heavy suites, against the suites themselves. `make test-suites` runs them."""

import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from craftax.craftax_classic.envs.common import compute_score
from craftax.craftax_env import make_craftax_env_from_name
from mujoco_playground import dm_control_suite, registry
from mujoco_playground._src import mjx_env

import jaxrl
from examples.minigrid_adapter import MiniGrid
from jaxrl.core.env import total_names
from jaxrl.envs import make
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.sources import presets, read_source
from jaxrl.simulation import random_policy
from tests.runs.support import At, assert_same_run, cli, rows

KEY = jax.random.key(0)
CRAFTAX = "Craftax-Classic-Symbolic-v1"


def test_playgrounds_steps_and_metrics_are_the_suites_and_its_limit_truncates():
    env = make("playground/CartpoleSwingup", episode_length=6, action_repeat=2)
    suite = registry.load("CartpoleSwingup", config_overrides={"impl": "jax"})
    step, their_step = jax.jit(env.step), jax.jit(suite.step)
    state, upright = jax.jit(env.reset)(KEY), 0.0
    np.testing.assert_allclose(env.observe(state), jax.jit(suite.reset)(jax.random.PRNGKey(0)).obs)
    for number, action in enumerate(jnp.array([[1.0], [-0.5], [0.3]])):
        first = their_step(state.inner, action)
        second = their_step(first, action)
        upright += first.metrics["reward/upright"] + second.metrics["reward/upright"]
        state, outcome = step(KEY, state, action)
        np.testing.assert_allclose(env.observe(state), second.obs, atol=1e-6)
        np.testing.assert_allclose(outcome.reward, first.reward + second.reward, rtol=1e-4)
        np.testing.assert_allclose(outcome.info["totals"]["reward/upright"], upright, rtol=1e-4)
        assert (outcome.terminated, outcome.truncated) == (False, number == 2)


def test_playground_without_derived_fields_plays_the_suites_episode():
    env = make("playground/CartpoleSwingup", derived_fields=False)
    step, their_step = jax.jit(env.step), jax.jit(env.suite_env.step)
    state, theirs = jax.jit(env.reset)(KEY), jax.jit(env.suite_env.reset)(jax.random.PRNGKey(0))
    for action in jnp.cos(jnp.arange(20.0))[:, None]:
        (state, outcome), theirs = step(KEY, state, action), their_step(theirs, action)
        np.testing.assert_allclose(env.observe(state), theirs.obs, atol=1e-5)
        np.testing.assert_allclose(outcome.reward, theirs.reward, rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(state.inner.data.qpos, theirs.data.qpos, atol=1e-5)
    assert state.inner.data.xpos is None
    assert state.inner.data.mocap_pos.shape == (0, 3)  # which a picture needs


def test_sac_on_playground_has_fresh_starts_and_resumes_to_the_same_bits(tmp_path):
    small = {"total_steps": 64, "log_every": 16, "eval_every": 0, "eval_episodes": 2, "devices": 1}
    small |= {
        "env.episode_length": 5,
        "env.action_repeat": 1,
        "network.hidden": [4],
        "pictures": False,
    }
    sizes = {
        "num_envs": 4,
        "capacity": 64,
        "batch_size": 4,
        "learning_starts": 8,
        "gradient_steps": 1,
    }
    small |= {f"agent.{key}": value for key, value in sizes.items()}
    jaxrl.run("cartpole-swingup-sac", tmp_path / "whole", overrides=small)
    returns = [row["episode_return"] for row in rows(tmp_path / "whole") if row["episodes"]]
    assert len(set(returns)) == 3
    with pytest.raises(ZeroDivisionError):
        jaxrl.run(
            "cartpole-swingup-sac",
            tmp_path / "run",
            overrides=small,
            loggers=[At(32, lambda: 1 / 0)],
        )
    jaxrl.resume(tmp_path / "run")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_task_that_must_download_says_so_and_downloads_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(mjx_env, "MENAGERIE_PATH", tmp_path / "menagerie")
    monkeypatch.setattr(registry, "load", None)
    cli("check-env", "playground/Go1JoystickFlatTerrain").assert_error(2, "must first download")


def test_an_unknown_task_gives_the_nearest_name():
    cli("check-env", "playground/CheetaRun").assert_error(2, "did you mean CheetahRun")
    cli("check-env", "craftax/Craftax-Classic").assert_error(2, "did you mean Craftax-Classic-")


def test_a_task_that_a_user_registers_with_playground_is_found(monkeypatch):
    for table in (dm_control_suite._envs, dm_control_suite._cfgs):
        monkeypatch.setitem(table, "MyPole", table["CartpoleSwingup"])
    assert make(f"playground/{__name__}:MyPole").observation_space.shape == (5,)


def test_only_a_suite_with_a_registry_advises_on_ids_of_ones_own():
    for suite, advises in (("playground", True), ("craftax", False)):
        with pytest.raises(ValueError, match="is not in") as error:
            make(f"{suite}/Nothing")
        assert ("MODULE:ID" in str(error.value)) == advises


def test_craftaxs_steps_and_achievements_are_the_suites_and_only_a_death_terminates():
    env, suite = (
        make(f"craftax/{CRAFTAX}", max_timesteps=3),
        make_craftax_env_from_name(CRAFTAX, False),
    )
    params, step = suite.default_params.replace(max_timesteps=3), jax.jit(env.step)
    their_step, state = jax.jit(lambda *x: suite.step_env(*x, params)), jax.jit(env.reset)(KEY)
    wood = state.inner.achievements.at[0].set(True)
    state = type(state)(state.inner.replace(achievements=wood))
    name = "Achievements/collect_wood"
    for number, action in enumerate(jnp.array([1, 5, 3])):
        seen, inner, reward, done, info = their_step(jax.random.PRNGKey(0), state.inner, action)
        before, (state, outcome) = state, step(KEY, state, action)
        chex.assert_trees_all_close((state.inner, jax.jit(env.observe)(state)), (inner, seen))
        assert (outcome.reward, outcome.terminated, outcome.truncated) == (reward, False, done)
        assert done == (number == 2)
        assert outcome.info["totals"][name] == 100  # a wrapper may end the episode at any step
    del info["discount"]
    chex.assert_trees_all_close(outcome.info["totals"], info)

    dying = before.inner.replace(player_health=jnp.zeros_like(before.inner.player_health))
    _, outcome = step(KEY, type(state)(dying), action)
    assert (outcome.terminated, outcome.truncated) == (True, False)


@pytest.mark.parametrize(("game", "count"), [(CRAFTAX, 22), ("Craftax-Symbolic-v1", 67)])
def test_craftaxs_score_is_the_geometric_mean_of_success_rates(game, count):
    env = jaxrl.wrappers.TimeLimit(make(f"craftax/{game}"), 5)
    names = [name for name in total_names(env) if name != "score"]
    means = dict.fromkeys(names, 0.0) | {names[0]: 50.0, names[1]: 25.0, "score": 7.0}
    assert len(names) == count
    assert env.overall_totals(means)["score"] == pytest.approx((51 * 26) ** (1 / count) - 1, 1e-5)


def test_craftaxs_score_of_one_episode_is_the_suites():
    env = make(f"craftax/{CRAFTAX}")
    totals = compute_score(types.SimpleNamespace(achievements=np.arange(22) % 3 == 0), True)
    assert env.overall_totals(totals)["score"] == pytest.approx(float(totals["score"]), 1e-5)


def test_many_of_craftaxs_worlds_at_once_are_those_that_the_suite_makes_one_at_a_time():
    env, suite = make(f"craftax/{CRAFTAX}"), make_craftax_env_from_name(CRAFTAX, False)
    keys = jax.random.split(KEY, 512)
    one = jax.jit(lambda key: suite.reset_env(key, suite.default_params)[1])
    theirs = jax.tree.map(lambda *x: np.stack(x), *map(one, jax.random.key_data(keys)))
    # As users compile it: the other tests' settings would hide a miscompilation.
    options = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}
    many = jax.jit(jax.vmap(env.reset), compiler_options=options)
    chex.assert_trees_all_close(many(keys).inner, theirs)


def test_each_of_craftaxs_episodes_has_a_world_of_its_own():
    envs = jaxrl.VectorEnv(make(f"craftax/{CRAFTAX}", max_timesteps=2), 3)
    policy = random_policy(envs.env.action_space)
    steps = jax.jit(lambda: jaxrl.rollout(KEY, envs, policy, envs.reset(KEY), 6)[-1])()
    starts = steps.observation[::2].reshape(9, -1)
    assert steps.truncated[1::2].all()
    assert len(np.unique(starts, axis=0)) == 9


@pytest.mark.parametrize(
    "name", [x for x, text in presets().items() if "playground/" in text or "craftax/" in text]
)
def test_its_preset_can_take_a_step(name):
    agent = resolve(read_source(name))[1][0].agent
    assert agent.env.reset_share > 0
    state = jax.eval_shape(agent.init, KEY)
    assert jax.eval_shape(agent.step, state)[0] == state


def test_the_example_adapter_is_sound_and_tells_the_endings_apart():
    env = MiniGrid()
    jaxrl.check_env(env)
    envs = jaxrl.VectorEnv(env, 16)
    steps = jaxrl.rollout(KEY, envs, random_policy(env.action_space), envs.reset(KEY), 150)[-1]
    assert steps.terminated.tolist() == (steps.reward > 0).tolist()
    assert steps.terminated.any()
    assert set(steps.elapsed_step[steps.truncated].tolist()) == {env.suite_env[1].max_steps}
