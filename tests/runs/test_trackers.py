"""The real clients: W&B's offline, and MLflow's on a local store."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

import pytest
import tomli_w

import jaxrl
from experiments.tracked import from_mlflow, from_wandb, read_records
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.errors import Interrupted
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.tracking import tracker
from jaxrl.runs.tracking.identity import destination
from tests.runs.scripted import SCRIPT, SCRIPTED
from tests.runs.support import At, cli, contents, edit, members, spawn, wait, write_config

wandb = pytest.importorskip("wandb")

TRACKED = {"loggers": ["wandb", "mlflow"], "sweep.agent.gain": [1.0, 2.0], "pictures": True}


@pytest.fixture(autouse=True)
def _with_a_local_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield
    wandb.teardown()  # it reads its variables once


@pytest.fixture
def init(monkeypatch, tmp_path):
    """Stands in for `wandb.init`, and gives a run on a server that has nothing yet."""
    run = mock.MagicMock(step=0, offline=False, disabled=False, project="jaxrl", entity="us")
    run.configure_mock(id="run", dir=str(tmp_path / "wandb" / "run" / "files"))
    monkeypatch.setattr(wandb, "init", mock.Mock(return_value=run))
    return wandb.init


def segments(folder):
    """The steps in each offline segment that `wandb sync` would find, oldest first."""
    logs = sorted(folder.glob("wandb/offline-run-*/*.wandb"), key=lambda x: x.stat().st_mtime)
    return [[x.history.step.num for x in read_records(y) if x.HasField("history")] for y in logs]


def has_steps(folder):
    """Whether MLflow has some of both members' history."""
    with contextlib.suppress(KeyError):  # a run has no settings yet
        return [bool(run.series) for run in from_mlflow(folder).values()] == [True, True]
    return False


def assert_whole(folder, steps):
    for read in (from_wandb, from_mlflow):
        tracked = read(folder)
        assert [(tracked[n].config["agent.gain"], tracked[n].games) for n in (0, 1)] == [
            (1, 1),
            (2, 0),
        ]
        scores = [0, *(2 * x for x in SCRIPT[: steps // 10])]
        assert tracked[1].series["eval_return_mean"] == list(
            zip(range(0, 90, 10), scores, strict=False)
        )
        assert tracked[1].series["loss"] == [(step, 0) for step in range(20, steps + 1, 20)]
        assert tracked[1].scores["final/eval_return_mean"] == scores[-1]
        assert tracked[1].scores["best/eval_return_mean"] == max(scores)


@pytest.mark.slow
def test_each_member_has_one_whole_run_across_a_kill_and_a_longer_end(tmp_path):
    keys = TRACKED | {"loggers": [*TRACKED["loggers"], "tests.runs.mishaps:Mishap"]}
    config, folder = tmp_path / "config.toml", tmp_path / "run"
    config.write_text(tomli_w.dumps(apply_overrides(SCRIPTED, keys | {"checkpoint_seconds": 99})))
    pytest.importorskip("mlflow").MlflowClient().create_experiment("jaxrl")  # a new store is chatty
    paused = {"variables": {"MISHAP": "pause 60"}, "stdin": subprocess.PIPE}
    process, deadline = spawn("train", config, "--out", folder, **paused), time.monotonic() + 120
    try:
        while not (len(list(folder.glob("wandb/offline-run-*"))) == 2 and has_steps(folder)):
            assert time.monotonic() < deadline
            time.sleep(0.2)
    finally:
        process.kill()
    assert wait(process).status == -signal.SIGKILL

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
        patch.setattr(wandb, "init", mock.Mock(side_effect=OSError("the server is down")))
        with pytest.warns(UserWarning, match=r"wandb failed \(OSError: the server is down"):
            jaxrl.run(SCRIPTED, tmp_path / "run", overrides={"loggers": "wandb"})
    assert members(tmp_path / "run")[0]["eval_return_mean"] == 4

    assert cli("resume", tmp_path / "run").err == ""
    assert from_wandb(tmp_path / "run")[0].scores["final/eval_return_mean"] == 4


def test_a_tracker_that_hangs_costs_a_warning_and_keeps_no_row_from_training(init, monkeypatch):
    answers, run = threading.Event(), init.return_value
    run.log.side_effect = lambda *_, **__: answers.wait(600)
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 1.0)
    began = time.monotonic()
    with pytest.warns(UserWarning, match=r"wandb failed \(TimeoutError: no answer in 1 s"):
        result = jaxrl.run(SCRIPTED, "run", overrides={"loggers": "wandb"})
    assert (result["env_steps"], time.monotonic() - began < 60) == (60, True)

    # A later launch waits for the thread of that one, so that the two never send at once.
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 30.0)
    threading.Timer(0.5, answers.set).start()
    assert cli("resume", "run").err == ""
    calls = [name for name, *_ in run.method_calls if name in ("log", "finish")]
    assert calls == [*["log"] * 7, "finish"] * 2


def test_a_slow_tracker_is_waited_for_while_it_answers(eight_seeds, init, monkeypatch, tmp_path):
    init.return_value.finish.side_effect = lambda **_: time.sleep(0.3)
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 1.5)
    wandb.setup()
    warnings, folder = [], shutil.copytree(eight_seeds, tmp_path / "run")
    tracker.catch_up(RunFolder(folder), ["wandb"], warnings.append)
    assert (warnings, init.return_value.finish.call_count) == ([], 8)


def test_a_server_that_has_part_of_a_run_gets_only_the_rest(finished, init):
    init.return_value.step = 81
    edit(finished / "config.toml", "loggers = []", 'loggers = ["wandb"]')
    assert cli("resume", finished).err == ""
    assert [x.kwargs["step"] for x in init.return_value.log.call_args_list] == [120, 160]


def test_without_a_key_it_warns_and_does_not_ask_for_one(finished, init, monkeypatch):
    monkeypatch.setattr(wandb, "setup", lambda: mock.Mock(settings=wandb.Settings(mode="online")))
    monkeypatch.setattr(wandb, "login", mock.create_autospec(wandb.login, return_value=False))
    edit(finished / "config.toml", "loggers = []", 'loggers = ["wandb"]')
    assert "run wandb login" in cli("resume", finished).err
    assert (wandb.login.call_args.kwargs["prompt"], init.called) == (False, False)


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
    assert [step for step, _ in series["eval_return_mean"]] == [0, 10, 20, 30, 40]


@pytest.mark.slow
def test_a_module_in_the_current_folder_does_not_hide_the_client(finished, tmp_path):
    (tmp_path / "wandb.py").write_text("raise SystemExit('not the real one')")
    edit(finished / "config.toml", "loggers = []", 'loggers = ["wandb"]')
    ending = wait(spawn("resume", finished, variables={"PYTHONSAFEPATH": "1"}))
    assert (ending.status, ending.err, segments(finished)) == (0, "", [[40, 80, 120, 160]])


@pytest.fixture
def send(init):
    """Resumes a finished run, and returns the ids of the runs that W&B was asked to open."""

    def send(folder, again=True):
        if again:
            (folder / "trackers" / "wandb.sent").unlink(missing_ok=True)
        init.reset_mock()
        tracker.catch_up(RunFolder(folder), ["wandb"], pytest.fail)
        return [call.kwargs["id"] for call in init.call_args_list]

    return send


def test_a_copy_gets_tracker_runs_of_its_own_and_a_moved_folder_keeps_them(finished, send):
    [first] = send(finished)
    early, late = (shutil.copytree(finished, finished.with_name(x)) for x in ("early", "late"))
    [second] = send(early, again=False)
    moved = finished.rename(finished.with_name("moved"))
    [third] = send(late)
    assert len({first, second, third}) == 3
    assert (send(moved)[0], send(early)[0]) == (first, second)


def test_a_run_whose_plan_names_no_home_goes_on_in_its_tracker_runs(finished, send):
    (finished / "trackers").mkdir()
    plan = {"id": "0123456789ab", "name": finished.name}
    (finished / "trackers" / "wandb.json").write_text(json.dumps(plan))
    copy = shutil.copytree(finished, finished.with_name("copy"))
    assert send(finished)[0] == "0123456789ab-0" != send(copy)[0]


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


@pytest.mark.slow
def test_the_run_that_a_sweep_gives_goes_to_one_member(finished, tmp_path, monkeypatch):
    def runs(folder):
        logs = folder.glob("wandb/offline-run-*/*.wandb")
        found = (next(x.run for x in read_records(log) if x.HasField("run")) for log in logs)
        return {(run.display_name, run.run_id, run.sweep_id) for run in found}

    folder = tmp_path / "trial"
    (tmp_path / "trial.yaml").write_text("rate: {value: 0.5}")
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_SWEEP_ID", "the-sweep")
        patch.setenv("WANDB_RUN_ID", "the-trial")
        patch.setenv("WANDB_SWEEP_PARAM_PATH", "trial.yaml")
        jaxrl.run(SCRIPTED, folder, overrides={"loggers": "wandb", "seeds": 2})
        tracker.catch_up(RunFolder(finished), ["wandb"], pytest.fail)
        assert wandb.setup().settings.sweep_id == "the-sweep"
        wandb.teardown()
    (first, second), [other] = sorted(runs(folder)), runs(finished)
    assert first == ("trial/member-0", "the-trial", "the-sweep")
    assert ("the-trial" in (second[1], other[1]), second[2], other[2]) == (False, "", "")
    assert from_wandb(folder)[0].config["rate"] == 0.5

    jaxrl.resume(folder, total_steps=80)
    assert {run[1] for run in runs(folder)} == {first[1], second[1]}


def test_wandb_gets_nested_settings_and_no_dotted_key(finished, send, init):
    send(finished)
    config = init.call_args.kwargs["config"]
    assert config["agent"]["capacity"] == 64
    assert not any("." in key for key in config)


@pytest.mark.parametrize("name", ["", "wandb.json", "wandb.sent", "wandb.lock"])
def test_a_tracker_writes_through_no_link(finished, send, tmp_path, name):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    (theirs / (name or "wandb.json")).write_text("kept")
    before = contents(theirs)
    (finished / "trackers" / name).parent.mkdir(exist_ok=True)
    (finished / "trackers" / name).symlink_to(theirs / name)
    assert send(finished, again=False)
    assert contents(theirs) == before


@pytest.mark.slow
def test_an_offline_segment_holds_only_new_steps_and_removes_no_other(tmp_path, monkeypatch):
    folder = tmp_path / "run"
    jaxrl.run(SCRIPTED, folder, overrides={"loggers": "wandb", "total_steps": 20})
    jaxrl.resume(folder, total_steps=40)
    assert segments(folder) == [[0, 10, 20], [30, 40]]

    shutil.rmtree(folder / "wandb")  # as after a sync and a clean
    jaxrl.resume(folder, total_steps=60)
    assert segments(folder) == [[50, 60]]
    monkeypatch.setenv("WANDB_PROJECT", "another")
    jaxrl.resume(folder)
    assert segments(folder) == [[50, 60], [0, 10, 20, 30, 40, 50, 60]]

    copy = shutil.copytree(folder, tmp_path / "copy")
    jaxrl.resume(copy)
    assert segments(copy) == [[0, 10, 20, 30, 40, 50, 60]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_synced", "wanted"), [(False, [[0, 10, 20, 30, 40]]), (True, [[0, 10, 20], [30, 40]])]
)
def test_a_segment_that_was_never_closed_counts_once(tmp_path, is_synced, wanted):
    folder = tmp_path / "run"
    jaxrl.run(SCRIPTED, folder, overrides={"loggers": "wandb", "total_steps": 20})
    [note], [log] = folder.glob("trackers/wandb-*.json"), folder.glob("wandb/offline*/*.wandb")
    note.unlink()  # as after a kill
    if is_synced:
        log.with_suffix(".wandb.synced").touch()
    jaxrl.resume(folder, total_steps=40)
    assert segments(folder) == wanted
    assert len(list(folder.glob("wandb/superseded/*/*.wandb"))) == (0 if is_synced else 1)


@pytest.mark.slow
def test_a_stopped_run_goes_on_in_the_same_process_without_a_step_twice(tmp_path):
    ctrl_c = At(40, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Interrupted):
        jaxrl.run(SCRIPTED, "run", overrides=TRACKED, loggers=[ctrl_c])
    jaxrl.resume("run")
    assert_whole(tmp_path / "run", 60)


@pytest.mark.slow
def test_an_online_launch_takes_the_place_of_segments_that_were_not_synced(finished, monkeypatch):
    tracker.catch_up(RunFolder(finished), ["wandb"], pytest.fail)
    [log] = finished.glob("wandb/offline*/*.wandb")
    run = mock.MagicMock(step=0, offline=False, project="jaxrl", entity="us")
    run.configure_mock(id=log.stem.removeprefix("run-"), dir=str(finished / "wandb/run/files"))
    monkeypatch.setattr(wandb, "init", lambda **_: run)
    (finished / "trackers" / "wandb.sent").unlink()
    tracker.catch_up(RunFolder(finished), ["wandb"], pytest.fail)
    assert (segments(finished), run.log.call_count) == ([], 4)
