import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.replay import Sample
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from tests.agents.problems import small
from tests.runs.support import (
    TINY,
    assert_same_run,
    cli,
    compilations,
    crash_at,
    members,
    rows,
    write_config,
)

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Showing(jaxrl.Env):
    """It shows and pays its option `level`, which its state does not hold."""

    level: float = -1.0
    limit: int = 2

    observation_space = spaces.Box(-100, 100, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return state + 1, jaxrl.Outcome(jnp.float32(self.level), state + 1 >= self.limit, np.False_)

    def observe(self, state):
        return jnp.full(1, self.level, jnp.float32)


def replayed(curriculum):
    """All eight vector steps of a run, as replay gives them after its end: `[time, instances]`."""
    agent = small("dqn", Showing(), curriculum=curriculum, storage="states")
    state, metrics = jaxrl.train(KEY, agent, 64, 1)
    row, column = np.divmod(np.arange(64, dtype=np.int32), 8)
    batch = agent.replay.read(Sample(None, np.ones(64, bool), np.ones(64), row, column), state)
    np.testing.assert_array_equal(batch.observation[:, 0], batch.reward)
    return jax.tree.map(lambda leaf: np.reshape(leaf, (8, 8, *leaf.shape[1:])), batch), metrics


@pytest.mark.parametrize(
    "course", [[0, 64], optax.linear_schedule(0, 64, 64)], ids=["list", "optax"]
)
def test_an_episode_keeps_the_value_of_its_start_and_replay_shows_what_was_seen(course):
    batch, metrics = replayed({"level": course})
    # A reset happens within the vector step that ends an episode, and so has that step's value.
    assert batch.reward.T.tolist() == [[0, 0, 8, 8, 24, 24, 40, 40]] * 8
    assert metrics["curriculum_level"][0] == 28


def test_instances_get_their_own_values_given_or_drawn_and_whole_numbers_stay_whole():
    batch, _ = replayed({"level": {"low": [0, 64], "high": [4, 68]}, "limit": {"each": [2, 4]}})
    assert batch.terminated.sum(axis=0).tolist() == [4, 2] * 4
    lows = np.array([[0, 0, 8, 8, 24, 24, 40, 40], [0, 0, 0, 0, 24, 24, 24, 24]] * 4).T
    assert np.all((lows <= batch.reward) & (batch.reward <= lows + 4))
    assert len(np.unique(batch.reward)) == batch.terminated.sum()


def test_a_drawn_whole_number_reaches_both_ends_alike():
    envs = small("dqn", Showing(), num_envs=512, curriculum={"limit": {"low": 1, "high": 3}}).envs
    counts = np.bincount(envs.reset(KEY).env_state.memory["limit"])
    assert counts[0] == 0
    assert counts[1:] == pytest.approx([171] * 3, abs=35)


@pytest.mark.parametrize(
    ("overrides", "prize"),
    [
        ({"curriculum.prize": [3, 2.1]}, 2.1),
        ({"curriculum.prize": [3, 2], "env.prize": 5}, 5),
        ({"curriculum.prize": {"low": 2, "high": 3}}, 1),
        ({"curriculum.prize": [3, 2], "env.wrappers": ["flatten"]}, 2),
        (
            {
                "curriculum.prize": {
                    "name": "linear",
                    "init_value": 0,
                    "end_value": 4,
                    "transition_steps": 320,
                }
            },
            2,
        ),
    ],
)
def test_evaluation_is_on_the_stated_task_or_else_the_last(overrides, prize):
    config, [member] = resolve(apply_overrides(TINY, overrides))
    assert member.agent.env.unwrapped.prize == config.env["prize"] == prize
    assert resolve(config.as_dict())[0] == config


def test_a_sweep_of_curricula_compiles_once_and_is_scored_on_one_task(tmp_path):
    overrides = {"env.name": f"{__name__}:Showing", "sweep.curriculum.level": [[0, 5], [9, 7]]}
    with pytest.raises(ValueError, match=r"level = 5.0, 7.0.*set env.level"):
        jaxrl.run(TINY, tmp_path, overrides=overrides)
    with compilations() as compiled:
        jaxrl.run(TINY, tmp_path, overrides=overrides | {"env.level": 6})
    assert sum("advance" in x["fun_name"] for x in compiled) == 1
    assert [x["eval_return_mean"] for x in members(tmp_path)] == [12, 12]
    assert [round(x["curriculum_level"], 3) for x in rows(tmp_path)[:2]] == [0.562, 8.775]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"curriculum.mas": 1}, "curriculum.mas is no number of env"),
        ({"curriculum.max_torque": [1, 2]}, "without a new shape"),
        ({"curriculum.mass": [1, -1, 1]}, "mass must be greater than 0"),
        ({"curriculum.mass": {"low": [1, 3], "high": 2}}, "low at most high"),
        ({"curriculum.mass": {"each": [1, 2, 3]}}, "divides num_envs, 4"),
        ({"curriculum.mass": {"start": 1, "end": 2}}, "must be a number, a list of numbers"),
        ({"curriculum.mass": []}, "at least one number"),
        ({"curriculum.mass": "heavy"}, "curriculum.mass must be a number"),
        (
            {
                "curriculum.mass": 1,
                "env.wrappers": [{"name": "randomize", "parameter": "mass", "low": 1}],
            },
            "drawn by the wrapper randomize",
        ),
    ],
)
def test_a_bad_curriculum_is_refused_before_the_run(tmp_path, overrides, cause):
    config = write_config(
        tmp_path / "c.toml", {"env.name": "pendulum", "agent.name": "td3"} | overrides
    )
    cli("train", config, "--out", tmp_path / "run").assert_error(2, cause)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_with_a_curriculum_a_bonus_and_two_devices_resumes_exactly(tmp_path):
    overrides = {"agent.name": "examples.rnd:CuriousPPO", "devices": 2, "eval_every": 80}
    overrides |= {"agent.rollout_steps": 2, "agent.normalize_observations": True}
    overrides |= {"curriculum.prize": {"low": [0, 2], "high": 3}, "curriculum.time_limit": [3, 9]}
    overrides |= {
        "agent.bonus_weight": {"name": "cosine_decay", "init_value": 1, "decay_steps": 160}
    }
    overrides |= {"chunk_steps": 40, "checkpoint_seconds": 0}
    jaxrl.run(TINY, tmp_path / "whole", overrides=overrides)
    with pytest.raises(SystemExit):
        jaxrl.run(TINY, tmp_path / "broken", overrides=overrides, loggers=[crash_at(120)])
    jaxrl.resume(tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert rows(tmp_path / "whole")[-1]["predictor_loss"] > 0
