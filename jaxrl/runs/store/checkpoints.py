"""Checkpoints, from which everything else in a run folder is published.

Each is a folder named for its step. `state.npz` holds a group's whole state, each member's last and
best weights, and the group's log. A group's last checkpoint gains `scores.json` once it is scored.
"""

import dataclasses
import hashlib
import json
import re
import shutil
from collections.abc import Collection
from pathlib import Path

import numpy as np

from jaxrl.runs.errors import Damaged, unreadable, writing
from jaxrl.runs.store.files import names_in, read_if_present, replacing, save_arrays, write_json
from jaxrl.runs.store.results import GroupResult
from jaxrl.training.arrays import Arrays
from jaxrl.training.members import Status
from jaxrl.training.trainer import Snapshot

STEP_NAME = r"([0-9]+)(-group[0-9]+)?"

_STATE_FILE, _SCORES_FILE = "state.npz", "scores.json"
_UNFINISHED = ".tmp"
_PROGRESS = "progress/"
_WEIGHTS = ("weights", "best_weights")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    snapshot: Snapshot
    log: bytes  # a `LogCopy` of the group's rows up to this step


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Those of one group of members.

    Each is written under a temporary name and then renamed, so a kill leaves no partial one. The
    archive's checksums show later damage.
    """

    directory: Path
    group: int

    def path(self, step: int) -> Path:
        return self.directory / f"{step}{self._suffix}"

    @property
    def _suffix(self) -> str:
        return f"-group{self.group}" if self.group else ""

    def steps(self) -> list[int]:
        """Oldest first."""
        found = (re.fullmatch(rf"([0-9]+){self._suffix}", x) for x in names_in(self.directory))
        return sorted(int(match[1]) for match in found if match)

    def newest_up_to(self, step: int) -> int:
        """The step of the newest checkpoint that is no later than `step`, or 0."""
        return max((saved for saved in self.steps() if saved <= step), default=0)

    def save(self, checkpoint: Checkpoint) -> None:
        """In place of any at that step, as when a run is told to end where it stands."""
        path = self.path(checkpoint.snapshot.step)
        self._remove_unfinished()
        with writing(path):
            target = path if path.exists() else path.with_name(path.name + _UNFINISHED)
            try:
                (target / _SCORES_FILE).unlink(missing_ok=True)
                with replacing(target / _STATE_FILE, shown_as=path) as file:
                    save_arrays(file, _encode(checkpoint))
                target.rename(path)
            finally:
                self._remove_unfinished()

    def prune(self, keep: int, pinned: Collection[int]) -> None:
        """Deletes all but the newest `keep` and those at the `pinned` steps."""
        for step in set(self.steps()[:-keep]) - set(pinned):
            with writing(self.directory):
                # Renamed first, so that a kill leaves nothing that looks like a checkpoint.
                shutil.rmtree(self.path(step).rename(f"{self.path(step)}{_UNFINISHED}"))

    def read(self, step: int, *, with_state: bool = False) -> Checkpoint:
        """Without its state, which is nearly all of it, the snapshot has no `arrays`.

        Raises:
            Damaged: There is proof of that.
            RunError: It cannot be read just now, so nothing can be said of it.
        """
        file, causes = self.path(step) / _STATE_FILE, list[tuple[str, bytes]]()
        try:
            if file.name not in names_in(file.parent):
                raise Damaged(f"{file.name} is missing")
            while len(causes) < 2:  # a bad read would hardly give the same wrong bytes twice
                try:
                    return _decode(file, with_state=with_state)
                except MemoryError:
                    raise
                except Exception as error:
                    # The zip reader takes some failures of the disk for damage. A plain read tells.
                    with file.open("rb") as plain:
                        causes.append((str(error), hashlib.file_digest(plain, "sha1").digest()))
        except OSError as error:
            raise unreadable(file.parent, error.strerror or str(error)) from error
        if causes[0] != causes[1]:
            raise unreadable(file.parent, "two reads of it differ")
        raise Damaged(f"{file.name} is cut short or garbled")

    def write_scores(self, step: int, result: GroupResult) -> None:
        write_json(self.path(step) / _SCORES_FILE, vars(result))

    def read_scores(self, step: int, total_steps: int) -> GroupResult | None:
        """`None` unless there are whole ones for a run of that length. They can be made again."""
        content = read_if_present(self.path(step) / _SCORES_FILE)
        try:
            result = GroupResult(**json.loads(content or b""))
        except (ValueError, TypeError):
            return None
        return result if result.total_steps == total_steps else None

    def _remove_unfinished(self) -> None:
        for name in names_in(self.directory):
            if re.fullmatch(STEP_NAME + re.escape(_UNFINISHED), name):
                shutil.rmtree(self.directory / name, ignore_errors=True)


def _encode(checkpoint: Checkpoint) -> Arrays:
    """`record` is JSON: the snapshot, with the names of arrays in place of the arrays."""
    snapshot, arrays = checkpoint.snapshot, {}

    def stored(prefix: str, part: Arrays | None) -> list[str] | None:
        arrays.update({prefix + name: array for name, array in (part or {}).items()})
        return None if part is None else list(part)

    statuses = [
        vars(status) | {key: stored(f"{key}/{n}/", vars(status)[key]) for key in _WEIGHTS}
        for n, status in enumerate(snapshot.statuses)
    ]
    record = vars(snapshot) | {"statuses": statuses, "arrays": stored(_PROGRESS, snapshot.arrays)}
    texts = {"record": json.dumps(record).encode(), "log": checkpoint.log}
    return arrays | {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}


def _decode(file: Path, *, with_state: bool) -> Checkpoint:
    with file.open("rb") as opened, np.load(opened, allow_pickle=False) as stored:

        def read(name: str) -> np.ndarray:
            with stored.zip.open(f"{name}.npy") as entry:
                array: np.ndarray = np.lib.format.read_array(entry)
                if entry.read(1):  # only at its end is an entry's checksum compared
                    raise ValueError(f"{name} is longer than its header says")
            return array

        def part(prefix: str, names: list[str] | None) -> Arrays | None:
            return None if names is None else {name: read(prefix + name) for name in names}

        record = json.loads(read("record").tobytes())
        record["statuses"] = [
            Status(**status | {key: part(f"{key}/{n}/", status[key]) for key in _WEIGHTS})
            for n, status in enumerate(record["statuses"])
        ]
        record["arrays"] = part(_PROGRESS, record["arrays"] if with_state else [])
        return Checkpoint(Snapshot(**record), read("log").tobytes())
