"""Several seeds, sweeps, and members that diverge."""

import json
import signal

import numpy as np
import pytest

import jaxrl
from jaxrl.runs import memory
from jaxrl.runs.config.plan import planned
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.errors import Interrupted
from tests.runs.support import (
    SAVE_EVERY_ROW,
    STEPS,
    TINY,
    At,
    checkpoints,
    cli,
    compilations,
    members,
    rows,
    saved_arrays,
    started,
    write_config,
)

# The first update, at step 84, has a finite loss and ruins the weights, so the loss at 88 is NaN.
RUINOUS, LATE_START = 1e39, {"agent.learning_starts": 80}
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")


def first_state(overrides):
    arrays = started(overrides).snapshot().arrays
    return {name: x for name, x in arrays.items() if name.startswith("state.")}


def part(state, name):
    leaves = [x.tolist() for key, x in state.items() if key.startswith(f"state.{name}")]
    assert leaves
    return leaves


def test_eight_seeds_give_eight_agents_and_eight_series(eight_seeds):
    assert [member["seed"] for member in members(eight_seeds)] == list(range(8))
    assert len({member["state_digest"] for member in members(eight_seeds)}) == 8
    log = rows(eight_seeds)
    assert [(row["step"], row["member"], row["seed"]) for row in log] == [
        (step, seed, seed) for step in STEPS for seed in range(8)
    ]
    assert len({row["loss"] for row in log[-8:]}) == 8
    assert len({path.read_bytes() for path in eight_seeds.glob("policy/*.npz")}) == 8
    [point] = json.loads((eight_seeds / "result.json").read_text())["summary"]
    returns = [member["eval_return_mean"] for member in members(eight_seeds)]
    assert (point["seeds"], point["mean"]) == (8, pytest.approx(np.mean(returns)))


@pytest.mark.slow
def test_a_member_starts_as_a_lone_run_with_its_seed():
    together, lone = first_state({"seeds": 8}), first_state({"seed": 5})
    np.testing.assert_equal({name: x[5] for name, x in together.items()}, lone)

    mixed = first_state({"env_seed": 5, "agent_seed": 2})
    second = {name: x[2] for name, x in together.items()}
    assert part(mixed, "envs") == part(lone, "envs") != part(second, "envs")
    assert part(mixed, "params") == part(second, "params") != part(lone, "params")


def test_only_a_change_of_shape_makes_another_group():
    sweep = {"sweep.agent.gamma": [0.5, 0.9], "sweep.env.length": [4, 5], "seeds": 2}
    with planned(apply_overrides(TINY, sweep)) as plan:
        indices = [[member.index for member in group.members] for group in plan.groups]
    assert indices == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_a_sweep_resumes_in_a_later_group(reference, tmp_path):
    ctrl_c = At(80, lambda: signal.raise_signal(signal.SIGINT), member=1)
    with pytest.raises(Interrupted, match="at step 80"):
        jaxrl.run(TINY, tmp_path, overrides={"sweep.agent.num_envs": [8, 4]}, loggers=[ctrl_c])
    assert checkpoints(tmp_path) == {"160", "80-group1"}
    before = rows(tmp_path)

    first, second = jaxrl.resume(tmp_path)["members"]
    assert rows(tmp_path) == before[:4] + [row | {"member": 1} for row in rows(reference)]
    assert second == members(reference)[0] | {"member": 1, "overrides": {"agent.num_envs": 4}}
    assert first["state_digest"] not in (None, second["state_digest"])
    assert jaxrl.load_policy(tmp_path, 0).agent.num_envs == 8


@pytest.mark.parametrize(("chunk_steps", "kept"), [(40, {"40", "80"}), (4, set())])
def test_a_nan_stops_a_run_at_a_step_that_no_chunk_moves(tmp_path, chunk_steps, kept):
    overrides = {"chunk_steps": chunk_steps, "checkpoint_seconds": 0 if kept else 1e6}
    config = write_config(tmp_path / "c.toml", overrides | LATE_START)
    folder = tmp_path / "run"
    ending = cli("train", config, "--set", f"agent.learning_rate={RUINOUS}", "--out", folder)
    ending.assert_error(1, "member 0 (seed 0) diverged", "at step 88;")
    assert (f"{folder}/checkpoints/80" in ending.err) == bool(kept)
    assert checkpoints(folder) == kept
    assert [row["step"] for row in rows(folder)] == [40, 80]
    assert not (folder / "result.json").exists()


@pytest.mark.slow
def test_the_others_finish_when_a_member_diverges(tmp_path):
    sweep = {"sweep.agent.learning_rate": [RUINOUS, 0.0, 0.01], "keep_checkpoints": 1}
    ctrl_c = At(120, lambda: signal.raise_signal(signal.SIGINT), member=1)
    with pytest.raises(Interrupted), pytest.warns(UserWarning, match=r"member 0 .* at step 88"):
        jaxrl.run(TINY, tmp_path, overrides=sweep | SAVE_EVERY_ROW | LATE_START, loggers=[ctrl_c])

    ending = cli("resume", tmp_path)
    ending.assert_error(1, "member 0 (seed 0) diverged", "at step 88")
    failed, frozen, learning = members(tmp_path)
    assert (failed["eval_return_mean"], failed["state_digest"]) == (None, None)
    assert (frozen["eval_episodes"], learning["eval_episodes"]) == (8, 8)
    assert [row["member"] for row in rows(tmp_path)] == [0, 1, 2, 0, 1, 2, 1, 2, 1, 2]

    assert checkpoints(tmp_path) == {"80", "160"}
    finite, last = (saved_arrays(tmp_path, x) for x in (80, 160))
    name = next(name for name in finite if name.startswith("state.params"))
    assert np.isfinite(finite[name]).all()
    assert np.array_equal(last[name][1], finite[name][1])
    assert not np.array_equal(last[name][2], finite[name][2])
    assert cli("reproduce", tmp_path).status == 0


def test_a_run_that_cannot_fit_is_refused_before_it_compiles(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_free_bytes", lambda: 10**9)
    config = write_config(tmp_path / "c.toml", {"agent.capacity": 10**8, "seeds": 3})
    with compilations() as events:
        ending = cli("train", config, "--out", tmp_path / "run")
    ending.assert_error(2, "GB of memory (replay ", "has 1 GB", "lower agent.capacity", "3 members")
    assert events == []
    assert not (tmp_path / "run").exists()
