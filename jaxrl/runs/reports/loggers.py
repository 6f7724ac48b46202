"""Where rows of metrics and evaluations go, besides the run folder's own logs."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.runs.errors import require_extra, writing
from jaxrl.runs.reports.marks import marked_figures
from jaxrl.runs.store.files import names_in, set_link_aside
from jaxrl.runs.store.folder import RunFolder

_EVENTS = "events.out.tfevents"


class Logger:
    """Subclass it to feed your own tracker. Every method is optional."""

    def start(
        self, folder: Path, config: dict[str, Any], history: Sequence[dict[str, Any]]
    ) -> None:
        """Called once, before any row.

        On a resume, `history` holds the rows up to the checkpoint. Later rows that were logged
        before the stop will come again, with the same values. So will later evaluations; those up
        to the checkpoint are in `folder / "evaluations.jsonl"`.
        """

    def log(self, row: dict[str, Any]) -> None:
        """Takes one row of metrics.jsonl. `member` says which series it belongs to."""

    def log_evaluation(self, row: dict[str, Any]) -> None:
        """Takes one row of evaluations.jsonl, after any row of metrics at that step."""

    def close(self) -> None:
        """Called once, however the run ends."""


class TensorBoard(Logger):
    """Writes `tensorboard/member-K-seed-S/` in the run folder, so each member is its own series."""

    def __init__(self) -> None:
        require_extra("tensorboard", "loggers: ")

    def start(
        self, folder: Path, config: dict[str, Any], history: Sequence[dict[str, Any]]
    ) -> None:
        self._directory = folder / "tensorboard"
        set_link_aside(self._directory)
        for name in names_in(self._directory):
            if re.fullmatch(r"member--?\d+-seed--?\d+", name):
                set_link_aside(self._directory / name)
                # Written anew, so that rows which a resume repeats do not show twice.
                with writing(self._directory / name):
                    (self._directory / name / _EVENTS).unlink(missing_ok=True)
        for row in [*history, *RunFolder(folder).read_evaluations()]:
            self.log(row)

    def log_evaluation(self, row: dict[str, Any]) -> None:
        self.log(row)

    def log(self, row: dict[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=row["step"])
        for tag, number in marked_figures(row).items():
            event.summary.value.add(tag=tag, simple_value=number)

        # A log is data too: only whole numbers may go into a path.
        path = self._directory / f"member-{row['member']:d}-seed-{row['seed']:d}" / _EVENTS
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            is_new = not path.exists()
            # Opened for each row: a large sweep has more members than a process has open files.
            with path.open("ab") as file:
                header = Event(wall_time=event.wall_time, file_version="brain.Event:2")
                for record in [header, event] if is_new else [event]:
                    RecordWriter(file).write(record.SerializeToString())
