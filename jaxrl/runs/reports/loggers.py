"""Where rows of metrics go, besides metrics.jsonl."""

import importlib.util
import inspect
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxrl.core.names import import_subclass, match_name, suggest
from jaxrl.runs.errors import InputError, as_input_error, writing


class Logger:
    """Subclass it to feed your own tracker. Every method is optional."""

    def start(
        self, folder: Path, config: dict[str, Any], history: Sequence[dict[str, Any]]
    ) -> None:
        """Called once, before any row.

        On a resume, `history` holds the rows up to the checkpoint. Later rows that were logged
        before the stop will come again, with the same values.
        """

    def log(self, row: dict[str, Any]) -> None:
        """Takes one row of metrics.jsonl. `member` says which series it belongs to."""

    def close(self) -> None:
        """Called once, however the run ends."""


class TensorBoard(Logger):
    """Writes `tensorboard/member-K-seed-S/` in the run folder, so each member is its own series."""

    def __init__(self) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise InputError('loggers: tensorboard is not installed; pip install ".[tensorboard]"')

    def start(
        self, folder: Path, config: dict[str, Any], history: Sequence[dict[str, Any]]
    ) -> None:
        self._directory = folder / "tensorboard"
        # Written anew, so that rows which a resume repeats do not show twice.
        shutil.rmtree(self._directory, ignore_errors=True)
        for row in history:
            self.log(row)

    def log(self, row: dict[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=row["step"])
        for name, value in row.items():
            tagged = (
                {f"{name}/{i}": x for i, x in enumerate(value)}
                if isinstance(value, list)
                else {name: value}
            )
            for tag, number in tagged.items():
                if name not in ("step", "member", "seed") and isinstance(number, int | float):
                    event.summary.value.add(tag=tag, simple_value=number)

        path = (
            self._directory / f"member-{row['member']}-seed-{row['seed']}" / "events.out.tfevents"
        )
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            is_new = not path.exists()
            # Opened for each row: a large sweep has more members than a process has open files.
            with path.open("ab") as file:
                header = [Event(wall_time=event.wall_time, file_version="brain.Event:2")] * is_new
                for record in [*header, event]:
                    RecordWriter(file).write(record.SerializeToString())


def checked_loggers(loggers: Any) -> list[Logger]:
    """Any object with `Logger`'s three methods will do."""
    if isinstance(loggers, str) or not isinstance(loggers, Iterable):
        raise InputError(f"loggers must be a list of jaxrl.Logger, got {loggers!r}")
    listed = list(loggers)
    for logger in listed:
        has_methods = all(hasattr(logger, name) for name in ("start", "log", "close"))
        if isinstance(logger, type) or not has_methods:
            raise InputError(
                f"loggers must hold instances of jaxrl.Logger, got {logger!r}; subclass it, and "
                "take each row in log(self, row)"
            )
    return listed


def make_logger(name: str) -> Logger:
    """From an entry of the config's `loggers`."""
    if ":" in name:
        with as_input_error("loggers: "):
            logger_class = import_subclass(name, Logger)
        try:
            inspect.signature(logger_class).bind()
        except TypeError as error:
            raise InputError(f"loggers: {name!r} must need no arguments ({error})") from error
        return logger_class()
    if match_name(name, ["tensorboard"]) is None:
        hint = suggest(name, ["tensorboard", "package.module:Class"])
        raise InputError(f"loggers: {name!r} is unknown; {hint}")
    return TensorBoard()
