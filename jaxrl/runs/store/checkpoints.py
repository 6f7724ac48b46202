"""Whole training states on disk, through Orbax."""

import contextlib
import dataclasses
import importlib
import logging
import os
import re
import shutil
import textwrap
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.runs.errors import RunError, writing
from jaxrl.runs.store.snapshots import Snapshot

_CHECKSUM = "checksum"
_IMPORTING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one group of members, each in a folder named for its step.

    Orbax writes under a temporary name and then renames, so a kill leaves no partial checkpoint.
    A checksum inside each one shows later damage.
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
        names = [path.name for path in self.directory.glob("*")]
        matches = (re.fullmatch(rf"([0-9]+){self._suffix}", name) for name in names)
        return sorted(int(match[1]) for match in matches if match)

    def newest_up_to(self, step: int) -> int:
        """The step of the newest checkpoint that is no later than `step`, or 0."""
        return max((saved for saved in self.steps() if saved <= step), default=0)

    def save(self, step: int, snapshot: Snapshot) -> None:
        checksum = np.frombuffer(bytes.fromhex(snapshot.checksum), np.uint8)
        arrays = snapshot.arrays | {_CHECKSUM: checksum}
        self._remove_partial()
        try:
            with _checkpointer() as checkpointer:
                checkpointer.save(self.path(step).absolute(), arrays)
        except (OSError, ValueError) as error:  # TensorStore reports system errors as ValueError
            self._remove_partial()
            raise RunError(f"cannot write {self.path(step)}: {_cause(error)}") from error

    def prune(self, keep: int, pinned: Collection[int]) -> None:
        """Deletes all but the newest `keep` and those at the `pinned` steps."""
        for step in self.steps()[:-keep]:
            if step not in pinned:
                with writing(self.directory):
                    # Renamed first, so that a kill leaves nothing that looks like a checkpoint.
                    shutil.rmtree(self.path(step).rename(self.directory / "pruned.tmp"))

    def newest_whole(self, warn: Callable[[str], None]) -> tuple[int, Snapshot | None]:
        """The newest whole checkpoint and its step, or 0. Newer ones are reported and set aside."""
        for step in reversed(self.steps()):
            try:
                return step, self.load(step)
            except (ImportError, MemoryError):
                raise
            except Exception as error:  # damage can surface as nearly anything
                path = self.path(step)
                aside = path.with_name(f"{path.name}.damaged")
                with writing(self.directory):
                    shutil.rmtree(aside, ignore_errors=True)
                    path.rename(aside)
                fallback = "the one before" if self.steps() else "the start"
                warn(f"checkpoint {path} is damaged ({_cause(error)}); falling back to {fallback}")
        return 0, None

    def load(self, step: int) -> Snapshot:
        with _checkpointer() as checkpointer:
            stored = checkpointer.restore(self.path(step).absolute())
        arrays = {name: np.asarray(array) for name, array in stored.items()}
        checksum, snapshot = arrays.pop(_CHECKSUM), Snapshot(arrays)
        if checksum.tobytes().hex() != snapshot.checksum:
            raise ValueError("its checksum differs")
        return snapshot

    def _remove_partial(self) -> None:
        for path in self.directory.glob("*tmp*"):
            shutil.rmtree(path, ignore_errors=True)


def import_orbax() -> Any:
    """It takes seconds, so it waits until it is needed, or until a run is under way."""
    with _IMPORTING:  # two threads in one package's circular imports can see half a module
        return importlib.import_module("orbax.checkpoint")


def _checkpointer() -> Any:
    orbax = import_orbax()
    # Each process reads or writes whole arrays by itself, and must not wait for the others.
    process = jax.process_index()
    alone = {
        "multiprocessing_options": orbax.options.MultiprocessingOptions(
            primary_host=process, active_processes={process}
        )
    }
    # Orbax logs advice about restoring without a target, which the checksum makes safe.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    # With OCDBT, Orbax globs the path, and under a name like `run[1]` saves what it cannot load.
    # Compression would halve the speed of a save, for which the end of a run waits.
    handler = orbax.PyTreeCheckpointHandler(use_ocdbt=False, use_compression=False, **alone)
    return contextlib.closing(orbax.Checkpointer(handler, **alone))


def _cause(error: Exception) -> str:
    """The system's own words if TensorStore's long message has an error code, or else its start."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    system = re.search(r"os_error_code='(\d+)'", text)
    return os.strerror(int(system[1])) if system else textwrap.shorten(text, 80, placeholder="...")
