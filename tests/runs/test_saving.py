"""What a save and a load cost, and what they let change."""

import dataclasses
import json
import signal
import threading

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.runs.errors import Interrupted, RunError
from jaxrl.runs.store.checkpoints import Checkpoint, Checkpoints
from jaxrl.training import trainer
from tests.runs.support import (
    SAVE_EVERY_ROW,
    TINY,
    At,
    assert_same_run,
    cli,
    rows,
    saved_arrays,
    states_read,
)


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, monkeypatch, reference):
    went_on, save, waited = threading.Event(), Checkpoints.save, []

    def slow_save(store, checkpoint):
        waited.append(went_on.wait(30))
        save(store, checkpoint)

    monkeypatch.setattr(Checkpoints, "save", slow_save)
    overrides = SAVE_EVERY_ROW | {"keep_checkpoints": 4}
    jaxrl.run(TINY, tmp_path, overrides=overrides, loggers=[At(80, went_on.set)])
    assert waited == [True] * 4
    # The first save held the state of its own step, not that of the chunk that overtook it.
    assert saved_arrays(tmp_path, 40)["state.clock.steps.low"] == 40
    assert_same_run(tmp_path, reference)


def test_no_result_is_written_when_the_last_save_fails(tmp_path, monkeypatch):
    def fail(*_):
        raise RunError("cannot write it")

    monkeypatch.setattr(Checkpoints, "save", fail)
    with pytest.raises(RunError, match="cannot write it"):
        jaxrl.run(TINY, tmp_path)
    assert not (tmp_path / "result.json").exists()


def test_a_resume_loads_one_state_and_hashes_only_the_last(unfinished, monkeypatch):
    loads, hashed, digest = states_read(monkeypatch), [], trainer.digest
    monkeypatch.setattr(trainer, "digest", lambda x: hashed.append(x) or digest(x))
    jaxrl.resume(unfinished)
    assert loads == ["80"]
    assert [x["clock.steps.low"] for x in hashed] == [160]


def test_metrics_are_restored_by_name_so_they_may_come_and_go(unfinished, reference):
    store = Checkpoints(unfinished / "checkpoints", 0)
    saved = store.read(80, with_state=True)
    arrays = saved.snapshot.arrays
    renamed = {name.replace("means.mean_q", "means.retired"): x for name, x in arrays.items()}
    renamed["tally.means.loss.count.low"] = np.uint32(10**9)
    renamed["tally.means.loss.center.0"] = np.float32(7)
    store.save(Checkpoint(dataclasses.replace(saved.snapshot, arrays=renamed), saved.log))
    assert cli("resume", unfinished).status == 0
    found, wanted = rows(unfinished)[2], rows(reference)[2]
    assert found.pop("loss") == pytest.approx(7)
    assert found == {name: x for name, x in wanted.items() if name != "loss"}


def test_the_picture_is_an_episode_of_the_evaluation(tmp_path):
    from PIL import Image

    overrides = {"pictures": True, "eval_episodes": 1, "env.name": "cartpole"}
    jaxrl.run(TINY, tmp_path, overrides=overrides)
    length = json.loads((tmp_path / "result.json").read_text())["members"][0]["eval_length_mean"]
    with Image.open(tmp_path / "game.gif") as gif:
        durations = [gif.seek(n) or gif.info["duration"] for n in range(gif.n_frames)]
    assert sum(durations) == 80 * length + 1000


def test_a_run_with_rbg_keys_resumes_to_the_same_bits(tmp_path):
    with jax.default_prng_impl("rbg"):
        jaxrl.run(TINY, tmp_path / "whole")
        with pytest.raises(Interrupted):
            jaxrl.run(TINY, tmp_path / "cut", loggers=[At(80, lambda: signal.raise_signal(2))])
        jaxrl.resume(tmp_path / "cut")
    assert_same_run(tmp_path / "cut", tmp_path / "whole")
