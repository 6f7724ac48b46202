"""The run's side of a tracker. Nothing that its client does can stop or stall training."""

import contextlib
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxrl._checks.names import match_name
from jaxrl.runs.errors import InputError, RunError, require_extra
from jaxrl.runs.reports.loggers import Logger
from jaxrl.runs.reports.settings import member_settings
from jaxrl.runs.store.files import (
    names_in,
    read_if_present,
    set_link_aside,
    write_atomically,
    write_json,
)
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.tracking.identity import Plan, destination, identify
from jaxrl.runs.tracking.sender import FAILED, FINISHED, STOPPED, TRACKERS

__all__ = ["TRACKERS", "Tracker", "catch_up"]

PATIENCE_SECONDS = 30.0
"""Once the run has ended, for any one call of a client."""

_HALT_SECONDS = 5.0  # a run that was stopped must end before its scheduler kills it

# With these, W&B would put every member into one run. The plan says which member gets that one.
_SWEEP = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH")
# The script's own W&B service ends with the script, and the sender may outlive it.
_NOT_INHERITED = (*_SWEEP, "WANDB_SERVICE")
_taken_runs: dict[str, str] = {}  # by the id that a sweep gave: the id of the plan that has it


class Tracker(Logger):
    """Starts a `sender`, and tells it when the run has ended.

    Attributes:
        has_failed: The run sets it if every member has diverged, which leaves no result.
    """

    def __init__(self, name: str, warn: Callable[[str], None]) -> None:
        require_extra(name, "loggers: ")
        self._name, self._warn, self.has_failed = name, warn, False
        self._sender: subprocess.Popen[bytes] | None = None

    def start(
        self, folder: Path, config: dict[str, Any], history: Sequence[dict[str, Any]]
    ) -> None:
        self._folder = RunFolder(folder)
        plan, turn = _file(self._folder, self._name, "json").absolute(), uuid.uuid4().hex
        try:
            set_link_aside(plan.parent)
            for name in names_in(plan.parent):
                if name.startswith(self._name) and ".link" not in name:
                    set_link_aside(plan.parent / name)
            content = _plan(self._folder, self._name)
            self._receipt = _receipt(self._folder, self._name, content)
            write_json(plan, content | {"turn": turn})
            inherited = {key: x for key, x in os.environ.items() if key not in _NOT_INHERITED}
            with plan.with_suffix(".log").open("wb") as output:
                self._sender = subprocess.Popen(
                    [sys.executable, "-P", "-m", "jaxrl.runs.tracking.sender", plan, turn],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=inherited | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    start_new_session=True,  # so that a Ctrl-C leaves it to send what is left
                )
        except (OSError, InputError, RunError) as error:
            self._warn(f"{self._name} gets nothing of this run: {error}")

    def log(self, row: dict[str, Any]) -> None:
        if self._sender is not None and self._sender.poll() is not None:
            self.close()

    def close(self) -> None:
        sender, self._sender = self._sender, None
        if sender is None:
            return
        has_finished = False
        with contextlib.suppress(InputError):
            has_finished = self._folder.final_result() is not None
        assert sender.stdin is not None
        with contextlib.suppress(BrokenPipeError), sender.stdin:
            sender.stdin.write(FINISHED if has_finished else FAILED if self.has_failed else STOPPED)
        if not (has_finished or self.has_failed):  # it may go on alone, and ends itself if it hangs
            with contextlib.suppress(subprocess.TimeoutExpired):
                sender.wait(_HALT_SECONDS)
        elif not self._ends_in_time(sender):
            sender.kill()
            sender.wait()
            self._warn(self._describe_failure(f"no answer in {PATIENCE_SECONDS:.0f} s"))
            return
        if sender.returncode:
            self._warn(self._describe_failure())
        elif has_finished:
            with contextlib.suppress(RunError):  # it would only be sent again
                write_atomically(_file(self._folder, self._name, "sent"), self._receipt)

    def _ends_in_time(self, sender: "subprocess.Popen[bytes]") -> bool:
        """It is waited for as long as it shows that it is getting on."""
        pulse, last, since = _file(self._folder, self._name, "pulse"), None, time.monotonic()
        while sender.poll() is None and time.monotonic() - since < PATIENCE_SECONDS:
            with contextlib.suppress(InputError):
                if (now := read_if_present(pulse)) != last:
                    last, since = now, time.monotonic()
            time.sleep(0.05)
        return sender.poll() is not None

    def _describe_failure(self, cause: str = "") -> str:
        output = _file(self._folder, self._name, "log")
        lines = (read_if_present(output) or b"").decode(errors="replace").strip().splitlines()
        cause = cause or "".join(lines[-1:])[:200]
        return (
            f"{self._name} failed ({cause}; see {output}). The run is unharmed, and jaxrl resume "
            "sends what is missing, also after its end"
        )


def catch_up(folder: RunFolder, loggers: Any, warn: Callable[[str], None]) -> None:
    """Sends a finished run to those trackers among its config's `loggers` that lack any of it."""
    names = loggers if isinstance(loggers, list | tuple) else [loggers]
    for name in filter(None, dict.fromkeys(match_name(str(x), TRACKERS) for x in names)):
        receipt = _receipt(folder, name, identify(_file(folder, name, "json").absolute()))
        if read_if_present(_file(folder, name, "sent")) != receipt:
            try:
                tracker = Tracker(name, warn)
            except InputError as error:
                warn(str(error))
                continue
            tracker.start(folder.path, {}, ())
            tracker.close()


def _file(folder: RunFolder, name: str, suffix: str) -> Path:
    return folder.path / "trackers" / f"{name}.{suffix}"


def _receipt(folder: RunFolder, name: str, plan: Plan) -> bytes:
    """It holds for one length of the run, one set of tracker runs, and one server and project."""
    return f"{folder.totals()[-1]} steps as {plan['id']} to {destination(name)}\n".encode()


def _plan(folder: RunFolder, name: str) -> Plan:
    plan = identify(_file(folder, name, "json").absolute())
    if name == "wandb" and (given := _run_of_a_sweep(plan["id"])):
        plan["given"] = given
    return plan | {
        "name": folder.path.resolve().name,
        "patience": 2 * PATIENCE_SECONDS,
        "members": member_settings(folder),
    }


def _run_of_a_sweep(plan_id: str) -> dict[str, str | None] | None:
    """The run that a W&B sweep or launch has made for this process, if nothing else here has it."""
    run_id, sweep, parameters, launch = map(os.environ.get, _SWEEP)
    if not run_id or not (sweep or launch):
        return None
    scripts_run = getattr(sys.modules.get("wandb"), "run", None)
    if scripts_run is not None or _taken_runs.setdefault(run_id, plan_id) != plan_id:
        return None
    return {"id": run_id, "sweep": sweep, "parameters": parameters}
