"""A reported number is the task's own, from a finite policy and whole episodes, or it is marked."""

import dataclasses
import shutil

import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl.runs.reports.curves import read_curves
from jaxrl.runs.store.migrations import from_format_1
from jaxrl.wrappers import TimeLimit
from tests.agents.problems import small
from tests.runs.support import SAVE_EVERY_ROW, TINY, cli, members, rows, write_config
from tests.toys import Counting

COUNTING = TINY | {"env": {"name": "tests.toys:Counting", "reward": 5.0, "blind": True}}


def test_under_reward_wrappers_both_returns_are_kept_and_the_tasks_is_compared(tmp_path):
    wrappers = [
        "clip-reward",
        {"name": "scale-reward", "scale": 2},
        {"name": "time-limit", "max_steps": 9},
    ]
    result = jaxrl.run(COUNTING, tmp_path, overrides={"env.wrappers": wrappers})
    [member], [point] = result["members"], result["summary"]
    assert (member["eval_return_mean"], member["eval_task_return_mean"]) == (6, 15)
    assert point["mean"] == 15
    assert {(x["episode_return"], x["episode_task_return"]) for x in rows(tmp_path)} == {(6, 15)}
    assert set(next(read_curves(tmp_path, "", None, "steps")).mean) == {15}
    assert cli("eval", tmp_path).out.splitlines()[2].split()[2] == "15.00"


def test_episodes_that_a_released_run_had_begun_add_no_task_return():
    from jaxrl.training import loop
    from jaxrl.training.arrays import from_arrays, to_arrays

    agent = small("pqn", jaxrl.wrappers.ClipReward(Counting(limit=6, reward=5.0)))
    advance = jax.jit(loop.advance_and_log)
    progress, _ = advance(agent, loop.start(agent, jax.random.key(0), 99), 1)
    old = {k: x for k, x in to_arrays(progress).items() if "task_ret" not in k and "tally" not in k}
    old |= {f"tally.means.{k}": x for k, x in to_arrays(progress.tally.means).items()}
    shapes = jax.eval_shape(lambda: progress)
    _, row = advance(agent, from_arrays(shapes, from_format_1(old, shapes), ("tally.",)), 2)
    assert (row["episodes"], row["episode_task_return"]) == (16, 30)


@pytest.mark.slow
def test_evaluation_honours_the_tasks_own_limit_and_the_cap_is_a_setting(tmp_path):
    endless = {"env.limit": 10**9, "env.wrappers": [{"name": "time-limit", "max_steps": 12_000}]}
    [whole] = jaxrl.run(COUNTING, tmp_path / "whole", overrides=endless)["members"]
    assert (whole["eval_length_mean"], whole["eval_unfinished"]) == (12_000, 0)

    result = jaxrl.run(COUNTING, tmp_path / "cut", overrides=endless | {"eval_max_steps": 7})
    assert (result["members"][0]["eval_length_mean"], result["summary"][0]["unfinished"]) == (7, 8)
    assert "35.00 (cut)" in cli("eval", tmp_path / "cut").out
    assert "50.00 (cut)" in cli("eval", tmp_path / "cut", "--max-steps", 10).out

    env = TimeLimit(Counting(limit=10**9), 10_001)
    policy = jaxrl.simulation.random_policy(env.action_space)
    lengths = jax.jit(lambda env: jaxrl.evaluate(jax.random.key(0), env, policy, 1).lengths)(env)
    assert lengths.tolist() == [10_001]


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.slow
def test_a_diverged_member_is_marked_by_every_command(tmp_path):
    sweep = {"sweep.agent.learning_rate": [1e39, 0.01], "agent.learning_starts": 80}
    with pytest.warns(UserWarning, match="diverged"):
        result = jaxrl.run(TINY, run := tmp_path / "run", overrides=sweep | SAVE_EVERY_ROW)
    assert [point["failed"] for point in result["summary"]] == [1, 0]
    alone = shutil.copytree(run / "policy", tmp_path / "alone")
    for command in (["eval", run], ["eval", alone], ["resume", run]):
        cli(*command).assert_error(1, "member 0 (seed 0) diverged")
    assert "(diverged later)" in cli("eval", alone).out
    assert cli("eval", run, "--member", 1).status == 0
    with pytest.warns(UserWarning, match="its last saved policy"):
        jaxrl.load_policy(alone)
    assert next(read_curves(run, "", None, "steps")).label.endswith("1 failed")


@dataclasses.dataclass(frozen=True)
class LateNaN(Counting):
    """From step 300 of an episode, which neither the checker nor a tiny run reaches."""

    where: str = jaxrl.static("reward")

    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        is_nan = (state > 300) & (self.where == "reward")
        return state, dataclasses.replace(
            outcome, reward=jnp.where(is_nan, jnp.nan, outcome.reward)
        )

    def observe(self, state):
        return jnp.where((state > 300) & (self.where == "observation"), jnp.nan, jnp.ones(1))


@pytest.mark.parametrize("where", ["reward", "observation"])
def test_a_nan_in_evaluation_alone_is_an_error(where, tmp_path):
    env = {"env.name": f"{__name__}:LateNaN", "env.limit": 310, "env.where": where}
    run = tmp_path / "run"
    ending = cli("train", write_config(tmp_path / "c.toml", env), "--out", run)
    assert ending.status == 1
    [member] = members(run)
    assert (member["eval_return_mean"], "in evaluation" in member["error"]) == (None, True)
    assert cli("eval", run).status == cli("resume", run).status == 1


@dataclasses.dataclass(frozen=True)
class Flawed(Counting):
    """A reward of NaN corrupts training. An observation outside its box does not."""

    is_fatal: bool = jaxrl.static(True)

    observation_space = jaxrl.spaces.Box(0.0, 1.0, (1,))

    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, outcome.with_reward(jnp.float32(jnp.nan)) if self.is_fatal else outcome


@pytest.mark.parametrize("command", ["train", "tune --trials 2"])
def test_a_fault_of_an_environment_stops_a_run_before_it_starts(command, tmp_path):
    overrides = {"env.name": f"{__name__}:Flawed", "search.agent.gamma": [0.5, 0.9]}
    config = write_config(tmp_path / "c.toml", overrides)
    ending = cli(*command.split(), config, "--out", tmp_path / "run")
    ending.assert_error(2, "would corrupt training", "NaN")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_harmless_finding_is_a_warning(tmp_path):
    overrides = {"env.name": f"{__name__}:Flawed", "env.is_fatal": False}
    ending = cli("train", write_config(tmp_path / "c.toml", overrides), "--out", tmp_path / "run")
    assert (ending.status, "fails jaxrl check-env: observation" in ending.err) == (0, True)


def test_an_infinite_task_return_under_a_clip_is_no_score(tmp_path):
    env = {"env.name": "tests.toys:Counting", "env.reward": 3e38, "env.wrappers": "clip-reward"}
    ending = cli("train", write_config(tmp_path / "c.toml", env), "--out", tmp_path / "run")
    assert (ending.status, "not finite" in ending.out) == (1, True)


class Raffle(Counting):
    """Half of the episodes win 7, and none has a `refund`."""

    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        won = jax.random.bernoulli(key)
        totals = {"won": won, "prize": 7.0 * won, "refund": 1.0}
        valid = {"prize": won, "refund": jnp.array(False)}
        return state, dataclasses.replace(outcome, info={"totals": totals, "totals_valid": valid})


@pytest.mark.slow
def test_a_total_is_averaged_over_the_episodes_that_have_it(tmp_path):
    config = TINY | {"env": {"name": f"{__name__}:Raffle"}, "eval_episodes": 40}
    [member] = jaxrl.run(config, tmp_path)["members"]
    assert 0.2 < member["eval_won_mean"] < 0.8
    assert (member["eval_prize_mean"], member["eval_refund_mean"]) == (7, None)
    assert "error" not in member
    header, _, row = cli("eval", tmp_path).out.strip().splitlines()[-3:]
    assert header.split()[2::2] == ["prize", "refund", "won"]
    assert row.split()[:2] == ["0", "7"]
