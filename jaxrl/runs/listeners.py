"""Those whom a run tells what it is doing: a watcher, and the loggers."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from jaxrl._checks.names import import_subclass, match_name, suggest
from jaxrl.runs.config.plan import Plan
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.reports.loggers import Logger, TensorBoard
from jaxrl.runs.tracking.tracker import TRACKERS, Tracker
from jaxrl.training.trainer import Row, Trainer

_BUILT_IN = ("tensorboard", *TRACKERS)


class Watcher:
    """Shows nothing but warnings. The command line's subclass draws progress."""

    owns_process = False
    """Whether the process exists for this run, so that a Ctrl-C which goes unheard may end it."""

    def began(self, folder: Path, plan: Plan) -> None:
        """The config is accepted, and checkpoints are about to be read."""

    def working(self, activity: str) -> None:
        """Something other than training has begun, such as compiling."""

    def advanced(self, trainer: Trainer, rows: Sequence[Row]) -> None:
        """A chunk has ended."""

    def stopping(self) -> None:
        """A signal has asked the run to stop. This runs in its handler, so it must not print."""

    def note(self, message: str) -> None:
        """Something worth knowing."""

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


def checked_loggers(loggers: object) -> list[Logger]:
    """Those that a caller passed in."""
    if isinstance(loggers, str) or not isinstance(loggers, Iterable):
        raise InputError(f"loggers must be a list of jaxrl.Logger, got {loggers!r}")
    listed = list(loggers)
    for logger in listed:
        if not isinstance(logger, Logger):
            raise InputError(
                f"loggers must hold instances of jaxrl.Logger, got {logger!r}; subclass it, and "
                "take each row in log(self, row)"
            )
    return listed


def make_loggers(names: Sequence[str], warn: Callable[[str], None]) -> list[Logger]:
    """Those that a config names."""
    full_names = (name if ":" in name else _built_in(name) for name in names)
    return [_make(name, warn) for name in dict.fromkeys(full_names)]


def _built_in(name: str) -> str:
    if (found := match_name(name, _BUILT_IN)) is None:
        hint = suggest(name, [*_BUILT_IN, "package.module:Class"])
        raise InputError(f"loggers: {name!r} is unknown; {hint}")
    return found


def _make(name: str, warn: Callable[[str], None]) -> Logger:
    if name in _BUILT_IN:
        return Tracker(name, warn) if name in TRACKERS else TensorBoard()
    with as_input_error("loggers: "):
        logger_class = import_subclass(name, Logger)
    try:
        inspect.signature(logger_class).bind()
    except TypeError as error:
        raise InputError(f"loggers: {name!r} must need no arguments ({error})") from error
    return logger_class()
