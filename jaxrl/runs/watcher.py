"""How a run tells a display what it is doing."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from jaxrl.runs.groups import Group
from jaxrl.runs.store.log import Row


class Watcher:
    """Shows nothing but warnings. The command line's subclass draws progress."""

    owns_process = False
    """Whether the process exists for this run, so that a Ctrl-C which goes unheard may end it."""

    def began(self, folder: Path, groups: Sequence[Group], device: str) -> None:
        """The config is accepted, and checkpoints are about to be read."""

    def working(self, activity: str) -> None:
        """Something other than training has begun, such as compiling."""

    def advanced(self, group: Group, rows: Sequence[Row]) -> None:
        """A chunk has ended."""

    def stopping(self) -> None:
        """A signal has asked the run to stop. This runs in its handler, so it must not print."""

    def note(self, message: str) -> None:
        """Something worth knowing."""

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)
