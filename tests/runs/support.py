"""One tiny config, and ways to run it and to look at what it leaves."""

import contextlib
import dataclasses
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import tomli_w

import jaxrl
from jaxrl.cli import main
from jaxrl.runs.config.plan import planned
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.trainers import Trainers

ROOT = Path(__file__).parents[2]

TINY = {
    "total_steps": 160,
    "log_every": 40,
    "eval_episodes": 8,
    "pictures": False,
    "env": {"name": "tests.toys:Corridor"},
    "agent": {"name": "dqn", "num_envs": 4, "capacity": 64, "batch_size": 4, "learning_starts": 16},
    "network": {"name": "mlp", "hidden": []},
}
STEPS = [40, 80, 120, 160]
SAVE_EVERY_ROW = {"chunk_steps": 40, "checkpoint_seconds": 0}


def write_config(path, overrides=None):
    path.write_text(tomli_w.dumps(apply_overrides(TINY, overrides or {})))
    return path


@dataclasses.dataclass(frozen=True)
class Exit:
    status: int
    out: str
    err: str

    def assert_error(self, status, *phrases):
        assert self.status == status, self
        [line] = self.err.splitlines()
        assert line.startswith("error: ")
        for phrase in phrases:
            assert phrase in line


def cli(*arguments):
    """Runs the command in this process."""
    out, err, path = io.StringIO(), io.StringIO(), list(sys.path)
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main([str(argument) for argument in arguments])
    sys.path[:] = path
    return Exit(stop.value.code, out.getvalue(), err.getvalue())


def spawn(*arguments, variables=None, **options):
    """Starts the command as a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-m", "jaxrl", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (variables or {}),
        **pipes | options,
    )


def wait(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return Exit(process.returncode, out, err)


def rows(folder):
    """The rows of metrics, without their timings."""
    parsed = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: x for key, x in row.items() if "second" not in key} for row in parsed]


def evaluations(folder):
    path = folder / "evaluations.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def policies(folder):
    """The bytes of the last and the best ones."""
    files = (path for name in ("policy", "best") for path in folder.glob(f"{name}/*"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def crash_at(step, member=0):
    """Unlike an error in a logger, it saves nothing."""
    return At(step, sys.exit, member)


def members(folder):
    return json.loads((folder / "result.json").read_text())["members"]


def checkpoints(folder):
    return {path.name for path in folder.glob("checkpoints/*")}


def saved_arrays(folder, step):
    """The state in the first group's checkpoint."""
    return RunFolder(folder).checkpoints_of(0).read(step, with_state=True).snapshot.arrays


def states_read(monkeypatch):
    """A list that grows by the name of each checkpoint whose whole state is read."""
    names, read = [], Checkpoints.read

    def spy(store, step, *, with_state=False):
        if with_state:
            names.append(store.path(step).name)
        return read(store, step, with_state=with_state)

    monkeypatch.setattr(Checkpoints, "read", spy)
    return names


def started(overrides):
    """The trainer of the tiny config, at step 0."""
    with planned(apply_overrides(TINY, overrides)) as plan:
        trainers = Trainers(plan)
        trainers.prepare(trainer := trainers.of(plan.groups[0]))
    return trainer


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def assert_same_run(folder, expected):
    assert rows(folder) == rows(expected)
    assert members(folder) == members(expected)
    assert evaluations(folder) == evaluations(expected)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@contextlib.contextmanager
def compilations():
    """Yields a list that grows with each program that is compiled or read from the cache."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


class At(jaxrl.Logger):
    """Calls `action` when a member's row for `step` is logged, before any checkpoint has it."""

    def __init__(self, step, action, member=0):
        self.place, self.action = (step, member), action

    def log(self, row):
        if (row["step"], row["member"]) == self.place:
            self.action()
