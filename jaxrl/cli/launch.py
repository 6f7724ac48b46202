"""Runs training under a display, alone or as one of several processes."""

import os
import sys
from collections.abc import Callable

from jaxrl.cli.progress import Display
from jaxrl.cli.reports import print_result
from jaxrl.cli.text import tell
from jaxrl.runs import cluster
from jaxrl.runs.errors import InputError, RunError
from jaxrl.runs.execution import Result
from jaxrl.runs.watcher import Watcher


class _Quiet(Watcher):
    """For processes other than the leader, which shows the same warnings."""

    def warn(self, message: str) -> None:
        pass


def follow(
    train: Callable[[Watcher], Result],
    render: bool,
    peers: tuple[str | None, int | None, int | None],
) -> int:
    """Calls `train`, prints its summary and returns the exit status. `peers` are `join`'s."""
    if render and peers[0] is not None:
        raise InputError("--render cannot be used with --coordinator")
    cluster.join(*peers)
    try:
        if not cluster.is_leader():
            return int(any("error" in member for member in train(_Quiet())["members"]))
        with Display(render) as display:
            result = train(display)
    except (InputError, RunError, OSError) as error:
        if peers[0] is None:
            raise
        tell(f"error: {error}", "red")
        sys.stdout.flush()
        # An ordinary exit would wait for the others, while they wait for this process.
        os._exit(2 if isinstance(error, InputError) else 1)
    # The display has no folder if the run had finished before.
    return 0 if display.folder is None else print_result(result, display.folder)
