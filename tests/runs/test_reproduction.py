import json

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.training import arrays
from tests.runs.support import (
    STEPS,
    TINY,
    At,
    assert_same_run,
    cli,
    compilations,
    contents,
    edit,
    members,
    rows,
    started,
)


def test_the_folder_holds_what_it_promises(reference):
    assert [(row["step"], row["member"], row["seed"]) for row in rows(reference)] == [
        (step, 0, 0) for step in STEPS
    ]
    result = json.loads((reference / "result.json").read_text())
    assert result["env_steps"] == 160
    assert min(result["compile_seconds"], result["train_seconds"]) > 0
    [member] = result["members"]
    assert (member["seed"], member["overrides"], member["eval_episodes"]) == (0, {}, 8)
    assert len(bytes.fromhex(member["state_digest"])) == 32
    [launch] = json.loads((reference / "run.json").read_text())["launches"]
    assert launch["versions"]["jax"] == jax.__version__
    assert launch["hardware"]["device"].startswith("cpu")
    assert launch["precision"]["x64"] is False


def test_chunks_change_nothing_and_compile_nothing(reference, tmp_path):
    counts = []
    with compilations() as events:
        counters = [At(step, lambda: counts.append(len(events))) for step in STEPS]
        jax.jit(lambda x: x + 1)(0)
        jaxrl.run(
            reference / "config.toml", tmp_path, overrides={"chunk_steps": 11}, loggers=counters
        )
    assert_same_run(tmp_path, reference)
    assert counts[0] > 0
    assert counts == counts[:1] * 4


@pytest.mark.parametrize("overrides", [{}, {"deterministic": False}])
def test_a_run_is_compiled_deterministic_unless_asked(overrides, reference, tmp_path, monkeypatch):
    seen, jit, wanted = [], jax.jit, not overrides

    def spy(function, **options):
        if "compiler_options" in options:
            seen.append(options["compiler_options"])
        return jit(function, **options)

    monkeypatch.setattr(jax, "jit", spy)
    jaxrl.run(TINY, tmp_path, overrides=overrides)
    assert len(seen) >= 3  # starting, training and evaluating
    assert {options.get("xla_gpu_deterministic_ops", False) for options in seen} == {wanted}
    [launch] = json.loads((tmp_path / "run.json").read_text())["launches"]
    assert launch["determinism"]["deterministic"] is wanted
    assert_same_run(tmp_path, reference)


def test_a_random_seed_is_recorded_and_reproduces(reference, tmp_path):
    [member] = jaxrl.run(TINY, tmp_path, overrides={"seed": "random"})["members"]
    assert f"seed = {member['seed']}\n" in (tmp_path / "config.toml").read_text()
    assert member["state_digest"] != members(reference)[0]["state_digest"]

    before = contents(tmp_path)
    ending = cli("reproduce", tmp_path)
    assert ending.status == 0
    assert "matched: all 4 rows of metrics and every final state" in ending.out
    assert "changed:" not in ending.out
    assert contents(tmp_path) == before


def test_an_unfinished_run_is_checked_as_far_as_it_got(interrupted):
    ending = cli("reproduce", interrupted)
    assert ending.status == 0
    assert "all 2 rows of metrics of this unfinished run" in ending.out


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("config.toml", "seed = 0", "seed = 1", "changed: config.toml was edited"),
        ("metrics.jsonl", '"step": 80,', '"step": 80, "bonus": 1,', "step 80, member 0: bonus was"),
        ("result.json", '"state_digest": "', '"state_digest": "0', "the end, member 0: state_dig"),
        ("metrics.jsonl", '"step": 80', "", "line 2 is not a row"),
    ],
)
def test_an_edit_is_a_mismatch(finished, file, old, new, message):
    edit(finished / file, old, new)
    ending = cli("reproduce", finished)
    assert ending.status == 1
    assert message in ending.out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log[2].update(loss=0.5), "step 120, member 0: loss was 0.5 and is now"),
        (lambda log: log.pop(), "step 160, member 0: the row is missing"),
        (lambda log: log.append(log[-1]), "step 160, member 0: the log has a row that"),
    ],
)
def test_a_mismatch_names_the_step_and_what_has_changed(finished, change, message):
    log = rows(finished)
    change(log)
    (finished / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in log))
    edit(finished / "run.json", f'"jax": "{jax.__version__}"', '"jax": "0.1"')
    ending = cli("reproduce", finished)
    assert ending.status == 1
    assert message in ending.out
    assert f"jax was '0.1' and is now '{jax.__version__}'" in ending.out


def test_the_digest_sees_names_shapes_dtypes_and_bits():
    zeros = np.zeros(4, np.float32)
    variants = [zeros, -zeros, zeros.reshape(2, 2), zeros.view(np.int32)]
    digests = {arrays.digest({"a": x}) for x in variants} | {arrays.digest({"b": zeros})}
    assert len(digests) == 5


def test_rows_fall_on_whole_iterations_and_the_last_ends_the_run():
    trainer = started({"total_steps": 158, "log_every": 70})
    assert [row["step"] for chunk in trainer.chunks() for row in chunk.rows] == [72, 140, 160]
