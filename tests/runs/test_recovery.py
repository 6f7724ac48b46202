"""Nothing that a run has written is removed, shortened or overwritten on a guess."""

import errno
import fcntl
import json
import os
import shutil
import signal

import pytest

import jaxrl
from jaxrl.runs import groups, planning, programs
from jaxrl.runs.errors import Interrupted
from jaxrl.runs.store import checkpoints as checkpoints_module
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.snapshots import Snapshot
from jaxrl.runs.watcher import Watcher
from tests.runs.support import (
    SAVE_EVERY_ROW,
    TINY,
    At,
    assert_same_run,
    checkpoints,
    cli,
    contents,
    edit,
    rows,
    write_config,
)


def make_unreadable(path):
    """A link to itself cannot be opened, even by root."""
    path.rename(path.with_name("elsewhere"))
    path.symlink_to(path.name)


@pytest.mark.parametrize(
    "name",
    ["checkpoints", "checkpoints/80/_METADATA", "checkpoints/80/diverged/0", "metrics.jsonl"],
)
def test_what_cannot_be_read_just_now_leaves_the_folder_untouched(unfinished, name):
    make_unreadable(unfinished / name)
    before, ending = contents(unfinished), cli("resume", unfinished)
    assert ending.status in (1, 2)
    assert "cannot read" in ending.err
    assert {x: y for x, y in contents(unfinished).items() if x.name != ".lock"} == {
        x: y for x, y in before.items() if x.name != ".lock"
    }


def test_an_orbax_that_fails_on_whole_files_sets_nothing_aside(unfinished, monkeypatch):
    monkeypatch.setattr(checkpoints_module, "_checkpointer", lambda: {}["a new layout"])
    cli("resume", unfinished).assert_error(1, "nothing was changed", "rename it to 80.damaged")
    assert checkpoints(unfinished) == {"40", "80"}


@pytest.mark.parametrize("name", ["_METADATA", "checksum/0", "diverged/.zarray"])
@pytest.mark.parametrize("spoil", [os.unlink, lambda path: os.truncate(path, 3)])
def test_a_torn_or_missing_file_is_proof_of_damage(unfinished, name, spoil):
    spoil(unfinished / "checkpoints" / "80" / name)
    step, _, damaged = Checkpoints(unfinished / "checkpoints", 0).newest_whole()
    assert step == 40
    assert name.partition("/")[0] in damaged[80]


@pytest.mark.parametrize("lost", [["checkpoints"], ["checkpoints", "policy"]])
def test_a_run_that_had_progress_starts_over_only_when_told(unfinished, reference, lost):
    for name in lost:
        shutil.rmtree(unfinished / name)
    log = (unfinished / "metrics.jsonl").read_bytes()
    cli("resume", unfinished).assert_error(2, "had made progress", "--start-over")
    assert (unfinished / "metrics.jsonl").read_bytes() == log

    assert cli("resume", unfinished, "--start-over").status == 0
    assert_same_run(unfinished, reference)
    assert (unfinished / "metrics.jsonl.old").read_bytes() == log
    assert (unfinished / "policy" / "member-0.npz.old").exists() == ("policy" not in lost)


SPOILS = {
    "no log": lambda run: (run / "metrics.jsonl").unlink(),
    "a short log": lambda run: os.truncate(run / "metrics.jsonl", 300),
    "a bad line": lambda run: edit(run / "metrics.jsonl", '{"step": 40', "{step: 40"),
    "no policy": lambda run: shutil.rmtree(run / "policy"),
    "a torn policy": lambda run: os.truncate(run / "policy" / "member-0.npz", 100),
    "torn tables": lambda run: os.truncate(run / "policy" / "member-0.toml", 19),
    "an empty result": lambda run: (run / "result.json").write_text(""),
}


@pytest.mark.parametrize(
    ("state", "spoil"),
    [
        *(("finished", name) for name in SPOILS),
        ("unfinished", "no log"),
        ("unfinished", "a bad line"),
    ],
)
def test_what_the_checkpoints_hold_is_rebuilt(state, spoil, reference, request):
    run = request.getfixturevalue(state)
    SPOILS[spoil](run)
    assert cli("resume", run).status == 0
    assert_same_run(run, reference)
    assert len({(x / "policy" / "member-0.toml").read_bytes() for x in (run, reference)}) == 1
    assert jaxrl.load_policy(run).env.length == 4
    if spoil == "a bad line":
        assert "{step: 40" in (run / "metrics.jsonl.damaged").read_text()


def test_a_finished_run_is_not_trained_again_for_a_lost_policy(finished):
    shutil.rmtree(finished / "checkpoints")
    assert cli("resume", finished).status == 0  # people delete them to save room
    shutil.rmtree(finished / "policy")
    cli("resume", finished).assert_error(2, "has lost a policy", "jaxrl train")


def test_rows_that_an_old_checkpoint_cannot_bring_back_are_named(unfinished):
    store = Checkpoints(unfinished / "checkpoints", 0)
    arrays = {name: x for name, x in store.load(80).arrays.items() if name != "log"}
    shutil.rmtree(store.path(80))
    store.save(80, Snapshot(arrays))
    (unfinished / "metrics.jsonl").unlink()
    assert "lacks 2 rows" in cli("resume", unfinished).err
    assert [row["step"] for row in rows(unfinished)] == [120, 160]


def test_one_command_starts_continues_and_reports_the_end(tmp_path, reference):
    config, run = write_config(tmp_path / "c.toml", SAVE_EVERY_ROW), tmp_path / "run"
    run.mkdir()
    (run / "run.json").write_text('{"config_digest": ""}')  # a kill came just after it
    with pytest.raises(Interrupted):
        jaxrl.run(config, run, resume=True, loggers=[At(80, lambda: signal.raise_signal(15))])
    command = "train", config, "--out", run, "--resume"
    other = "--set", "agent.gamma=0.5"
    cli(*command, *other).assert_error(2, "agent.gamma is 0.99 there and 0.5 here")
    assert "resuming from step 80" in cli(*command, "--set", "keep_checkpoints=1").out
    assert_same_run(run, reference)
    assert checkpoints(run) == {"160"}

    before, ending = contents(run), cli(*command, "--seed", "random")
    assert (ending.status, contents(run)) == (0, before)
    assert "mean return" in ending.out
    cli(*command, *other).assert_error(2, "another config")
    cli("train", config, "--resume").assert_error(2, "needs --out")


def test_a_sweep_does_not_load_its_finished_groups_again(tmp_path, monkeypatch):
    stop = At(80, lambda: signal.raise_signal(signal.SIGINT), member=1)
    overrides = {"sweep.agent.num_envs": [8, 4], "pictures": True}
    with pytest.raises(Interrupted):
        jaxrl.run(TINY, tmp_path, overrides=overrides, loggers=[stop])
    loaded, load = [], Checkpoints.load
    monkeypatch.setattr(Checkpoints, "load", lambda *x: loaded.append(x[0].group) or load(*x))
    assert len(jaxrl.resume(tmp_path)["members"]) == 2
    assert loaded == [1]
    assert (tmp_path / "game.gif").exists()
    assert not (tmp_path / "group-results").exists()


def test_a_sweep_traces_one_step_before_it_starts_and_keeps_no_old_program(tmp_path, monkeypatch):
    made, make, cleared = [], groups.make_population, []
    monkeypatch.setattr(groups, "make_population", lambda *x: made.append(x) or make(*x))
    monkeypatch.setattr(programs.jax, "clear_caches", lambda: cleared.append(len(made)))
    monkeypatch.setattr(programs, "_GROUPS_TO_A_CACHE", 1)

    class Watching(Watcher):
        def began(self, folder, groups, device):
            self.groups, self.made = groups, len(made)

    jaxrl.run(
        TINY, tmp_path, overrides={"sweep.agent.num_envs": [8, 4]}, watcher=(seen := Watching())
    )
    assert (seen.made, cleared) == (1, [1])
    assert not any({"_population", "_evaluator"} & vars(group).keys() for group in seen.groups)


@pytest.mark.parametrize("command", ["train", "resume", "render"])
def test_a_bucket_is_not_taken_for_a_local_folder(command, reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"train": ["snake-dqn", "--out"], "resume": [], "render": [reference, "--out"]}
    cli(command, *given[command], "gs://bucket/run.gif").assert_error(2, "mount the bucket")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named_with_a_way_on(unfinished, number, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    cli("resume", unfinished).assert_error(1, "does not support locking", "JAXRL_NO_LOCK=1")
    monkeypatch.setenv("JAXRL_NO_LOCK", "1")
    assert cli("resume", unfinished).status == 0


@pytest.mark.filterwarnings("ignore")
def test_rebuilding_a_finished_sweep_keeps_the_rows_of_a_group_that_diverged(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "by_shape", lambda members: [[member] for member in members])
    sweep = {"sweep.agent.learning_rate": [1e39, 0.01], "agent.learning_starts": 80}
    jaxrl.run(TINY, tmp_path, overrides=sweep)
    before = rows(tmp_path)
    shutil.rmtree(tmp_path / "policy")
    jaxrl.resume(tmp_path)
    assert rows(tmp_path) == before
    assert before[0]["member"] == 0
    assert jaxrl.load_policy(tmp_path, 1).agent.learning_rate == 0.01


def test_a_finished_run_without_checkpoints_keeps_its_good_rows(finished):
    shutil.rmtree(finished / "checkpoints")
    SPOILS["a bad line"](finished)
    ending = cli("resume", finished)
    assert (ending.status, "lacks 1 rows" in ending.err) == (0, True)
    assert [row["step"] for row in rows(finished)] == [80, 120, 160]


def test_a_released_run_keeps_its_log_and_its_defaults_when_it_is_trained_again(
    unfinished, tmp_path
):
    run = json.loads((unfinished / "run.json").read_text())
    del run["defaults_version"], run["saved_groups"]
    (unfinished / "run.json").write_text(json.dumps(run))
    for name in ("checkpoints", "policy"):
        shutil.rmtree(unfinished / name)
    log = (unfinished / "metrics.jsonl").read_bytes()
    assert cli("resume", unfinished).status == 0
    assert (unfinished / "metrics.jsonl.old").read_bytes() == log

    edit(unfinished / "config.toml", "huber_delta = 0.0\n", "")
    jaxrl.run(unfinished / "config.toml", tmp_path / "anew")
    assert jaxrl.load_policy(tmp_path / "anew").agent.huber_delta == 1
