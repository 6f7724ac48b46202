"""The real clients: W&B's offline, and MLflow's on a local store."""

import json
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest
import tomli_w

import jaxrl
from experiments.tracked import from_mlflow, from_wandb
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.tracking import tracker
from jaxrl.runs.tracking.identity import destination
from jaxrl.runs.tracking.wandb_series import read_records
from tests.runs.scripted import SCRIPT, SCRIPTED
from tests.runs.support import cli, contents, edit, members, spawn, wait, write_config

TRACKED = {"loggers": ["wandb", "mlflow"], "sweep.agent.gain": [1.0, 2.0], "pictures": True}


@pytest.fixture(autouse=True)
def _with_a_local_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))


def fake_wandb(monkeypatch, folder, source):
    (folder / "fakes").mkdir()
    (folder / "fakes" / "wandb.py").write_text(f"Settings = dict\n{source}")
    monkeypatch.syspath_prepend(folder / "fakes")


def assert_whole(folder, steps):
    for read in (from_wandb, from_mlflow):
        tracked = read(folder)
        assert [(tracked[n].config["agent.gain"], tracked[n].games) for n in (0, 1)] == [
            (1, 1),
            (2, 0),
        ]
        scores = [2 * x for x in SCRIPT[: steps // 10]]
        assert tracked[1].series["eval_return_mean"] == list(
            zip(range(10, 90, 10), scores, strict=False)
        )
        assert tracked[1].series["loss"] == [(step, 0) for step in range(20, steps + 1, 20)]
        assert tracked[1].scores["final/eval_return_mean"] == scores[-1]
        assert tracked[1].scores["best/eval_return_mean"] == max(scores)


@pytest.mark.slow
def test_each_member_has_one_whole_run_across_a_kill_and_a_longer_end(tmp_path):
    keys = TRACKED | {"loggers": [*TRACKED["loggers"], "tests.runs.mishaps:Mishap"]}
    config, folder = tmp_path / "config.toml", tmp_path / "run"
    config.write_text(tomli_w.dumps(apply_overrides(SCRIPTED, keys | {"checkpoint_seconds": 99})))
    killed = wait(spawn("train", config, "--out", folder, variables={"MISHAP": "kill 60"}))
    assert killed.status == -signal.SIGKILL

    assert cli("resume", folder).err == ""
    assert_whole(folder, 60)
    before = contents(folder)
    assert "already finished" in cli("resume", folder).out
    assert contents(folder) == before

    assert cli("resume", folder, "--total-steps", 80).err == ""
    assert_whole(folder, 80)


@pytest.mark.slow
def test_a_tracker_that_fails_costs_a_warning_and_gets_the_run_later(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fake_wandb(patch, tmp_path, "def init(**_): raise OSError('the server is down')")
        with pytest.warns(UserWarning, match=r"wandb failed \(OSError: the server is down"):
            jaxrl.run(SCRIPTED, tmp_path / "run", overrides={"loggers": "wandb"})
    assert members(tmp_path / "run")[0]["eval_return_mean"] == 4

    assert cli("resume", tmp_path / "run").err == ""
    assert from_wandb(tmp_path / "run")[0].scores["final/eval_return_mean"] == 4


def test_a_tracker_that_hangs_costs_a_warning(finished, tmp_path, monkeypatch):
    fake_wandb(monkeypatch, tmp_path, "import time\ntime.sleep(600)")
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 1.0)
    edit(finished / "config.toml", "loggers = []", 'loggers = ["wandb"]')
    began, ending = time.monotonic(), cli("resume", finished)
    assert (ending.status, time.monotonic() - began < 60) == (0, True)
    assert "warning: wandb failed (no answer in 1 s" in ending.err


def test_a_server_that_has_part_of_a_run_gets_only_the_rest(finished, tmp_path, monkeypatch):
    source = """
from unittest import mock
def init(**_):
    return mock.MagicMock(step=81, offline=False, dir="", log=lambda row, step, commit: print(step))
"""
    fake_wandb(monkeypatch, tmp_path, source)
    edit(finished / "config.toml", "loggers = []", 'loggers = ["wandb"]')
    assert cli("resume", finished).err == ""
    assert (finished / "trackers" / "wandb.log").read_text().split() == ["120", "160"]


def test_the_late_sender_of_a_killed_launch_leaves_the_tracker_alone(
    finished, tmp_path, monkeypatch
):
    source = """
from unittest import mock
def init(**_):
    print("sent")
    return mock.MagicMock(step=0, offline=False, dir="")
"""
    fake_wandb(monkeypatch, tmp_path, source)
    edit(finished / "config.toml", "loggers = []", 'loggers = ["wandb"]')
    with mock.patch.object(subprocess, "Popen", wraps=subprocess.Popen) as start:
        for _ in range(2):
            (finished / "trackers" / "wandb.sent").unlink(missing_ok=True)
            assert cli("resume", finished).err == ""
    outputs = [
        subprocess.check_output(*call.args, input=b"", env=call.kwargs["env"])
        for call in start.call_args_list
    ]
    assert outputs == [b"", b"sent\n"]


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_extra_gives_the_install_command(name, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    config = write_config(tmp_path / "config.toml", {"loggers": [name]})
    cli("train", config, "--out", "run").assert_error(2, f'pip install ".[{name}]"')
    assert not (tmp_path / "run").exists()


def test_a_run_whose_members_all_diverge_has_failed_with_all_its_rows(tmp_path):
    with pytest.raises(RuntimeError, match="diverged"):
        jaxrl.run(SCRIPTED, "run", overrides={"loggers": "wandb", "agent.breaks_at": 50})
    series = from_wandb(tmp_path / "run")[0].series
    assert [step for step, _ in series["eval_return_mean"]] == [10, 20, 30, 40]


def test_a_module_in_the_current_folder_does_not_hide_the_client(finished, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('not the real one')")
    edit(finished / "config.toml", "loggers = []", 'loggers = ["wandb"]')
    assert cli("resume", finished).err == ""


RECORDING = """
import json, os
from unittest import mock
def init(id, config, settings, **_):
    with open("inits.jsonl", "a") as file:
        print(json.dumps([id, config, settings, os.environ.get("WANDB_SWEEP_ID")]), file=file)
    return mock.MagicMock(step=0, offline=False, dir="")
"""


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Resumes a finished run, and returns what a stand-in for W&B was asked to open."""
    fake_wandb(monkeypatch, tmp_path, RECORDING)

    def send(folder, again=True):
        if again:
            (folder / "trackers" / "wandb.sent").unlink(missing_ok=True)
        calls, warnings = tmp_path / "inits.jsonl", []
        calls.write_text("")
        tracker.catch_up(RunFolder(folder), ["wandb"], warnings.append)
        assert not warnings
        return [json.loads(line) for line in calls.read_text().splitlines()]

    return send


def test_a_copy_gets_tracker_runs_of_its_own_and_a_moved_folder_keeps_them(finished, send):
    [[first, *_]] = send(finished)
    early, late = (shutil.copytree(finished, finished.with_name(x)) for x in ("early", "late"))
    [[second, *_]] = send(early, again=False)
    moved = finished.rename(finished.with_name("moved"))
    [[third, *_]] = send(late)
    assert len({first, second, third}) == 3
    assert (send(moved)[0][0], send(early)[0][0]) == (first, second)


def test_a_run_whose_plan_names_no_home_goes_on_in_its_tracker_runs(finished, send):
    (finished / "trackers").mkdir()
    plan = {"id": "0123456789ab", "name": finished.name}
    (finished / "trackers" / "wandb.json").write_text(json.dumps(plan))
    copy = shutil.copytree(finished, finished.with_name("copy"))
    assert send(finished)[0][0] == "0123456789ab-0" != send(copy)[0][0]


def test_a_receipt_holds_only_for_its_server_and_project(finished, send, monkeypatch):
    assert (len(send(finished)), send(finished, again=False)) == (1, [])
    monkeypatch.setenv("WANDB_PROJECT", "another")
    assert len(send(finished, again=False)) == 1

    digests = {destination("mlflow")}
    for name, value in (("EXPERIMENT_NAME", "another"), ("TRACKING_URI", "sqlite:///here.db")):
        monkeypatch.setenv(f"MLFLOW_{name}", value)
        digests.add(destination("mlflow"))
    monkeypatch.chdir(finished)
    assert len(digests | {destination("mlflow")}) == 4


def test_the_run_that_a_sweep_gives_goes_to_one_member(eight_seeds, finished, send, monkeypatch):
    folder = shutil.copytree(eight_seeds, finished.with_name("trial"))
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_SWEEP_ID", "the-sweep")
        patch.setenv("WANDB_RUN_ID", "the-trial")
        ids, configs, settings, inherited = zip(*send(folder), strict=True)
        assert send(finished)[0][0] != "the-trial"
    assert (ids[0], len(set(ids)), set(inherited)) == ("the-trial", 8, {None})
    assert [x["sweep_id"] for x in settings] == ["the-sweep", *[None] * 7]
    assert configs[1]["agent"]["capacity"] == 64
    assert not any("." in key for key in configs[1])
    assert tuple(call[0] for call in send(folder)) == ids


@pytest.mark.parametrize("name", ["", "wandb.log", "wandb.pulse", "wandb.lock"])
def test_a_tracker_writes_through_no_link(finished, send, tmp_path, name):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    (theirs / (name or "wandb.log")).write_text("kept")
    before = contents(theirs)
    (finished / "trackers" / name).parent.mkdir(exist_ok=True)
    (finished / "trackers" / name).symlink_to(theirs / name)
    assert send(finished)
    assert contents(theirs) == before


@pytest.mark.slow
def test_an_offline_segment_holds_only_new_steps_and_removes_no_other(tmp_path, monkeypatch):
    def segments():
        logs = sorted(folder.glob("wandb/offline-run-*/*.wandb"), key=lambda x: x.stat().st_mtime)
        records = (list(read_records(log)) for log in logs)
        return [[x.history.step.num for x in each if x.HasField("history")] for each in records]

    folder = tmp_path / "run"
    jaxrl.run(SCRIPTED, folder, overrides={"loggers": "wandb", "total_steps": 20})
    [note] = folder.glob("trackers/wandb-*.json")
    note.unlink()  # as after a kill
    jaxrl.resume(folder, total_steps=40)
    assert segments() == [[10, 20], [30, 40]]

    shutil.rmtree(folder / "wandb")  # as after a sync and a clean
    jaxrl.resume(folder, total_steps=60)
    assert segments() == [[50, 60]]
    monkeypatch.setenv("WANDB_PROJECT", "another")
    jaxrl.resume(folder)
    assert segments() == [[50, 60], [10, 20, 30, 40, 50, 60]]
