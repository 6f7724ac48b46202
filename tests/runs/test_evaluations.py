"""Evaluation during training, the best policy and early stops."""

import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxrl
from jaxrl.runs.reports.plots import read_curves
from jaxrl.runs.store.policies import read_tables
from jaxrl.training.scorer import Scorer
from tests.runs.scripted import SCRIPT, SCRIPTED, Echo, Scripted
from tests.runs.support import (
    TINY,
    assert_same_run,
    cli,
    crash_at,
    edit,
    evaluations,
    members,
    policies,
    rows,
    write_config,
)

# The second member reaches 10 at step 30, with 12. The third would at step 70, and breaks before.
RACE = {"sweep.agent.gain": [1.0, 2.0, 1.5], "agent.breaks_at": 60, "stop_at_return": 10.0}


def curve(folder, member=0):
    own = (row for row in evaluations(folder) if row["member"] == member)
    return {row["step"]: row["eval_return_mean"] for row in own}


def action(folder, member=0):
    return float(jaxrl.load_policy(folder, member).weights["action"])


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted") / "run"
    jaxrl.run(SCRIPTED, folder, overrides={"loggers": "tensorboard"})
    return folder


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    folder = tmp_path_factory.mktemp("race") / "run"
    with pytest.warns(UserWarning, match="diverged"):
        jaxrl.run(SCRIPTED, folder, overrides=RACE)
    return folder


def test_evaluations_change_neither_the_state_nor_the_log(reference, tmp_path):
    jaxrl.run(TINY, tmp_path, overrides={"eval_every": 50})
    assert list(curve(tmp_path)) == [0, 52, 100, 152, 160]  # whole iterations, and both ends
    assert rows(tmp_path) == rows(reference)
    [entry] = members(tmp_path)
    assert entry.pop("best")["eval_episodes"] == 8
    assert [entry] == members(reference)
    assert not (reference / "evaluations.jsonl").exists()


def test_a_row_has_the_keys_of_the_result_with_the_environments_totals(scripted):
    assert curve(scripted) == {0: 0} | dict(zip(range(10, 70, 10), SCRIPT, strict=False))
    figures = {key: x for key, x in members(scripted)[0].items() if key.startswith("eval_")}
    assert evaluations(scripted)[-1] == {"step": 60, "member": 0, "seed": 0} | figures
    assert figures["eval_twice_mean"] == 8
    events = EventAccumulator(str(scripted / "tensorboard" / "member-0-seed-0")).Reload()
    assert {x.step: x.value for x in events.Scalars("eval_return_mean")} == curve(scripted)


def test_a_logger_that_knows_only_metrics_gets_only_those(tmp_path):
    class Old(jaxrl.Logger):
        def __init__(self):
            self.steps = []

        def log(self, row):
            self.steps.append(row["step"])

    class New(jaxrl.Logger):
        def log_evaluation(self, row):
            seen.append(row)

    old, seen = Old(), []
    jaxrl.run(SCRIPTED, tmp_path, loggers=[old, New()])
    assert (old.steps, seen) == ([20, 40, 60], evaluations(tmp_path))


def test_the_best_policy_is_kept_beside_the_last(scripted):
    assert (action(scripted), action(scripted / "best")) == (4, 6)
    assert (
        read_tables(scripted / "best", 0)[1]["step"] == members(scripted)[0]["best"]["step"] == 30
    )
    assert " 6.00 " in cli("eval", scripted, "--best", "--episodes", 4).out
    assert "(return 6)" in cli("render", scripted, "--best").out
    assert (scripted / "best.gif").exists()


def test_the_best_score_comes_from_episodes_that_did_not_choose_it(tmp_path):
    """Every policy is worth 0.5, so the largest of 60 noisy evaluations flatters its policy."""
    noisy = {"agent.gain": 0.0, "env.noise": 1.0, "total_steps": 600, "eval_episodes": 2000}
    noisy |= {"eval_every_episodes": 2, "checkpoint_seconds": 100}
    best = jaxrl.run(SCRIPTED, tmp_path, overrides=noisy)["members"][0]["best"]
    assert len(set(curve(tmp_path).values())) == 61
    assert curve(tmp_path)[best["step"]] == max(curve(tmp_path).values()) > 0.8
    assert best["eval_return_mean"] == pytest.approx(0.5, abs=0.03)


def test_each_member_stops_at_its_own_step_as_if_it_were_alone(race, tmp_path):
    assert [list(curve(race, member))[-1] for member in range(3)] == [50, 30, 50]
    assert [row["step"] for row in rows(race) if row["member"] == 1] == [20, 30]
    failed, stopped, _ = members(race)
    assert (stopped["stopped_at"], stopped["eval_return_mean"], action(race, 1)) == (30, 12, 12)
    assert "error" not in stopped  # it broke only after it had stopped
    assert (failed["eval_return_mean"], failed["best"]["eval_return_mean"]) == (None, 6)

    alone = jaxrl.run(SCRIPTED, tmp_path, overrides={"agent.gain": 2.0, "stop_at_return": 12})
    assert (alone["env_steps"], alone["members"][0]["state_digest"]) == (
        30,
        stopped["state_digest"],
    )
    assert "already finished" in cli("resume", tmp_path).out
    assert cli("reproduce", tmp_path).status == 0


@pytest.mark.filterwarnings("ignore:.*diverged")
@pytest.mark.parametrize("step", [20, 40])
def test_a_crash_changes_no_evaluation_stop_or_best_policy(race, tmp_path, step):
    with pytest.raises(SystemExit):
        jaxrl.run(SCRIPTED, tmp_path, overrides=RACE, loggers=[crash_at(step)])
    jaxrl.resume(tmp_path)
    assert_same_run(tmp_path, race)
    assert action(tmp_path / "best", 2) == 9
    assert policies(tmp_path) == policies(race)


@pytest.mark.filterwarnings("error")
def test_a_crash_before_any_checkpoint_damages_nothing(scripted, tmp_path):
    keys = {"loggers": "tensorboard", "checkpoint_seconds": 99}
    with pytest.raises(SystemExit):
        jaxrl.run(SCRIPTED, tmp_path, overrides=keys, loggers=[crash_at(40)])
    assert 0 in curve(tmp_path)
    assert not list(tmp_path.glob("checkpoints/**/*.*"))
    assert cli("resume", tmp_path).err == ""
    assert evaluations(tmp_path) == evaluations(scripted)


def test_lost_evaluations_and_best_policies_are_rebuilt(scripted, tmp_path):
    folder = shutil.copytree(scripted, tmp_path / "run")
    (folder / "evaluations.jsonl").write_text("{\n")
    shutil.rmtree(folder / "best")
    cli("eval", folder, "--best").assert_error(2, "no best policy", "jaxrl resume")
    assert "evaluations.jsonl was missing or damaged" in cli("resume", folder).err
    assert_same_run(folder, scripted)
    assert policies(folder) == policies(scripted)


def test_reproduce_compares_the_evaluations(scripted, tmp_path):
    folder = shutil.copytree(scripted, tmp_path / "run")
    edit(folder / "evaluations.jsonl", '"eval_return_mean": 6.0', '"eval_return_mean": 7.0')
    assert (
        "step 30, member 0, its evaluation: eval_return_mean was 7.0"
        in cli("reproduce", folder).out
    )


def test_the_greedy_curve_holds_a_seed_that_has_stopped(tmp_path):
    noisy = {"seeds": 4, "env.noise": 40.0, "eval_every_episodes": 1, "stop_at_return": 30}
    jaxrl.run(SCRIPTED, tmp_path, overrides=noisy)
    ends = [list(curve(tmp_path, member).items())[-1] for member in range(4)]
    assert len({step for step, _ in ends}) > 1
    [greedy] = read_curves(tmp_path, "run", None, "seconds", is_greedy=True)
    assert greedy.mean[-1] == pytest.approx(np.mean([value for _, value in ends]))
    assert np.all(np.diff(greedy.x) > 0)
    assert cli("plot", tmp_path, "--out", tmp_path / "x.svg").status == 0
    assert "greedy return" in (tmp_path / "x.svg").read_text()


def test_bad_input_changes_nothing(reference, tmp_path):
    config = write_config(tmp_path / "stop.toml", {"stop_at_return": 1})
    cli("train", config, "--out", tmp_path / "run").assert_error(2, "set eval_every")
    assert not (tmp_path / "run").exists()
    for command in ("eval", "render", "play", "export", "compare"):
        cli(command, reference, "--best").assert_error(2, "only a run with eval_every")


def test_policies_that_play_at_once_score_as_each_alone():
    """As they do on an accelerator."""
    policies = [
        Scripted(Echo(noise)).policy({"action": np.float32(noise)}) for noise in (1.0, 2.0, 4.0)
    ]
    alone, wide = (
        [x.as_json() for x in Scorer(policies[0], 4, width=n).at_step(10, policies, [0, 1, 2], 6)]
        for n in (1, 2)
    )
    assert wide == [pytest.approx(scores) for scores in alone]
    assert [scores["eval_twice_mean"] for scores in wide] == [2, 4, 8]


def test_the_steps_of_a_run_whose_members_stop_do_not_depend_on_its_chunks(tmp_path):
    keys = {"stop_at_return": 6, "chunk_steps": 60}
    assert jaxrl.run(SCRIPTED, tmp_path, overrides=keys)["env_steps"] == 30


@pytest.mark.slow
def test_a_sweep_that_wraps_some_rewards_has_the_tasks_curve_at_every_point(tmp_path):
    jaxrl.run(SCRIPTED, tmp_path, overrides={"sweep.env.wrappers": [[], ["clip-reward"]]})
    curves = read_curves(tmp_path, "run", None, "steps", is_greedy=True)
    assert [curve.mean.tolist() for curve in curves] == [[0, *SCRIPT[:6]]] * 2


def test_a_seed_that_stops_between_two_rows_is_no_point_of_its_own(tmp_path):
    noisy = {"seeds": 4, "env.noise": 40.0, "eval_every_episodes": 1, "stop_at_return": 30}
    jaxrl.run(SCRIPTED, tmp_path, overrides=noisy | {"log_every": 60})
    stops = [x.get("stopped_at", 60) for x in members(tmp_path)]
    assert min(stops) < max(stops)
    [progress] = read_curves(tmp_path, "run", "progress", "steps")
    assert progress.x.tolist() == [max(stops)]
    assert progress.mean == pytest.approx((10 + np.mean(stops)) / 2 / 60)  # a mean over each row
