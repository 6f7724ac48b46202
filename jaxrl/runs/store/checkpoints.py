"""Whole training states on disk, through Orbax."""

import contextlib
import dataclasses
import functools
import importlib
import logging
import os
import re
import shutil
import sys
import textwrap
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.runs.errors import RunError, writing
from jaxrl.runs.store.damage import find_damage
from jaxrl.runs.store.files import names_in
from jaxrl.runs.store.snapshots import Snapshot

_CHECKSUM = "checksum"
_PRUNED = "pruned.tmp"
_REPLACEMENT = "replacement.tmp"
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
        matches = (
            re.fullmatch(rf"([0-9]+){self._suffix}", name) for name in names_in(self.directory)
        )
        return sorted(int(match[1]) for match in matches if match)

    def newest_up_to(self, step: int) -> int:
        """The step of the newest checkpoint that is no later than `step`, or 0."""
        return max((saved for saved in self.steps() if saved <= step), default=0)

    def save(self, step: int, snapshot: Snapshot) -> None:
        checksum = np.frombuffer(bytes.fromhex(snapshot.checksum), np.uint8)
        arrays = snapshot.arrays | {_CHECKSUM: checksum}
        self._remove_partial()
        # A run that is told to end where it stands saves that step again, with its last rows.
        is_again = step in self.steps()
        path = self.directory / _REPLACEMENT if is_again else self.path(step)
        try:
            with _checkpointer() as checkpointer:
                checkpointer.save(path.absolute(), arrays)
            if is_again:
                self.path(step).rename(self.directory / _PRUNED)
                path.rename(self.path(step))
                self._remove_partial()
        except (OSError, ValueError) as error:  # TensorStore reports system errors as ValueError
            self._remove_partial()
            raise RunError(f"cannot write {self.path(step)}: {_cause(error)}") from error

    def prune(self, keep: int, pinned: Collection[int]) -> None:
        """Deletes all but the newest `keep` and those at the `pinned` steps."""
        for step in self.steps()[:-keep]:
            if step not in pinned:
                with writing(self.directory):
                    # Renamed first, so that a kill leaves nothing that looks like a checkpoint.
                    shutil.rmtree(self.path(step).rename(self.directory / _PRUNED))

    def newest_whole(self) -> tuple[int, Snapshot | None, dict[int, str]]:
        """The newest whole checkpoint, its step or 0, and what is wrong with each newer one.

        It changes nothing, and raises `RunError` for one that fails without proof of damage.
        """
        damaged: dict[int, str] = {}
        for step in reversed(self.steps()):
            try:
                if damage := find_damage(self.path(step)):
                    damaged[step] = damage
                    continue
                return step, self.load(step), damaged
            except (ImportError, MemoryError):
                raise
            except Exception as error:  # Orbax can fail with nearly anything
                damaged[step] = self._proven_damage(step, error)
        return 0, None, damaged

    def _proven_damage(self, step: int, error: Exception) -> str:
        path = self.path(step)
        try:
            if isinstance(error, _ChecksumError):
                self.load(step)  # a bad read would hardly give the same wrong bytes twice
        except Exception as again:
            if isinstance(again, _ChecksumError) and again.args == error.args:
                return "its checksum differs"
        raise RunError(
            f"cannot read {path} ({_cause(error)}); nothing was changed. Resume again once it can "
            "be read, with the Orbax that run.json names; or, if it is lost for good, rename it "
            f"to {path.name}.damaged"
        ) from error

    def load(self, step: int) -> Snapshot:
        with _checkpointer() as checkpointer:
            stored = checkpointer.restore(self.path(step).absolute())
        arrays = {name: np.asarray(array) for name, array in stored.items()}
        checksum, snapshot = arrays.pop(_CHECKSUM), Snapshot(arrays)
        if checksum.tobytes().hex() != snapshot.checksum:
            raise _ChecksumError("its checksum differs", snapshot.checksum)
        return snapshot

    def _remove_partial(self) -> None:
        for pattern in ("*.orbax-checkpoint-tmp*", _PRUNED, _REPLACEMENT):
            for path in self.directory.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)


class _ChecksumError(ValueError):
    """Its second argument is the checksum of what was read."""


def import_orbax() -> Any:
    """It takes seconds, so it waits until it is needed, or until a run is under way."""
    with _IMPORTING:  # two threads in one package's circular imports can see half a module
        return importlib.import_module("orbax.checkpoint")


@functools.cache
def _ignore_abandoned_transfers() -> None:
    """When one array fails, Orbax closes its event loop, and each other one prints a traceback."""
    report = sys.unraisablehook

    def filtered(unraisable: Any) -> None:
        if unraisable.object is not None or str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = filtered
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())


def _checkpointer() -> Any:
    orbax = import_orbax()
    _ignore_abandoned_transfers()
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
