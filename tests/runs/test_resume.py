import errno
import json
import os
import shutil
import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.runs import signals
from jaxrl.runs.errors import Damaged, Interrupted
from jaxrl.runs.store.checkpoints import Checkpoint, Checkpoints
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.migrations import FORMAT_VERSION
from jaxrl.training.arrays import from_arrays
from jaxrl.training.members import Status
from jaxrl.training.trainer import Snapshot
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
    """Flips one bit of the weights, which only the checksum shows."""
    file = checkpoint / "state.npz"
    with np.load(file) as arrays:
        weights = next(arrays[x] for x in arrays if "state.params" in x and "kernel" in x)
    content = bytearray(file.read_bytes())
    content[content.rindex(weights.tobytes())] ^= 1
    file.write_bytes(content)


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


def test_any_local_path_can_hold_a_run(interrupted, reference, tmp_path):
    folder = shutil.copytree(interrupted, tmp_path / "é [1] 100%20 #a?b\\c")
    assert cli("resume", folder).status == 0
    assert_same_run(folder, reference)


def test_a_disk_that_fills_at_the_start_leaves_the_folder_usable(tmp_path, monkeypatch):
    config, folder = write_config(tmp_path / "c.toml"), tmp_path / "run"

    def sync(descriptor):
        if (folder / "run.json").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    cli("train", config, "--out", folder).assert_error(1, "config.toml: No space left on device")
    RunFolder(folder).require_empty()


def test_a_checkpoint_keeps_its_types_and_every_status(tmp_path):
    arrays = {"a.b": np.arange(6, dtype=np.uint8).reshape(2, 3), "count": np.array(2**40)}
    arrays |= {str(x): np.array([1.5], x) for x in (jnp.bfloat16, jnp.float8_e5m2)}
    statuses = [Status(7, weights={}), Status(3, 5, 2, 0.1, "abc", None, {"w": np.ones(2)})]
    snapshot, store = Snapshot(7, arrays, statuses, 6, 4, 1.5, 2.5), Checkpoints(tmp_path, 1)
    store.save(Checkpoint(snapshot, b"rows"))
    found = store.read(7, with_state=True)
    assert (found.log, found.snapshot.logged_at, found.snapshot.train_seconds) == (b"rows", 6, 1.5)
    np.testing.assert_equal([*map(vars, found.snapshot.statuses)], [*map(vars, statuses)])
    assert found.snapshot.arrays.pop("count") == arrays.pop("count")
    shapes = jax.eval_shape(lambda: arrays)
    chex.assert_trees_all_equal(from_arrays(shapes, found.snapshot.arrays), arrays, strict=True)
    assert store.read(7).snapshot.arrays == {}


def test_no_flipped_bit_and_no_cut_gives_a_wrong_checkpoint(tmp_path):
    store, arrays = Checkpoints(tmp_path, 0), {"a": np.arange(6.0).reshape(2, 3)}
    store.save(Checkpoint(Snapshot(7, arrays, [Status(7)]), b"rows"))
    file = store.path(7) / "state.npz"
    whole, refusals = file.read_bytes(), 0
    flipped = (whole[:n] + bytes([whole[n] ^ 2]) + whole[n + 1 :] for n in range(len(whole)))
    for content in (*flipped, *(whole[:n] for n in range(0, len(whole), 7))):
        file.write_bytes(content)
        try:
            found = store.read(7, with_state=True)
        except Damaged:
            refusals += 1
        else:  # the bit was one that says nothing, such as a date
            np.testing.assert_equal(found.snapshot.arrays, arrays)
            assert (found.snapshot.statuses, found.log) == ([Status(7)], b"rows")
    assert refusals > len(whole) / 2
