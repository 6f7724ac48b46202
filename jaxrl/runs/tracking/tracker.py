"""A logger that feeds a tracker's client from a thread, so that no client can stall training."""

import collections
import contextlib
import importlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from jaxrl._checks.names import match_name
from jaxrl.runs.errors import InputError, require_extra
from jaxrl.runs.reports.loggers import Logger
from jaxrl.runs.reports.marks import marked_figures
from jaxrl.runs.reports.settings import member_settings
from jaxrl.runs.store.files import read_if_present, set_link_aside, write_atomically, write_json
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.tracking.clients import MLflowRun, Status, WandbRun
from jaxrl.runs.tracking.identity import Identity, destination, identify

TRACKERS: dict[str, type[MLflowRun | WandbRun]] = {"mlflow": MLflowRun, "wandb": WandbRun}

PATIENCE_SECONDS = 30.0
"""Once the run has ended, for any one call of a client."""

_HALT_SECONDS = 5.0  # a run that was stopped must end before its scheduler kills it
_STEPS_IN_A_CALL = 20

_sweep_runs: dict[str, str] = {}  # each run that a W&B sweep has made, and the identity that has it


class Tracker(Logger):
    """Gives each member a run in the tracker `name`. A failure is passed to `warn`, never raised.

    Attributes:
        has_failed: The run sets it if every member has diverged, which leaves no result.
    """

    def __init__(self, name: str, warn: Callable[[str], None]) -> None:
        require_extra(name, "loggers: ")
        self._name, self._warn, self.has_failed = name, warn, False
        self._sender: _Sender | None = None

    def start(
        self, folder: Path, config: dict[str, Any], history: Sequence[dict[str, Any]]
    ) -> None:
        self._folder = RunFolder(folder.absolute())
        try:
            # Not in the thread, where it could meet a module that the run is importing too.
            importlib.import_module(self._name)
            self._sender = _Sender(self._folder, self._name)
        except Exception as error:
            self._warn_of(error)
        else:
            self._sender.start()

    def log(self, row: dict[str, Any]) -> None:
        if self._sender is None:
            return
        if self._sender.is_alive():
            self._sender.rows.put(row)
        else:
            self.close()

    def log_evaluation(self, row: dict[str, Any]) -> None:
        self.log(row)

    def close(self) -> None:
        sender, self._sender = self._sender, None
        if sender is None:
            return
        with contextlib.suppress(InputError):
            sender.result = self._folder.final_result()
        sender.status = "FINISHED" if sender.result else "FAILED" if self.has_failed else "KILLED"
        sender.rows.put(None)
        if sender.status == "KILLED":  # what is left over is sent by the resume
            sender.join(_HALT_SECONDS)
        elif not sender.ends_in_time():
            self._warn_of(TimeoutError(f"no answer in {PATIENCE_SECONDS:.0f} s"))
        if sender.error is not None:
            self._warn_of(sender.error)

    def _warn_of(self, error: Exception) -> None:
        cause = str(error).strip().partition("\n")[0][:200]
        self._warn(
            f"{self._name} failed ({type(error).__name__}: {cause}). The run is unharmed, and "
            "jaxrl resume sends what is missing, also after its end"
        )


class _Sender(threading.Thread):
    """Sends the folder's logs and then `rows`, up to a `None`. Set `status` and `result` first."""

    def __init__(self, folder: RunFolder, tracker: str) -> None:
        super().__init__(name=f"jaxrl-{tracker}", daemon=True)
        self.rows = queue.SimpleQueue[dict[str, Any] | None]()
        self.status: Status = "KILLED"
        self.result: dict[str, Any] | None = None
        self.error: Exception | None = None
        self._path, self._file = folder.path, _file(folder, tracker)
        set_link_aside(self._file.parent)
        set_link_aside(self._file.with_suffix(".lock"))
        self._identity = identify(self._file)
        if tracker == "wandb":
            _take_the_run_of_a_sweep(self._identity)
        write_json(self._file, self._identity.model_dump())
        self._receipt = _receipt(folder, tracker, self._identity)
        self._client, self._settings = TRACKERS[tracker], member_settings(folder)
        self._runs: dict[int, MLflowRun | WandbRun] = {}
        self._waiting: dict[int, dict[int, dict[str, float]]] = collections.defaultdict(dict)
        self._newest_steps: dict[int, int] = {}
        for row in [*folder.read_rows(), *folder.read_evaluations()]:
            self._take(row)
        self._saved_steps, self._answered_at = dict(self._newest_steps), time.monotonic()

    def ends_in_time(self) -> bool:
        """Waits for as long as the client keeps answering."""
        self._answered_at = time.monotonic()
        while self.is_alive() and time.monotonic() - self._answered_at < PATIENCE_SECONDS:
            self.join(0.1)
        return not self.is_alive()

    def run(self) -> None:
        try:
            # The thread of an earlier launch in this process may still be at work.
            with (
                filelock.FileLock(self._file.with_suffix(".lock")),
                contextlib.ExitStack() as stack,
            ):
                self._closing = stack
                for row in iter(self.rows.get, None):
                    self._take(row)
                    if self.rows.empty():
                        self._send(with_newest=False)
                self._send(with_newest=self.status != "KILLED")
                if self.result:
                    self._conclude(self.result["members"])
            if self.result:
                write_atomically(self._file.with_suffix(".sent"), self._receipt)
        except Exception as error:
            self.error = error

    def _take(self, row: dict[str, Any]) -> None:
        member, step = row["member"], row["step"]
        self._waiting[member].setdefault(step, {}).update(marked_figures(row))
        self._newest_steps[member] = max(step, self._newest_steps.get(member, 0))

    def _send(self, with_newest: bool) -> None:
        """W&B takes each step once, and a member's newest may still lack its evaluation."""
        for member, waiting in self._waiting.items():
            ready = [x for x in sorted(waiting) if with_newest or x < self._newest_steps[member]]
            for first in range(0, len(ready), _STEPS_IN_A_CALL):
                steps = ready[first : first + _STEPS_IN_A_CALL]
                self._run_of(member).log({step: waiting.pop(step) for step in steps})

    def _conclude(self, entries: Sequence[dict[str, Any]]) -> None:
        shown = next((entry for entry in entries if entry["state_digest"]), None)
        game = self._path / "game.gif"
        # A link could point at any file of the user's, which would then be uploaded.
        has_game = game.exists() and not game.is_symlink()
        for entry in entries:
            scores = {f"final/{name}": x for name, x in marked_figures(entry).items()}
            if best := entry.get("best"):
                scores |= {f"best/{name}": x for name, x in marked_figures(best).items()}
                scores["best/step"] = best["step"]
            step = self._newest_steps.get(entry["member"], 0)
            picture = game if has_game and entry is shown else None
            self._run_of(entry["member"]).conclude(step, scores, picture)

    def _run_of(self, member: int) -> MLflowRun | WandbRun:
        if member not in self._runs:
            name, settings = self._identity.name, self._settings[member] | {"member": member}
            if len(self._settings) > 1:
                name += f"/member-{member}"
            saved_step = self._saved_steps.get(member, 0)
            self._runs[member] = self._client(
                self._path, self._identity, name, settings, saved_step
            )
            self._closing.callback(self._close, member)
        self._answered_at = time.monotonic()
        return self._runs[member]

    def _close(self, member: int) -> None:
        has_diverged = self.result and "error" in self.result["members"][member]
        self._run_of(member).close("FAILED" if has_diverged else self.status)


def catch_up(folder: RunFolder, loggers: Any, warn: Callable[[str], None]) -> None:
    """Sends a finished run to those trackers among its config's `loggers` that lack any of it."""
    names = loggers if isinstance(loggers, list | tuple) else [loggers]
    for name in filter(None, dict.fromkeys(match_name(str(x), TRACKERS) for x in names)):
        file = _file(folder, name)
        if read_if_present(file.with_suffix(".sent")) != _receipt(folder, name, identify(file)):
            try:
                tracker = Tracker(name, warn)
            except InputError as error:
                warn(str(error))
                continue
            tracker.start(folder.path, {}, ())
            tracker.close()


def _file(folder: RunFolder, tracker: str) -> Path:
    return folder.path / "trackers" / f"{tracker}.json"


def _receipt(folder: RunFolder, tracker: str, identity: Identity) -> bytes:
    """It holds for one length of the run, one set of tracker runs, and one server and project."""
    return f"{folder.totals()[-1]} steps as {identity.id} to {destination(tracker)}\n".encode()


def _take_the_run_of_a_sweep(identity: Identity) -> None:
    """A W&B sweep or launch makes one run for a process, and reads its scores there."""
    run_id = os.environ.get("WANDB_RUN_ID")
    is_given = os.environ.get("WANDB_SWEEP_ID") or os.environ.get("WANDB_LAUNCH")
    is_free = sys.modules["wandb"].run is None  # or the user's script has opened it
    if (
        run_id
        and is_given
        and is_free
        and _sweep_runs.setdefault(run_id, identity.id) == identity.id
    ):
        identity.sweep_run = run_id
