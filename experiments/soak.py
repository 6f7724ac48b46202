"""Repeats `jaxrl train CONFIG --out DIR --resume` under random mishaps, as a scheduler would.

    python -m experiments.soak --events 100  # Linux only

Every run must end on the digests, the logs, the policies and the trackers' series of an unbroken
one. The seed fixes the mishaps and their delays; where each lands also depends on the machine.
"""

import argparse
import collections
import contextlib
import itertools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tomli_w

from experiments.tracked import from_mlflow, from_wandb

_SHARED = {"checkpoint_seconds": 0.3, "eval_episodes": 16, "pictures": False, "log_every": 4096}
_SHARED["eval_every"] = 20_000
_SMALL = {"network": {"name": "mlp", "hidden": [16]}, "env": {"name": "cartpole"}}
CONFIGS: dict[str, dict[str, Any]] = {
    "dqn": {
        "total_steps": 1_000_000,
        "agent": {"name": "dqn", "capacity": 8192, "prioritized": True},
    },
    "ppo": {
        "total_steps": 1_500_000,
        "env": {"name": "pendulum", "wrappers": ["clip-reward"]},
        "agent": {"name": "ppo", "normalize_observations": True},
    },
    "unreal": {
        "total_steps": 400_000,
        "env": {"name": "catch"},
        "agent": {"name": "unreal", "memory_size": 8, "capacity": 4096, "batch_size": 8},
    },
    "sweep": {
        "total_steps": 600_000,
        "seeds": 2,
        "agent": {"name": "pqn"},
        "sweep": {"network.hidden": [[8], [16]], "agent.gamma": [0.9, 0.99]},
    },
    "tracked": {
        "total_steps": 1_500_000,
        "seeds": 3,
        "stop_at_return": 450,
        "loggers": ["wandb", "mlflow"],
        "agent": {"name": "ppo", "learning_rate": 1e-4},
    },
}
EVENTS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGUSR1", "read error", "full disk", "truncated file")
_EVENTS_TO_A_RUN = 12
_TIMEOUT_SECONDS = 300


def _kill_all(pid: int, number: int) -> None:
    """As a scheduler does: the trackers' processes too."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            process.send_signal(number)


class Job:
    """One run folder, and the one command that works on it."""

    def __init__(self, config: Path, folder: Path, random: random.Random) -> None:
        self.folder, self._random = folder, random
        self._command = [
            sys.executable,
            "-m",
            "jaxrl",
            "train",
            config,
            "--out",
            folder,
            "--resume",
        ]

    def launch(self, strike: Callable[[int], None] | None = None) -> tuple[int, str, bool]:
        """The status, what it printed as errors, and whether `strike` met the running process."""
        printed = self.folder.with_suffix(".errors")  # a pipe that nobody reads would fill up
        with printed.open("w") as file:
            process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=file)
        try:
            if struck := strike is not None and self._await_a_moment(process):
                strike(process.pid)
            process.wait(_TIMEOUT_SECONDS)
        finally:
            process.kill()
        errors = printed.read_text()
        assert "Traceback" not in errors, errors[:2000]
        return process.returncode, errors, struck

    def _await_a_moment(self, process: "subprocess.Popen[bytes]") -> bool:
        """Mostly one soon after training has begun, and sometimes one of the start."""
        is_early, delay = self._random.random() < 0.2, self._random.random()
        log, sizes = self.folder / "metrics.jsonl", [0]
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not is_early and process.poll() is None and (len(sizes) < 4 or sizes[-1] < sizes[-2]):
            assert time.monotonic() < deadline, f"{self.folder} hangs"
            if (size := log.stat().st_size if log.exists() else 0) != sizes[-1]:
                sizes.append(size)
            time.sleep(0.01)
        time.sleep(delay * (6 if is_early else 0.4))
        return process.poll() is None

    def suffer(self, event: str) -> bool:
        """Whether `event` could happen."""
        if event == "truncated file":
            return self._truncate()
        if event == "read error":
            return self._fail_to_read()
        if event == "full disk":  # as a limit on the size of files, which needs no privilege
            limit = (self._random.randrange(4096),) * 2
            status, errors, struck = self.launch(
                lambda pid: resource.prlimit(pid, resource.RLIMIT_FSIZE, limit)
            )
            assert status == 0 or (status == 1 and "cannot write" in errors), errors
            return struck and status == 1
        number = getattr(signal, event)
        strike = _kill_all if event == "SIGKILL" and self._random.random() < 0.5 else os.kill
        status, errors, struck = self.launch(lambda pid: strike(pid, number))
        assert status in (0, -number, 128 + number), errors
        return struck and status != 0

    def _checkpoints(self) -> list[Path]:
        """Those of the latest group, oldest first."""
        found = collections.defaultdict(list)
        for path in self.folder.glob("checkpoints/[0-9]*"):
            step, _, group = path.name.partition("-group")
            if not path.suffix:
                found[int(group or 0)].append((int(step), path))
        return [path for _, path in sorted(found[max(found)])] if found else []

    def _truncate(self) -> bool:
        """A group's only checkpoint is spared: losing it rightly needs the user's word."""
        kinds = [
            [*self.folder.glob(x)] for x in ("*.jsonl", "[pb]*/member*", "checkpoints/*/*.json")
        ]
        kinds += [[*self.folder.glob("result.json")]]
        if len(checkpoints := self._checkpoints()) > 1 and not self.has_finished():
            kinds += [[checkpoints[-1] / "state.npz"]] * 2
        if not (kinds := [sorted(files) for files in kinds if files]):
            return False
        path = self._random.choice(self._random.choice(kinds))
        os.truncate(path, int(path.stat().st_size * self._random.random()))
        return True

    def _fail_to_read(self) -> bool:
        """A link to itself cannot be opened, even by root."""
        if self.has_finished() or not (checkpoints := self._checkpoints()):
            return False
        path = checkpoints[-1] / "state.npz"
        hidden, before = self.folder.with_suffix(".hidden"), self._contents()
        path.rename(hidden)
        path.symlink_to(path.name)
        status, errors, _ = self.launch()
        path.unlink()
        hidden.rename(path)
        assert "cannot read" in errors, errors
        assert (status, self._contents()) == (1, before), errors
        return True

    def _contents(self) -> dict[Path, bytes]:
        """Without the trackers' own files, which a killed launch's client may still write."""
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {x: x.read_bytes() for x in files if not {"trackers", "wandb"} & {*x.parts}}

    def has_finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def outcome(self) -> tuple[Any, ...]:
        """Runs to the end. Returns the members' results, the logs, the policies and any series."""
        status, errors, _ = self.launch()
        assert status == 0, errors
        rows = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        policies = {}
        for path in self.folder.glob("*/member*.npz"):
            with np.load(path) as arrays:
                policies[path.relative_to(self.folder)] = {
                    name: x.tobytes() for name, x in arrays.items()
                }
        return (
            json.loads((self.folder / "result.json").read_text())["members"],
            [{key: x for key, x in row.items() if "second" not in key} for row in rows],
            (self.folder / "evaluations.jsonl").read_text(),
            policies,
            [
                {member: run.untimed() for member, run in read(self.folder).items()}
                for read in (from_wandb, from_mlflow)
                if (self.folder / "trackers").exists()
            ],
        )


def soak(
    scratch: Path, configs: dict[str, dict[str, Any]], events: Sequence[str], seed: int
) -> collections.Counter[str]:
    """Makes each of `events` happen, over runs of `configs` in turn. Returns the runs of each."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, every run would ignore it too
    draw, waiting = random.Random(seed), collections.deque(events)
    wanted, runs = {}, collections.Counter[str]()
    for number, name in enumerate(itertools.cycle(configs)):
        if not waiting:
            break
        config = scratch / f"{name}.toml"
        if name not in wanted:
            config.write_text(tomli_w.dumps(_SHARED | _SMALL | configs[name]))
            wanted[name] = Job(config, scratch / name, draw).outcome()
        job, happened = Job(config, scratch / f"{name}-{number}", draw), []
        while waiting and len(happened) < _EVENTS_TO_A_RUN and not job.has_finished():
            if job.suffer(waiting[0]):
                happened.append(waiting.popleft())
            elif not job.has_finished():  # there is no file to spoil yet
                job.suffer("SIGTERM")
        if waiting and waiting[0] == "truncated file" and job.suffer(waiting[0]):
            happened.append(waiting.popleft())
        assert job.outcome() == wanted[name], f"{job.folder} differs, after {happened}"
        runs[name] += 1
        print(f"{name}: the same after {', '.join(happened)}", flush=True)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=CONFIGS, nargs="+", default=CONFIGS)
    arguments = parser.parse_args()
    events = random.Random(arguments.seed).choices(EVENTS, k=arguments.events)
    scratch = Path(tempfile.mkdtemp(prefix="jaxrl-soak-"))  # kept after a failure, to look at
    os.chdir(scratch)  # MLflow's local store is in the current folder
    os.environ |= {"WANDB_MODE": "offline", "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
    os.environ |= {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    runs = soak(scratch, {x: CONFIGS[x] for x in arguments.only}, events, arguments.seed)
    shutil.rmtree(scratch)
    print(f"{dict(runs)} ended as unbroken runs do, after {dict(collections.Counter(events))}")


if __name__ == "__main__":
    main()
