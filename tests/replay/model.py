"""A plain-Python model of the buffers: a deque of rows, and the sets that they may sample."""

from collections import deque
from typing import NamedTuple


class Item(NamedTuple):
    label: int
    valid: bool
    ends: bool
    reward: float


class Model:
    def __init__(self, rows, num_envs):
        self.rows, self.num_envs = deque(maxlen=rows), num_envs

    def columns(self):
        return [[row[env] for row in self.rows] for env in range(self.num_envs)]

    def items(self):
        return {item.label for row in self.rows for item in row if item.valid}

    def sequences(self, length):
        found = set()
        for column in self.columns():
            for start in range(len(column) - length + 1):
                labels = []
                for item in column[start : start + length]:
                    if not item.valid:
                        break
                    labels.append(item.label)
                    if item.ends:
                        break
                found.add(tuple(labels))
        return found - {()}

    def reward_windows(self, length):
        """Maps each whole window to its last reward."""
        found = {}
        for column in self.columns():
            for start in range(len(column) - length + 1):
                window = column[start : start + length]
                if all(item.valid for item in window) and not any(x.ends for x in window[:-1]):
                    found[tuple(item.label for item in window)] = window[-1].reward
        return found
