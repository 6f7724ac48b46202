import errno
import json
import os
import shutil
import signal

import numpy as np
import pytest

import jaxrl
from jaxrl.runs import signals
from jaxrl.runs.errors import Interrupted
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.folder import FORMAT_VERSION, RunFolder
from jaxrl.runs.store.snapshots import Snapshot
from tests.runs.support import (
    TINY,
    At,
    assert_same_run,
    checkpoints,
    cli,
    contents,
    edit,
    write_config,
)


def damage(checkpoint):
    array = next(checkpoint.glob("state.params*/0*"))
    content = array.read_bytes()
    array.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))  # only the checksum shows this


def test_ctrl_c_leaves_a_checkpoint_and_a_policy_but_no_result(interrupted):
    assert checkpoints(interrupted) == {"40", "80"}
    assert not (interrupted / "result.json").exists()
    assert jaxrl.load_policy(interrupted).env.length == 4


def test_a_second_ctrl_c_stops_at_once_and_is_no_ordinary_exception(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "_ECHO_SECONDS", -1)
    twice = At(40, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(Interrupted, match="without saving; continue with: jaxrl resume") as stop:
        jaxrl.run(TINY, tmp_path, loggers=[twice])
    assert checkpoints(tmp_path) == set()
    assert not isinstance(stop.value, Exception)


def test_a_ctrl_c_that_a_launcher_echoes_counts_once(monkeypatch):
    monkeypatch.setattr(signals, "_ECHO_SECONDS", 60)
    told, handler = [], signal.getsignal(signal.SIGINT)
    with signals.stop_requests(lambda: told.append(True)) as stops:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
    assert (stops.signal_number, told) == (signal.SIGINT, [True])
    assert signal.getsignal(signal.SIGINT) is handler


def test_resuming_survives_a_torn_line_and_a_damaged_checkpoint(unfinished, reference):
    with (unfinished / "metrics.jsonl").open("a") as log:
        log.write('{"step": 120, "mem')
    damage(unfinished / "checkpoints" / "80")

    ending = cli("resume", unfinished)
    assert ending.status == 0
    [warning] = ending.err.splitlines()
    assert "checkpoints/80 is damaged" in warning
    assert "resuming from step 40" in ending.out
    assert_same_run(unfinished, reference)


def test_operational_keys_may_change_and_another_setup_is_reported(unfinished, reference):
    edit(unfinished / "config.toml", "chunk_steps = 40", "chunk_steps = 24")
    edit(unfinished / "config.toml", "keep_checkpoints = 2", "keep_checkpoints = 3")
    edit(unfinished / "run.json", '"flax": "', '"flax": "old-')

    with pytest.warns(UserWarning, match="flax was 'old-"):
        result = jaxrl.resume(unfinished)
    assert result == json.loads((unfinished / "result.json").read_text())
    assert_same_run(unfinished, reference)
    assert checkpoints(unfinished) == {"120", "144", "160"}


def test_a_run_killed_after_its_last_checkpoint_only_evaluates(finished, reference):
    (finished / "result.json").unlink()
    (finished / "policy" / "member-0.npz").unlink()
    ending = cli("resume", finished)
    assert ending.status == 0
    assert "steps/s  return" not in ending.out
    assert_same_run(finished, reference)
    assert (finished / "policy" / "member-0.npz").exists()


def test_a_finished_run_is_left_alone(finished):
    before = contents(finished)
    ending = cli("resume", finished)
    assert ending.status == 0
    assert "already finished" in ending.out
    assert contents(finished) == before


def test_an_edited_config_is_not_resumed(unfinished):
    edit(unfinished / "config.toml", "gamma = 0.99", "gamma = 0.9")
    cli("resume", unfinished).assert_error(2, "config.toml has changed", "checkpoint_seconds")


def test_only_the_last_line_of_the_log_may_be_torn(unfinished):
    edit(unfinished / "metrics.jsonl", '{"step": 40', "{step: 40")
    with pytest.raises(ValueError, match="line 1 is not a row"):
        RunFolder(unfinished).read_rows()


@pytest.mark.parametrize("command", ["resume", "reproduce", "eval", "render", "plot", "play"])
def test_a_newer_format_is_refused(finished, command):
    edit(finished / "run.json", f'"format_version": {FORMAT_VERSION}', '"format_version": 99')
    cli(command, finished).assert_error(2, "format version 99", "upgrade jaxrl")


@pytest.mark.parametrize("command", ["resume", "reproduce", "eval", "render", "plot"])
def test_another_folder_is_refused(tmp_path, command):
    cli(command, tmp_path).assert_error(2, "is not a run folder")
    assert list(tmp_path.iterdir()) == []


def test_an_existing_run_is_never_overwritten(finished, tmp_path):
    before, config = contents(finished), write_config(tmp_path / "c.toml")
    cli("train", config, "--out", finished).assert_error(2, "already exists", "jaxrl resume")
    cli("train", config, "--out", config).assert_error(2, "already exists")
    assert contents(finished) == before


def test_default_folders_do_not_collide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({RunFolder.unused("a").path for _ in range(3)}) == 3


def test_an_unwritable_folder_is_named(tmp_path):
    config = write_config(tmp_path / "c.toml")
    cli("train", config, "--out", config / "run").assert_error(1, f"cannot write {config}/run")


def test_a_path_that_checkpoints_cannot_use_is_refused(tmp_path):
    config = write_config(tmp_path / "c.toml")
    cli("train", config, "--out", tmp_path / "runs\\a").assert_error(2, "no backslash")
    assert list(tmp_path.iterdir()) == [config]


def test_a_disk_that_fills_at_the_start_leaves_the_folder_usable(tmp_path, monkeypatch):
    config, folder = write_config(tmp_path / "c.toml"), tmp_path / "run"

    def sync(descriptor):
        if (folder / "run.json").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    cli("train", config, "--out", folder).assert_error(1, "config.toml: No space left on device")
    RunFolder(folder).require_empty()


def test_checkpoints_keep_dtypes_and_show_damage(tmp_path):
    store = Checkpoints(tmp_path / "é [1] 100%20 #a?b", 0)
    arrays = {"a.b": np.arange(6, dtype=np.uint8).reshape(2, 3), "count": np.array(2**40)}
    store.save(7, Snapshot(arrays))
    assert {name: (x.dtype, x.tolist()) for name, x in store.load(7).arrays.items()} == {
        name: (x.dtype, x.tolist()) for name, x in arrays.items()
    }

    store.save(8, Snapshot(arrays | {"count": np.array(1)}))
    shutil.copy(store.path(8) / "count" / "0", store.path(7) / "count" / "0")
    (store.path(8) / "_METADATA").write_text("{")
    damaged = {8: "_METADATA is cut short or garbled", 7: "its checksum differs"}
    assert store.newest_whole() == (0, None, damaged)
    assert store.steps() == [7, 8]
