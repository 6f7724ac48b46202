"""A run folder that a release wrote resumes in every later one.

Commit a0b353b wrote each archive in `format-1`, and db05fb8 each in `format-2`. Never regenerate
them. Those of a run hold:

- `run`: a run that was stopped halfway;
- `acting.npz`: what each saved policy did in a short rollout;
- `finished-*`: the logs and the result that the release made of the rest.

`study` holds a finished study with its config, and `export` a finished run, its exported policy and
what that gave for some observations.
"""

import json
import tarfile
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
import tomli_w

import jaxrl
from jaxrl.agents.parts import minibatches
from tests.release import privileged  # noqa: F401 (a run names it, and it is then trusted)
from tests.runs.support import cli, contents, edit, members, spawn, wait

pytestmark = pytest.mark.slow

RUNS = {
    "format-1": ["dqn", "ppo", "pqn", "unreal", "arena", "sweep", "mid-row"],
    "format-2": [
        *("dqn", "ppo", "pqn", "sac", "unreal", "alphazero", "memory", "devices", "sweep"),
        *("gymnax", "privileged", "longer", "init-from"),
    ],
}


def unpack(name, folder):
    with tarfile.open(Path(__file__).parent / f"{name}.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=[f"{form}/{name}" for form, names in RUNS.items() for name in names])
def archive(request, tmp_path, monkeypatch):
    if request.param.startswith("format-1"):  # with its shuffle, PPO and PQN give its numbers too
        monkeypatch.setattr(minibatches, "hash_permutation", jax.random.permutation)
    return unpack(request.param, tmp_path)


def assert_close(found, wanted):
    for name, value in wanted.items():
        if isinstance(value, dict):
            assert_close(found[name], value)
        elif "second" not in name and name != "state_digest":
            close = value if value is None else pytest.approx(value, rel=1e-3, abs=1e-5)
            assert found[name] == close, (name, wanted)


def test_its_policies_act_as_they_did(archive):
    @jax.jit
    def play(policy):
        envs = jaxrl.VectorEnv(policy.env, 4)
        steps = jaxrl.rollout(jax.random.key(1), envs, policy, envs.reset(jax.random.key(2)), 12)[
            -1
        ]
        return {"action": steps.action, **steps.extras}

    with np.load(archive / "acting.npz") as recorded:
        for entry, wanted in recorded.items():
            member, name = entry.split(".")
            found = play(jaxrl.load_policy(archive / "run", int(member)))[name]
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_it_resumes_with_its_logs_whole_and_goes_on_as_the_release_did(archive):
    run = archive / "run"
    before = {path: path.read_bytes() for path in run.glob("*.jsonl")}
    config = (run / "config.toml").read_bytes()
    assert cli("resume", run).status == 0
    assert (run / "config.toml").read_bytes() == config
    first, *_, last = json.loads((run / "run.json").read_text())["launches"]
    assert [x["determinism"]["deterministic"] for x in (first, last)] == [False, False]

    for path, log in before.items():
        assert path.read_bytes().startswith(log)
        lines = (archive / f"finished-{path.name}").read_text().splitlines()
        assert len(lines) > len(log.splitlines())
        for found, wanted in zip(path.read_text().splitlines(), lines, strict=True):
            assert_close(json.loads(found), json.loads(wanted))
    result = json.loads((archive / "finished-result.json").read_text())
    for member, wanted in zip(members(run), result["members"], strict=True):
        assert_close(member, wanted)


def test_a_scheduler_repeats_its_command_and_the_run_keeps_its_settings(tmp_path):
    run = unpack("format-2/pqn", tmp_path) / "run"
    config = tomllib.loads((run / "config.toml").read_text())
    assert config.pop("deterministic") is False  # a user's own file left it to the default
    (tmp_path / "mine.toml").write_text(tomli_w.dumps(config))
    edit(run / "run.json", "2 cores", "3 cores")  # so that its threads are not the default
    command = "train", tmp_path / "mine.toml", "--out", run, "--resume"
    ending = wait(spawn(*command, variables={"JAX_NUM_CPU_DEVICES": "1"}))
    assert ending.status == 0, ending
    _, last = json.loads((run / "run.json").read_text())["launches"]
    assert (last["determinism"]["deterministic"], last["hardware"]["threads"]) == (False, 3)


def test_its_study_keeps_its_finding_and_takes_more_trials(tmp_path):
    study = unpack("format-2/study", tmp_path) / "study"
    before, best = contents(study / "trial-0"), (study / "best.toml").read_bytes()
    command = "tune", tmp_path / "tune.toml", "--batch", 4, "--devices", 1, "--out", study
    again = cli(*command, "--trials", 4)
    assert (again.status, again.err) == (0, "")
    assert "4 of 4 trials done" in again.out
    assert contents(study / "trial-0") == before
    assert tomllib.loads((study / "best.toml").read_text()).items() >= (
        tomllib.loads(best.decode()).items()
    )
    more = cli(*command, "--trials", 5)
    assert more.status == 0
    assert "trial 4: return" in more.out


def test_its_export_still_runs_and_its_run_is_scored_and_exported_alike(tmp_path):
    run = unpack("format-2/export", tmp_path) / "run"
    recorded = dict(np.load(tmp_path / "exported.npz"))
    carry = {name: np.zeros((16, 4), np.float32) for name in "01"}
    inputs = recorded["observations"], np.ones((16, 2), bool), carry, np.ones(16, bool)
    assert cli("export", run).status == 0
    for path in (tmp_path / "policy.jaxexport", run / "policy.jaxexport"):
        actions, carry = jax.export.deserialize(bytearray(path.read_bytes())).call(*inputs)
        np.testing.assert_array_equal(actions, recorded["actions"])
        np.testing.assert_allclose(carry["0"], recorded["carry.0"], rtol=1e-4, atol=1e-5)
    assert f"{members(run)[0]['eval_return_mean']:.2f}" in cli("eval", run, "--episodes", 8).out
