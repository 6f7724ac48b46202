"""What is kept to rebuild an environment: its seed and its actions. Its state cannot be saved."""

import dataclasses
import hashlib
import json
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

MOST_BYTES = 10**8
"""Of the actions that all instances of a member keep."""

RECENT_STEPS = 1000
"""A short replay covers at least these, so that it shows whether earlier episodes mattered."""


@dataclasses.dataclass
class Tape:
    """The history is cut into stretches, at whose starts an environment is wholly seeded anew.

    Each has a checksum of what the environment gave in it.

    Attributes:
        root: The seed from which each episode has its own.
        stretches: The steps and the checksum of each, of which the last is under way.
        kept_from: The first whose actions are still held.
        attributes: A checksum of the environment's own attributes, as of the last save.
    """

    root: int
    stretches: list[list[int]] = dataclasses.field(default_factory=list)
    kept_from: int = 0
    attributes: int = 0
    actions: bytearray = dataclasses.field(default_factory=bytearray)

    @property
    def running_steps(self) -> int:
        return self.stretches[-1][0]

    @property
    def first_recent(self) -> int:
        """The stretch at which a short replay starts."""
        is_short = self.running_steps < RECENT_STEPS and len(self.stretches) > 1
        return len(self.stretches) - 1 - is_short

    def seed(self) -> int:
        """For an episode that starts here. It fits an int32, with room for a simulator to add."""
        place = struct.pack("3Q", self.root, len(self.stretches), self.running_steps)
        return int.from_bytes(hashlib.blake2s(place, digest_size=4).digest()) >> 2

    def begin_stretch(self, most_bytes: int) -> None:
        self.stretches.append([0, 0])
        if len(self.actions) > most_bytes:
            del self.actions[: self._offset(self.first_recent)]
            self.kept_from = self.first_recent

    def note_step(self, action: np.ndarray, reward: Any) -> None:
        stretch = self.stretches[-1]
        self.actions += action.tobytes()
        earned = struct.pack("d", reward) if isinstance(reward, float) else reward
        stretch[:] = stretch[0] + 1, zlib.crc32(earned, stretch[1])

    def note_seen(self, arrays: Iterable[Any]) -> None:
        stretch = self.stretches[-1]
        for array in arrays:
            stretch[1] = zlib.crc32(array, stretch[1])

    def rewound(self, first: int) -> "Tape":
        """As it was before that stretch, without the actions."""
        return Tape(self.root, [list(x) for x in self.stretches[:first]], kept_from=first)

    def plays_again(
        self, again: "Tape", step: Callable[[np.ndarray], object], like: np.ndarray
    ) -> bool:
        """Whether an environment that writes to `again`, from `rewound`, repeats this tape.

        It stops at the first stretch that differs. `like` is an example of an action.
        """
        checked = len(again.stretches) - 1
        taken = np.frombuffer(bytes(self.actions[self._offset(checked) :]), like.dtype)
        for action in taken.reshape(-1, *like.shape):
            step(action)
            if len(again.stretches) > checked + 1:
                if again.stretches[checked:-1] != self.stretches[checked : checked + 1]:
                    return False
                checked += 1
        return again.stretches == self.stretches

    def _offset(self, stretch: int) -> int:
        steps = [count for count, _ in self.stretches[self.kept_from :]]
        return len(self.actions) * sum(steps[: stretch - self.kept_from]) // max(sum(steps), 1)


def dumps(tapes: Sequence[Tape]) -> bytes:
    """A line of JSON, and then the actions of each."""
    records = [vars(tape) | {"actions": len(tape.actions)} for tape in tapes]
    return b"".join([json.dumps(records).encode(), b"\n", *(tape.actions for tape in tapes)])


def loads(saved: bytes) -> list[Tape]:
    line, _, actions = saved.partition(b"\n")
    tapes, start = [], 0
    for record in json.loads(line):
        end = start + record["actions"]
        tapes.append(Tape(**record | {"actions": bytearray(actions[start:end])}))
        start = end
    return tapes
