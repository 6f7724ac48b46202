"""The state of one group of members on the host, as a checkpoint holds it."""

import dataclasses
import functools
import hashlib

import numpy as np

from jaxrl.runs.store.arrays import Arrays, digest
from jaxrl.runs.store.folder import FORMAT_VERSION
from jaxrl.runs.store.log import LogCopy, Row

LOG = "log"

_STATE = "state."
_VERSION = "format_version"


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """With several members, each array under `state.` has a leading member axis."""

    arrays: Arrays

    @staticmethod
    def of(arrays: Arrays) -> "Snapshot":
        """In the current format."""
        return Snapshot(arrays | {_VERSION: np.array(FORMAT_VERSION, np.int64)})

    @property
    def version(self) -> int:
        return int(self.arrays.get(_VERSION, 1))

    @property
    def rows(self) -> list[Row] | None:
        """The group's log up to this step. Format 1 has none."""
        return LogCopy.rows_of(self.arrays[LOG]) if LOG in self.arrays else None

    @property
    def content(self) -> Arrays:
        return {name: array for name, array in self.arrays.items() if name not in (_VERSION, LOG)}

    @functools.cached_property
    def state_digests(self) -> list[str]:
        """Each member's `state_digest`."""
        state = {k.removeprefix(_STATE): x for k, x in self.arrays.items() if k.startswith(_STATE)}
        members = np.size(self.arrays.get("finite_until", 0))
        if members == 1:
            return [digest(state)]
        return [digest({k: x[member] for k, x in state.items()}) for member in range(members)]

    @property
    def checksum(self) -> str:
        """A SHA-256 of everything. It builds on the state's digests, so that is hashed once."""
        if self.version == 1:
            return digest(self.arrays)
        rest = {name: x for name, x in self.arrays.items() if not name.startswith(_STATE)}
        return hashlib.sha256("".join([*self.state_digests, digest(rest)]).encode()).hexdigest()
