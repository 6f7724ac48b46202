"""The files of a run folder."""

import contextlib
import datetime
import errno
import hashlib
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from jaxrl.runs.backend import DEFAULT_THREADS
from jaxrl.runs.config.plan import Plan
from jaxrl.runs.config.schema import decisive
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import Damaged, InputError, RunError, writing
from jaxrl.runs.store import migrations
from jaxrl.runs.store.checkpoints import STEP_NAME, Checkpoints
from jaxrl.runs.store.files import (
    names_in,
    read_if_present,
    require_local,
    write_atomically,
    write_json,
)
from jaxrl.runs.store.log import Log, Row
from jaxrl.runs.store.migrations import FORMAT_VERSION
from jaxrl.runs.store.results import Result
from jaxrl.training.recipe import Leg

STUDY_FILE = "study.toml"

_LOCK = ".lock"
_NO_LOCK = "JAXRL_NO_LOCK"
_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)
_LEFTOVERS = {_LOCK, ".run.json.partial", ".config.toml.partial"}


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.toml"
        self.run_file = self.path / "run.json"
        self.log = Log(self.path)
        self.result_file = self.path / "result.json"
        self.checkpoints = self.path / "checkpoints"
        self.policies, self.best = self.path / "policy", self.path / "best"
        self.initial = self.path / "initial"

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        """An existing run, in a format that this version reads."""
        folder = cls(path)
        if not folder.has_begun():
            require_local(folder.path)
            if (folder.path / STUDY_FILE).exists():
                raise InputError(f"{folder.path} is a study, not a run; its runs are inside it")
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

    def has_begun(self) -> bool:
        return self.config_file.name in names_in(self.path)

    def require_empty(self) -> None:
        require_local(self.path)
        with writing(self.path):
            entries = set(names_in(self.path)) - _LEFTOVERS
            # Those alone are what a kill leaves before config.toml is written.
            if (
                entries - {"initial"} == {"run.json"}
                and b"config_digest" in self.run_file.read_bytes()
            ):
                entries.clear()
            taken = entries or (self.path.exists() and not self.path.is_dir())
        if taken:
            advice = "choose another --out"
            if self.config_file.exists():
                advice += ", or continue it with --resume or jaxrl resume"
            raise InputError(f"{self.path} already exists; {advice}")

    def refuse_links(self) -> None:
        """Through a link in a folder that somebody sent, a run could replace files anywhere.

        `checkpoints` may be one, as to a larger disk: a run stops at what it did not write there.
        """
        for path in (self.policies, self.best):
            if path.is_symlink():
                raise InputError(f"{path} is a link, which a run does not write through; copy it")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The system frees the lock when its process dies."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        try:
            if not os.environ.get(_NO_LOCK):
                self._acquire(lock)
            yield
        finally:
            lock.release()

    def _acquire(self, lock: filelock.BaseFileLock) -> None:
        with writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"{self.path} is in use by another jaxrl process") from None
            except OSError as error:
                if error.errno not in _LOCKS_UNSUPPORTED:
                    raise
                raise RunError(
                    f"cannot lock {self.path}: its file system does not support locking "
                    f"({error.strerror}); choose another folder, or set {_NO_LOCK}=1 and see that "
                    "only one process uses this one"
                ) from error

    def create(self, plan: Plan, defaults: int, initial: Mapping[str, bytes]) -> None:
        """`initial` holds the files that the run starts from: policies, and recorded steps."""
        self.require_empty()
        run = {"format_version": FORMAT_VERSION, "config_digest": _digest(plan.config)}
        run |= {"defaults_version": defaults, "id": secrets.token_hex(8), "launches": []}
        self._write_run(run | ({"initial_files": list(initial)} if initial else {}), plan.setup)
        shutil.rmtree(self.initial, ignore_errors=True)
        for name, content in initial.items():
            write_atomically(self.initial / name, content)
        # Last, because it is what makes this a run folder.
        write_atomically(self.config_file, tomli_w.dumps(plan.config).encode())

    def record_resume(self, setup: dict[str, Any], legs: Sequence[Leg]) -> None:
        """Also marks the folder as of this format, which its next checkpoint will have."""
        run = self.read_run() | {"format_version": FORMAT_VERSION}
        if legs != self.legs():
            run["made_longer"] = [leg.total for leg in legs[1:]]
            run["changed_at"] = [leg.until for leg in legs[:-1]]
        self._write_run(run, setup)

    def record_inexact(self, resumes: Sequence[dict[str, Any]]) -> None:
        """In the last launch: members whose environments it could not rebuild."""
        run = self.read_run()
        run["launches"][-1].setdefault("inexact_resumes", []).extend(resumes)
        write_json(self.run_file, run)

    def inexact_resumes(self) -> list[dict[str, Any]]:
        launches = self.read_run()["launches"]
        return [resume for launch in launches for resume in launch.get("inexact_resumes", ())]

    def _write_run(self, run: dict[str, Any], setup: dict[str, Any]) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        write_json(self.run_file, run | {"launches": [*run["launches"], {"time": now, **setup}]})

    def read_run(self) -> dict[str, Any]:
        remedy = "restore it from a copy; policy/ opens alone, and config.toml trains the run anew"
        run = _read_json(self.run_file, ("format_version", "launches"), remedy)
        if run is None:
            raise InputError(f"{self.run_file} is missing; {remedy}")
        return migrations.migrate_run(run)

    def read_config(self) -> dict[str, Any]:
        return read_toml(self.config_file)

    def config_to_resume(self) -> dict[str, Any]:
        """With the threads that the run began with, unless it names others."""
        began = self.read_run()["launches"][:1]
        threads = began[0].get("hardware", {}).get("threads") if began else None
        return {"threads": threads or DEFAULT_THREADS} | self.read_config()

    def config_was_edited(self) -> bool:
        """Whether a key that shapes the result has changed since the run began."""
        return _digest(self.read_config()) != self.read_run().get("config_digest")

    def defaults_version(self) -> int:
        """Whose defaults stand for the keys that config.toml lacks."""
        version: int = self.read_run()["defaults_version"]
        return version

    def legs(self) -> list[Leg]:
        """One for the config's `total_steps`, and one for each length that the run was given."""
        run = self.read_run()
        totals = [self.read_config().get("total_steps", 0), *run.get("made_longer", ())]
        return list(map(Leg, totals, [*run.get("changed_at", totals[:-1]), totals[-1]]))

    def totals(self) -> list[int]:
        return [leg.total for leg in self.legs()]

    def checkpoints_of(self, group: int) -> Checkpoints:
        return Checkpoints(self.checkpoints, group)

    def step_reached(self) -> int:
        """That of the newest checkpoint of any group, or 0."""
        found = (re.fullmatch(STEP_NAME, name) for name in names_in(self.checkpoints))
        return max((int(match[1]) for match in found if match), default=0)

    def saved_groups(self) -> set[int]:
        """Those that are known to have had a checkpoint."""
        return set(self.read_run().get("saved_groups", ()))

    def record_saved(self, groups: set[int]) -> None:
        write_json(self.run_file, self.read_run() | {"saved_groups": sorted(groups)})

    def read_result(self) -> Result | None:
        """`None` until the run has finished. While it is made longer, the earlier result."""
        keys = "env_steps", "compile_seconds", "train_seconds", "members"
        result = _read_json(self.result_file, keys, "jaxrl resume rebuilds it")
        return result and migrations.migrate_result(result, self.read_config)

    def result_for(self, total_steps: int) -> Result | None:
        result = self.read_result()
        return result if result and result["total_steps"] == total_steps else None

    def final_result(self) -> Result | None:
        """`None` unless the run has finished all the steps that it now has."""
        return self.result_for(self.totals()[-1])

    def has_earlier_result(self, total_steps: int) -> bool:
        """Whether it had finished before it was given this length. Its policies then stay."""
        result = self.read_result()
        return result is not None and result["total_steps"] != total_steps

    def write_result(self, result: Result) -> None:
        self.log.sync()
        write_json(self.result_file, result)
        migrations.remove_leftovers(self.path)

    def read_rows(self) -> list[Row]:
        return self.log.metrics.whole_rows()

    def read_evaluations(self) -> list[Row]:
        return self.log.evaluations.whole_rows()


def _digest(config: dict[str, Any]) -> str:
    kept = decisive(config)
    if isinstance(kept.get("sweep"), dict):  # the order of its keys numbers the members
        kept["sweep"] = list(kept["sweep"].items())
    return hashlib.sha256(json.dumps(kept, sort_keys=True, default=str).encode()).hexdigest()


def _read_json(path: Path, required: Sequence[str], remedy: str) -> dict[str, Any] | None:
    content = read_if_present(path)
    if content is None:
        return None
    try:
        value = json.loads(content)
    except ValueError as error:
        raise Damaged(f"{path} is not valid JSON ({error}); {remedy}") from error
    if isinstance(value, dict) and "format_version" in value:
        migrations.require_format(value["format_version"], path.parent)
    if not isinstance(value, dict) or not value.keys() >= set(required):
        raise Damaged(f"{path} must hold an object with {', '.join(required)}; {remedy}")
    return value
