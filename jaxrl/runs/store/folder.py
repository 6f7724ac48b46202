"""The files of a run folder."""

import contextlib
import datetime
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.schema import OPERATIONAL_KEYS, Config
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import InputError, RunError, writing

FORMAT_VERSION = 2

Row = dict[str, Any]

_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.toml"
        self.run_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.result_file = self.path / "result.json"
        self.checkpoints = self.path / "checkpoints"
        self.policies = self.path / "policy"

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        """An existing run, in a format that this version reads."""
        folder = cls(path)
        if not folder.config_file.is_file():
            raise InputError(f"{folder.path} is not a run folder: it has no config.toml")
        folder.read_run()
        return folder

    @classmethod
    def unused(cls, name: str) -> "RunFolder":
        """A path under `runs/` that nothing has taken yet."""
        stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
        paths = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        with writing(Path("runs")):
            for path in paths:
                with contextlib.suppress(FileExistsError):
                    path.mkdir(parents=True)
                    break
                if not path.parent.is_dir():
                    raise NotADirectoryError("it is not a folder")
        return cls(path)

    def require_empty(self) -> None:
        with writing(self.path):
            taken = self.path.exists() and (
                not self.path.is_dir() or any(entry.name != _LOCK for entry in self.path.iterdir())
            )
        if taken:
            advice = ", or continue it with jaxrl resume" if self.config_file.exists() else ""
            raise InputError(f"{self.path} already exists; choose another --out{advice}")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The system frees the lock when its process dies."""
        if "\\" in self.path.absolute().as_posix():  # Orbax would read it as a separator
            raise InputError(f"{self.path.absolute()} must have no backslash in it; use /")
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"{self.path} is in use by another jaxrl process") from None
        try:
            yield
        finally:
            lock.release()

    def create(self, config: Config, setup: dict[str, Any]) -> None:
        self.require_empty()
        run = {"format_version": FORMAT_VERSION, "config_digest": _digest(config.as_dict())}
        self._write_run(run | {"defaults_version": DEFAULTS_VERSION, "launches": []}, setup)
        try:
            # Last, because it is what makes this a run folder.
            write_atomically(self.config_file, config.to_toml().encode())
        except RunError:
            self.run_file.unlink()  # or the folder could be neither resumed nor used again
            raise

    def record_resume(self, setup: dict[str, Any]) -> None:
        """Also marks the folder as of this format, which its next checkpoint will have."""
        self._write_run(self.read_run() | {"format_version": FORMAT_VERSION}, setup)

    def _write_run(self, run: dict[str, Any], setup: dict[str, Any]) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        _write_json(self.run_file, run | {"launches": [*run["launches"], {"time": now, **setup}]})

    def read_config(self) -> dict[str, Any]:
        return read_toml(self.config_file)

    def config_was_edited(self) -> bool:
        """Whether a key that shapes the result has changed since the run began."""
        return _digest(self.read_config()) != self.read_run().get("config_digest")

    def defaults_version(self) -> int:
        """Whose defaults stand for the keys that config.toml lacks."""
        version: int = self.read_run().get("defaults_version", 1)
        return version

    def read_run(self) -> dict[str, Any]:
        return _read_json(self.run_file, "format_version", "launches")

    def read_result(self) -> dict[str, Any] | None:
        """`None` until the run has finished."""
        return _read_json(self.result_file, "members") if self.result_file.exists() else None

    def write_result(self, result: dict[str, Any]) -> None:
        _write_json(self.result_file, result)

    def read_rows(self) -> list[Row]:
        """The rows of metrics.jsonl, without a torn last line."""
        try:
            lines = (
                self.metrics_file.read_bytes().splitlines() if self.metrics_file.exists() else []
            )
        except OSError as error:
            raise InputError(f"cannot read {self.metrics_file}: {error.strerror}") from error
        rows = []
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                is_row = isinstance(row["step"], int) and isinstance(row["member"], int)
            except (ValueError, KeyError, TypeError):
                is_row = False
            if is_row:
                rows.append(row)
            elif line.strip() and number < len(lines):
                raise InputError(f"{self.metrics_file}: line {number} is not a row of metrics")
        return rows

    def replace_rows(self, rows: Iterable[Row]) -> None:
        write_atomically(self.metrics_file, "".join(map(_line, rows)).encode())

    def append_rows(self, rows: Iterable[Row]) -> None:
        with writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.writelines(map(_line, rows))

    def sync_rows(self) -> None:
        """Puts the log on the disk, so that no checkpoint is ever ahead of it."""
        with writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            os.fsync(file.fileno())


def require_format(version: Any, path: Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has no valid format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this jaxrl reads up to version "
            f"{FORMAT_VERSION}; upgrade jaxrl to open it"
        )


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    temporary = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _line(row: Row) -> str:
    return json.dumps(row, allow_nan=False) + "\n"


def _digest(config: dict[str, Any]) -> str:
    decisive = {key: value for key, value in config.items() if key not in OPERATIONAL_KEYS}
    if isinstance(decisive.get("sweep"), dict):  # the order of its keys numbers the members
        decisive["sweep"] = list(decisive["sweep"].items())
    return hashlib.sha256(json.dumps(decisive, sort_keys=True, default=str).encode()).hexdigest()


def _write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2, default=str) + "\n").encode())


def _read_json(path: Path, *required: str) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if isinstance(value, dict) and "format_version" in value:
        require_format(value["format_version"], path.parent)
    if not isinstance(value, dict) or not value.keys() >= set(required):
        raise InputError(f"{path} must hold an object with {' and '.join(required)}")
    return value
