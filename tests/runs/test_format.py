"""A run folder of format version 1 must open in every later version. A release makes it final."""

import shutil
from pathlib import Path

import chex
import jax
import pytest

import jaxrl
from jaxrl.envs import make
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.resolution import resolve
from tests.runs.support import cli, contents, members, rows

FIXTURE = Path(__file__).parent / "format-1" / "snake-dqn"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "run")


def test_its_whole_state_loads(folder):
    assert "already finished" in cli("resume", folder).out
    (folder / "result.json").unlink()
    assert cli("resume", folder).status == 0
    assert members(folder)[0]["state_digest"] == members(FIXTURE)[0]["state_digest"]
    assert rows(folder) == rows(FIXTURE)


def test_its_checkpoint_gains_todays_file_and_keeps_its_own(folder):
    before = contents(folder / "checkpoints")
    shutil.rmtree(folder / "policy")
    assert cli("resume", folder).status == 0
    after = contents(folder / "checkpoints")
    assert after.items() >= before.items()
    assert [path.name for path in after.keys() - before.keys()] == ["state.npz"]
    chex.assert_trees_all_equal(*(jaxrl.load_policy(x).weights for x in (folder, FIXTURE)))


@pytest.mark.parametrize("spoil", [lambda x: x[:3], lambda x: x[:-1] + bytes([x[-1] ^ 1])])
def test_an_old_checkpoint_that_cannot_be_read_is_left_to_the_user(folder, spoil):
    (folder / "result.json").unlink()
    array = min(folder.glob("checkpoints/25600/state.params*/0*"))
    array.write_bytes(spoil(array.read_bytes()))
    before, ending = contents(folder / "checkpoints"), cli("resume", folder)
    assert (ending.status, "rename it to 25600.damaged" in ending.err) == (1, True)
    assert contents(folder / "checkpoints") == before


def test_rows_that_its_checkpoint_cannot_bring_back_are_named(folder):
    for name in ("result.json", "metrics.jsonl"):
        (folder / name).unlink()
    ending = cli("resume", folder)
    assert (ending.status, f"lacks {len(rows(FIXTURE))} rows" in ending.err) == (0, True)


def test_its_policy_still_plays_well():
    policy = jaxrl.load_policy(FIXTURE)
    assert policy.env == make("snake-v0", rows=4, columns=4, observation="egocentric")
    played = jax.jit(lambda x: jaxrl.evaluate(jax.random.key(0), x.env, x, 200))(policy)
    recorded = members(FIXTURE)[0]["eval_return_mean"]
    assert played.returns.mean() == pytest.approx(recorded, rel=0.15)


def test_its_curve_is_drawn(folder):
    assert cli("plot", folder).status == 0
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_stored_run_keeps_the_defaults_of_its_release_for_the_keys_that_it_lacks():
    env = {"name": "snake", "rows": 20, "columns": 20}
    raw = {"env": env, "agent": {"name": "pqn"}, "sweep": {"agent.name": ["pqn", "dqn"]}}
    for version, wanted in ((1, (1, 1)), (DEFAULTS_VERSION, (0, "auto"))):
        stored = resolve(raw, version)[0].as_dict()
        assert "huber_delta" not in stored["agent"]  # the two agents do not share it
        dqn = resolve(stored, version)[1][1].agent
        assert (dqn.huber_delta, dqn.network.strides) == wanted
