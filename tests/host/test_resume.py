"""Seeds reach all of an environment's randomness, and a resume rebuilds it or says why not."""

import json
import random

import numpy as np
import pytest

import jaxrl
from jaxrl._checks.failures import NotExact
from jaxrl.host import tape
from tests.host import games
from tests.host.support import PPO, config, crash
from tests.runs.support import assert_same_run, cli, edit, members, saved_arrays


def play(instances, steps):
    arrivals = [instances.step(np.array([step % 3, step % 2])) for step in range(steps)]
    return np.array([np.c_[x.following.observation, x.reward] for x in arrivals])


def rebuilt(name, steps, **options):
    """What follows `steps` in instances that went on, and in rebuilt ones."""
    env = jaxrl.envs.make(f"tests.host.games:{name}", **options)
    with env.open_instances([1, 2]) as instances:
        instances.reset([1, 2])
        play(instances, steps)
        saved = instances.save()
        with env.reopen(saved + b"\0\0", 2) as again:
            assert again.save() == saved
            return play(instances, 1500), play(again, 1500)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        *(("Walk", steps) for steps in (0, 7, 1000, 1003, 2500)),
        *((name, 2500) for name in ("Curriculum", "Recent", "normalized", "walks")),
    ],
)
def test_rebuilt_instances_go_on_alike(name, steps):
    np.testing.assert_array_equal(*rebuilt(name, steps))


def test_an_environment_that_keeps_the_rules_replays_only_its_last_episodes(monkeypatch):
    monkeypatch.setattr(tape, "MOST_BYTES", 3000)
    for name in ("Walk", "OwnGenerator", "NewGenerator", "GlobalGenerators"):
        np.testing.assert_array_equal(*rebuilt(name, 4500))
    for name in ("Curriculum", "walks"):
        with pytest.raises(NotExact, match=r"whole history.*not kept"):
            rebuilt(name, 4500)


@pytest.mark.parametrize("name", ["OwnGenerator", "NewGenerator", "GlobalGenerators", "noisy"])
def test_seeds_reach_every_generator_and_leave_the_callers_alone(name):
    def played(seeds):
        with jaxrl.envs.make(f"tests.host.games:{name}").open_instances(seeds) as instances:
            instances.reset(seeds)
            return play(instances, 20)

    np.random.seed(5)
    np.random.normal()  # which draws two
    random.seed(5)
    first, second, other = played([1, 2]), played([1, 2]), played([3, 2])
    assert np.random.normal(size=2).tolist() == np.random.RandomState(5).normal(size=3)[1:].tolist()
    assert random.random() == random.Random(5).random()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[:, 1], other[:, 1])
    assert (first[:, 0] != other[:, 0]).any()


@pytest.mark.parametrize(
    "raw",
    [
        config("OwnGenerator", eval_every=80),
        pytest.param(config("walks", seeds=2, devices=2), marks=pytest.mark.slow),
        pytest.param(
            config(devices=2) | {"agent": PPO | {"memory": "lstm"}},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(raw, tmp_path):
    jaxrl.run(raw, tmp_path / "whole")
    crash(raw, tmp_path / "broken")
    jaxrl.resume(tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert "matched" in cli("reproduce", tmp_path / "broken").out


@pytest.mark.slow
def test_workers_change_no_result_and_may_be_turned_on_for_a_resume(tmp_path):
    raw = config("GlobalGenerators")
    jaxrl.run(raw, tmp_path / "whole")
    crash(raw, tmp_path / "broken")
    edit(tmp_path / "broken" / "config.toml", "subprocesses = false", "subprocesses = true")
    jaxrl.resume(tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_run_that_cannot_be_rebuilt_goes_on_from_new_episodes_and_says_so(tmp_path):
    crash(config("Unrepeatable", agent__capacity=400, keep_checkpoints=9), tmp_path)
    before = saved_arrays(tmp_path, 80)
    with pytest.warns(UserWarning, match="member 0 was not resumed exactly at step 80"):
        jaxrl.resume(tmp_path)
    [resume] = members(tmp_path)[0]["inexact_resumes"]
    assert resume["step"] == 80
    assert "instance 0 of tests.host.games:Unrepeatable did not repeat itself" in resume["cause"]
    assert json.loads((tmp_path / "run.json").read_text())["launches"][1]["inexact_resumes"]

    after, ring = saved_arrays(tmp_path, 160), "state.replay.ring."
    seen = f"{ring}items.observation.observation"
    np.testing.assert_array_equal(after[seen][:40], before[seen][:40])
    assert after[seen][40, :, 1].tolist() == [0, 0]
    assert after[f"{ring}marks"][39].tolist() == [2, 2]  # no window crosses into the new episodes
    verdict = cli("reproduce", tmp_path)
    assert verdict.status == 1
    assert "was not resumed exactly at step 80" in verdict.out


def test_the_checker_tells_whether_a_run_would_repeat():
    jaxrl.check_env(games.OwnGenerator())
    with pytest.raises(ValueError, match="cannot be reproduced or resumed exactly"):
        jaxrl.check_env(games.Unrepeatable())
    with pytest.raises(ValueError, match=r"observation: .* is outside"):
        jaxrl.check_env(games.Walk(limit=20, wind=30))
