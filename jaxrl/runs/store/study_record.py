"""What a study depends on besides its config."""

import dataclasses
import json
from pathlib import Path

from jaxrl.runs.errors import Damaged
from jaxrl.runs.store.files import read_if_present, write_json

FILE = "study.json"


@dataclasses.dataclass(frozen=True)
class StudyRecord:
    """The defaults are for a study without the file, which was written before there was one."""

    defaults_version: int = 2
    sources: dict[str, str] = dataclasses.field(default_factory=dict)  # a `fingerprint`
    edited_at_trials: list[int] = dataclasses.field(default_factory=list)

    @staticmethod
    def read(study: Path) -> "StudyRecord":
        try:
            return StudyRecord(**json.loads(read_if_present(study / FILE) or b"{}"))
        except (ValueError, TypeError) as error:
            raise Damaged(f"{study / FILE} is damaged ({error}); restore it from a copy") from error

    def write(self, study: Path) -> None:
        write_json(study / FILE, dataclasses.asdict(self))
