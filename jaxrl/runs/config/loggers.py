"""The loggers that a config's `loggers` names."""

import inspect
from collections.abc import Callable, Sequence

from jaxrl._checks.names import import_subclass, match_name, suggest
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.reports.loggers import Logger, TensorBoard
from jaxrl.runs.tracking.tracker import TRACKERS, Tracker

_BUILT_IN = ("tensorboard", *TRACKERS)


def make_loggers(names: Sequence[str], warn: Callable[[str], None]) -> list[Logger]:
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
