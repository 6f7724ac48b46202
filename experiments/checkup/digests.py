"""The job that trains by the command line, and records a digest."""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxrl
from experiments.checkup.job import Context


class StopHalfway(jaxrl.Logger):
    """Sends SIGTERM halfway through any run that has not been loaded from a checkpoint."""

    def start(self, folder: Path, config: dict[str, Any], history: Sequence[Any]) -> None:
        self._step = None if history else config["total_steps"] // 2

    def log(self, row: dict[str, Any]) -> None:
        if self._step is not None and row["step"] >= self._step:
            self._step = None
            signal.raise_signal(signal.SIGTERM)


def train(job: Context, preset: str, overrides: dict[str, Any], stops: bool) -> None:
    """If the run `stops`, another process resumes it."""
    loggers = [f"{__name__}:{StopHalfway.__name__}"] if stops else []
    settings = overrides | {"loggers": loggers}
    flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        _jaxrl(128 + signal.SIGTERM if stops else 0, "train", preset, "--out", folder, *flags)
        if stops:
            _jaxrl(0, "resume", folder)
        result = json.loads(Path(folder, "result.json").read_text(encoding="utf-8"))
    job.record("digest", digest=result["members"][0]["state_digest"], steps=result["env_steps"])


def _jaxrl(expected: int, *arguments: str) -> None:
    status = subprocess.run([sys.executable, "-m", "jaxrl", *arguments]).returncode
    if status != expected:
        raise SystemExit(f"jaxrl {arguments[0]} ended with status {status}, not {expected}")
