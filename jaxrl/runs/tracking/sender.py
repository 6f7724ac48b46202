"""A process that follows a run's logs, and gives a tracker whatever it lacks of them.

Its arguments are a plan in the run's `trackers/`, and the turn that the plan named when it was
written. A line of input says how the run has ended, and the end of its input that the run was
killed. It imports no JAX.
"""

import collections
import faulthandler
import io
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from jaxrl.runs.reports.marks import marked_figures
from jaxrl.runs.tracking.series import MLflowSeries, Series
from jaxrl.runs.tracking.wandb_series import WandbSeries

TRACKERS: dict[str, Callable[..., Series]] = {"mlflow": MLflowSeries, "wandb": WandbSeries}
FINISHED, FAILED, STOPPED = b"finished\n", b"failed\n", b"stopped\n"

_POLL_SECONDS = 2.0


class _Tail:
    """The rows of a file as they come. A later launch replaces the file, which this never sees."""

    def __init__(self, path: Path) -> None:
        self._path, self._torn = path, b""
        self._file: BinaryIO | None = None

    def read(self) -> Iterator[dict[str, Any]]:
        if self._file is None and self._path.exists():
            self._file = self._path.open("rb")
        *lines, self._torn = (self._torn + (self._file.read() if self._file else b"")).split(b"\n")
        return map(json.loads, filter(bytes.strip, lines))


class Sender:
    """Sends a step, with its metrics and its evaluation together, once both must be complete."""

    def __init__(self, plan_file: Path) -> None:
        self._plan, self._folder = json.loads(plan_file.read_bytes()), plan_file.parents[1]
        self._kind = TRACKERS[plan_file.stem]
        self._tails = [_Tail(self._folder / f"{x}.jsonl") for x in ("metrics", "evaluations")]
        self._series: dict[int, Series] = {}
        self._waiting: dict[int, dict[int, dict[str, float]]] = collections.defaultdict(dict)
        self._newest_row: dict[int, int] = {}
        self.has_ended, self._ending = threading.Event(), b""
        self._pulse = plan_file.with_suffix(".pulse")

    def await_the_end(self) -> None:
        self._ending = io.FileIO(0).readline()  # unbuffered, so it holds no lock
        self.has_ended.set()
        self._show_life()

    def _show_life(self) -> None:
        """After the run's end, to the run if it waits, and to a timer that ends an orphan."""
        if self.has_ended.is_set():
            self._pulse.write_text(str(time.monotonic()))
            faulthandler.dump_traceback_later(self._plan["patience"], exit=True)

    def send_what_is_new(self, is_all: bool = False) -> None:
        for tail in self._tails:  # the metrics first, so that every evaluation before them is there
            for row in tail.read():
                self._waiting[row["member"]].setdefault(row["step"], {}).update(marked_figures(row))
                if tail is self._tails[0]:
                    self._newest_row[row["member"]] = row["step"]
        for member, waiting in self._waiting.items():
            ready = [x for x in sorted(waiting) if is_all or x < self._newest_row.get(member, 0)]
            for first in range(0, len(ready), 20):
                self._of(member).log(
                    {step: waiting.pop(step) for step in ready[first : first + 20]}
                )
                self._show_life()

    def close(self) -> None:
        self.send_what_is_new(self._ending in (FINISHED, FAILED))
        if self._ending == FINISHED:
            self._send_the_result()
        for series in self._series.values():
            series.has_failed |= self._ending == FAILED
            series.close(self._ending == FINISHED)
            self._show_life()

    def _send_the_result(self) -> None:
        result, game = json.loads((self._folder / "result.json").read_bytes()), None
        for entry in result["members"]:
            scores = {f"final/{name}": x for name, x in marked_figures(entry).items()}
            best = entry.get("best", {})
            scores |= {f"best/{name}": x for name, x in marked_figures(best).items()}
            scores |= {"best/step": best["step"]} if best else {}
            is_shown = game is None and entry["state_digest"]
            game = self._folder / "game.gif" if is_shown else game
            step = self._newest_row.get(entry["member"], 0)
            # A link could point at any file of the user's, which would then be uploaded.
            picture = (
                game if is_shown and game and game.exists() and not game.is_symlink() else None
            )
            self._of(entry["member"]).conclude(step, scores, picture)
            self._of(entry["member"]).has_failed = "error" in entry
            self._show_life()

    def _of(self, member: int) -> Series:
        if member not in self._series:
            self._series[member] = self._kind(self._folder, self._plan, member)
            self._show_life()
        return self._series[member]


def main(plan_file: Path, turn: str) -> None:
    sender = Sender(plan_file)
    threading.Thread(target=sender.await_the_end, daemon=True).start()
    # The sender of a launch that was killed may still be at work.
    with filelock.FileLock(plan_file.with_suffix(".lock")):
        # The lock is not taken in order, and a later launch's sender knows more.
        if json.loads(plan_file.read_bytes())["turn"] != turn:
            return
        while not sender.has_ended.wait(_POLL_SECONDS):
            sender.send_what_is_new()
        sender.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
