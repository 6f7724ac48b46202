"""Nothing that a run has written is removed, shortened or overwritten on a guess."""

import errno
import fcntl
import gc
import json
import os
import shutil
import signal
import weakref
import zipfile

import pytest

import jaxrl
from jaxrl.runs import trainers
from jaxrl.runs.config import plan
from jaxrl.runs.errors import Interrupted
from jaxrl.runs.listeners import Watcher
from jaxrl.runs.store import checkpoints as checkpoints_module
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.publishing import Position, publish
from tests.runs.scripted import SCRIPTED
from tests.runs.support import (
    SAVE_EVERY_ROW,
    TINY,
    At,
    assert_same_run,
    checkpoints,
    cli,
    contents,
    edit,
    policies,
    rows,
    states_read,
    write_config,
)


def make_unreadable(path):
    """A link to itself cannot be opened, even by root."""
    path.rename(path.with_name("elsewhere"))
    path.symlink_to(path.name)


@pytest.mark.parametrize(
    "name",
    ["checkpoints", "checkpoints/80/state.npz", "metrics.jsonl"],
)
def test_what_cannot_be_read_just_now_leaves_the_folder_untouched(unfinished, name):
    make_unreadable(unfinished / name)
    before, ending = contents(unfinished), cli("resume", unfinished)
    assert ending.status in (1, 2)
    assert "cannot read" in ending.err
    assert {x: y for x, y in contents(unfinished).items() if x.name != ".lock"} == {
        x: y for x, y in before.items() if x.name != ".lock"
    }


def test_a_read_that_fails_once_sets_nothing_aside(unfinished, reference, monkeypatch):
    decode, failures = checkpoints_module._decode, [zipfile.BadZipFile("Bad CRC-32")]

    def flaky(*arguments, **options):
        if failures:
            raise failures.pop()
        return decode(*arguments, **options)

    monkeypatch.setattr(checkpoints_module, "_decode", flaky)
    ending = cli("resume", unfinished)
    assert (ending.err, "resuming from step 80" in ending.out) == ("", True)
    assert_same_run(unfinished, reference)


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: os.truncate(path, 3000)])
def test_a_torn_or_missing_file_is_proof_of_damage(unfinished, reference, spoil):
    spoil(unfinished / "checkpoints" / "80" / "state.npz")
    ending = cli("resume", unfinished)
    assert "checkpoints/80 is damaged (state.npz is" in ending.err
    assert "resuming from step 40" in ending.out
    assert "80.damaged" in checkpoints(unfinished)
    assert_same_run(unfinished, reference)


def test_publishing_again_writes_nothing_and_all_of_it_comes_from_the_checkpoint(tmp_path):
    keys = {"sweep.agent.gain": [1.0, 2.0], "sweep.agent.breaks_at": [40, 1000]}
    with pytest.warns(UserWarning, match="diverged"):
        jaxrl.run(SCRIPTED, tmp_path, overrides=keys)
    folder, before, warnings = RunFolder(tmp_path), contents(tmp_path), []
    positions = [Position(60, folder.checkpoints_of(0).read_scores(60, 60))]
    with plan.planned(folder.read_config()) as planned:
        publish(folder, planned, positions, warnings.append)
        assert (contents(tmp_path), warnings) == (before, [])

        published = [*tmp_path.glob("*.jsonl"), *policies(tmp_path), "result.json"]
        assert len(published) == 2 + 2 * 2 * 4 + 1
        for path in published:
            (tmp_path / path).unlink()
        publish(folder, planned, positions, warnings.append)
    assert {x: y[0] for x, y in contents(tmp_path).items()} == {x: y[0] for x, y in before.items()}


@pytest.mark.filterwarnings("ignore:.*diverged")
def test_a_sweep_whose_groups_all_diverged_gets_no_result_from_a_resume(tmp_path):
    with pytest.raises(RuntimeError, match="diverged"):
        jaxrl.run(
            SCRIPTED, tmp_path, overrides={"sweep.agent.num_envs": [1, 2], "agent.breaks_at": 40}
        )
    cli("resume", tmp_path).assert_error(1, "diverged", "the last good checkpoint is")
    assert not (tmp_path / "result.json").exists()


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
    loaded = states_read(monkeypatch)
    assert len(jaxrl.resume(tmp_path)["members"]) == 2
    assert loaded == ["80-group1"]
    assert (tmp_path / "game.gif").exists()


def test_a_sweep_traces_one_step_before_it_starts_and_keeps_no_old_program(tmp_path, monkeypatch):
    made, make, alive = [], trainers.make_trainer, []

    def spy(*arguments):
        made.append(weakref.ref(trainer := make(*arguments)))
        return trainer

    def clear_caches():
        gc.collect()
        alive.append([reference() is not None for reference in made])

    monkeypatch.setattr(trainers, "make_trainer", spy)
    monkeypatch.setattr(trainers.jax, "clear_caches", clear_caches)
    monkeypatch.setattr(trainers, "_GROUPS_TO_A_CACHE", 1)

    class Watching(Watcher):
        def began(self, folder, plan):
            self.made = len(made)

    jaxrl.run(
        TINY, tmp_path, overrides={"sweep.agent.num_envs": [8, 4]}, watcher=(seen := Watching())
    )
    assert (seen.made, len(made), alive) == (1, 2, [[False]])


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
    monkeypatch.setattr(plan, "by_shape", lambda members: [[member] for member in members])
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
