"""What it means that a config file lies in the folder of a run or of a study."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from jaxrl.runs import trust
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.errors import InputError
from jaxrl.runs.store.folder import STUDY_FILE, RunFolder
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.runs.store.recorded import Recorded
from jaxrl.runs.store.study_record import StudyRecord

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a config came from: `source` is a preset's name, a path or a dict."""

    source: Any

    @property
    def _file(self) -> Path | None:
        is_named = isinstance(self.source, str | Path) and Path(self.source).suffix
        return Path(self.source) if is_named else None

    @property
    def _run(self) -> RunFolder | None:
        """The run whose config.toml it is."""
        file = self._file
        return RunFolder(file.parent) if file and file.name == "config.toml" else None

    def opened(self, own_words: Any) -> contextlib.AbstractContextManager[None]:
        """A file that a run or a study wrote is data, like the rest of its folder."""
        file = self._file
        if file is None or file.name not in ("config.toml", "best.toml", STUDY_FILE):
            return contextlib.nullcontext()
        is_stored = any(file.with_name(name).is_file() for name in ("run.json", STUDY_FILE))
        return trust.opening(file.parent, own_words) if is_stored else contextlib.nullcontext()

    def defaults_version(self) -> int:
        """Such a file means the defaults of its run or its study."""
        file = self._file
        if file and file.name == "best.toml" and (file.parent / STUDY_FILE).is_file():
            return StudyRecord.read(file.parent).defaults_version
        if self._run:
            with contextlib.suppress(InputError):  # it has no run.json beside it
                return self._run.defaults_version()
        return DEFAULTS_VERSION

    def initial_policies(self, raw: Mapping[str, Any]) -> InitialPolicies | None:
        return self._named(raw, "init_from", InitialPolicies.read, InitialPolicies.copied_into)

    def recorded(self, raw: Mapping[str, Any]) -> Recorded | None:
        return self._named(raw, "replay_from", Recorded.read, Recorded.copied_into)

    def _named(
        self,
        raw: Mapping[str, Any],
        key: str,
        read: Callable[[Path], T],
        copied_into: Callable[[RunFolder], T | None],
    ) -> T | None:
        """The config.toml of a run means the copies in that run, unless `key` names another."""
        path, run = raw.get(key), self._run
        if not (path and isinstance(path, str | Path)):
            return None
        if run and run.initial.is_dir() and run.read_config().get(key) == path:
            return copied_into(run)
        return read(Path(path))
