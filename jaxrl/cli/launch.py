"""Runs training under a display, alone or as one of several processes."""

import os
import shlex
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from jaxrl.cli.progress import Display
from jaxrl.cli.reports import print_result
from jaxrl.cli.streams import outlive_the_terminal
from jaxrl.cli.text import print_table, say, tell
from jaxrl.runs import cluster
from jaxrl.runs.errors import InputError, Interrupted, RunError
from jaxrl.runs.listeners import Watcher
from jaxrl.runs.store.results import Result


class _Quiet(Watcher):
    """For processes other than the leader, which shows the same warnings."""

    owns_process = True

    def warn(self, message: str) -> None:
        pass


def follow(
    train: Callable[[Watcher], Result],
    peers: tuple[str | None, int | None, int | None],
    *,
    render: bool,
) -> int:
    """Calls `train`, prints its summary and returns the exit status. `peers` are `join`'s."""
    if render and peers[0] is not None:
        raise InputError("--render cannot be used with --coordinator")
    outlive_the_terminal()
    cluster.join(*peers)
    try:
        if not cluster.is_leader():
            return int(any("error" in member for member in train(_Quiet())["members"]))
        with Display(render=render) as display:
            result = train(display)
    except BaseException as error:
        agreed = isinstance(error, Interrupted) and error.__cause__ is None
        if peers[0] is None or agreed:
            raise
        _leave_at_once(error)
    return print_result(result, display.folder)


def follow_study(
    raw: dict[str, Any],
    out: Path | None,
    trials: int,
    batch_size: int,
    name: str,
    *,
    allow_edits: bool,
) -> int:
    """As `follow`, for a study."""
    from jaxrl.runs.tuning.study import Study

    outlive_the_terminal()
    with Display() as display:
        study = Study(raw, out, display, allow_edits=allow_edits)
        try:
            finding = study.tune(trials, batch_size, name)
        except (KeyboardInterrupt, Interrupted) as stop:
            again = f"the same command and --out {shlex.quote(str(study.path))}"
            tell(f"stopped; the study goes on from its last whole batch with {again}", "yellow")
            return 128 + getattr(stop, "signal_number", signal.SIGINT)
    status = print_result(finding.result, finding.run_folder)
    if finding.config_file is None:
        raise RunError(
            "no trial is best, because each had episodes that were cut; raise eval_max_steps, or "
            "give the task an end with the time-limit wrapper"
        )
    print_table(["best setting", "value"], finding.settings.items())
    say(f"wrote {finding.config_file}", "bold")
    return status


def _leave_at_once(error: BaseException) -> NoReturn:
    """An ordinary exit would wait for the other processes, while they wait for this one."""
    if isinstance(error, Interrupted):
        tell(error, "yellow")
    elif isinstance(error, InputError | RunError | OSError):
        tell(f"error: {error}", "red")
    else:
        traceback.print_exception(error)
        tell("error: this process failed, or lost another; resume them all", "red")
    sys.stdout.flush()
    is_signal = isinstance(error, Interrupted | KeyboardInterrupt)
    os._exit(128 + signal.SIGINT if is_signal else 2 if isinstance(error, InputError) else 1)
