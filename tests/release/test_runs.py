"""A run folder that a release wrote resumes in every later one.

Release 0.1.0 wrote each archive in `format-1`. Never regenerate them. Each holds:

- `run`: a run that was stopped halfway;
- `acting.npz`: what each saved policy did in a short rollout;
- `finished-metrics.jsonl` and `finished-result.json`: what that release made of the rest.
"""

import json
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.agents.experience import minibatches
from tests.runs.support import cli, members, rows

pytestmark = pytest.mark.slow

ARCHIVES = Path(__file__).parent / "format-1"
NAMES = ["dqn", "ppo", "pqn", "unreal", "arena", "sweep", "mid-row"]


@pytest.fixture(params=NAMES)
def archive(request, tmp_path):
    with tarfile.open(ARCHIVES / f"{request.param}.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    return tmp_path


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


def test_it_resumes_with_its_log_whole_and_goes_on_as_the_release_did(archive, monkeypatch):
    # With the release's shuffle, PPO and PQN too must give its numbers.
    monkeypatch.setattr(minibatches, "hash_permutation", jax.random.permutation)
    run = archive / "run"
    log, config = ((run / name).read_bytes() for name in ("metrics.jsonl", "config.toml"))
    assert cli("resume", run).status == 0
    assert (run / "metrics.jsonl").read_bytes().startswith(log)
    assert (run / "config.toml").read_bytes() == config

    lines = (archive / "finished-metrics.jsonl").read_text().splitlines()
    assert len(lines) > len(log.splitlines())
    for row, line in zip(rows(run), lines, strict=True):
        for name, wanted in json.loads(line).items():
            if "second" not in name:
                close = wanted if wanted is None else pytest.approx(wanted, rel=1e-3, abs=1e-5)
                assert row[name] == close, (name, row["step"])
    result = json.loads((archive / "finished-result.json").read_text())
    for member, wanted in zip(members(run), result["members"], strict=True):
        assert member["eval_return_mean"] == pytest.approx(wanted["eval_return_mean"], rel=1e-3)
