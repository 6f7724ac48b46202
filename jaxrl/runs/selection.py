"""The best policy of each member of a group, and which members have reached their aim."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl._trees import stack
from jaxrl.runs import cluster
from jaxrl.runs.reports.summary import sound_return
from jaxrl.runs.store.arrays import Arrays, from_arrays, to_arrays

_PREFIX = "best."
_WEIGHTS = "weights."


class Selection:
    """Members are known by their position in the group.

    A member stops at the first evaluation that reaches the aim, which is also its best. One that
    failed, or that has a cut episode, counts for neither.

    Attributes:
        steps: Of each member's best evaluation, or 0.
        weights: As of that evaluation.
        final_digests: The `state_digest` of each member that has stopped.
    """

    def __init__(self, size: int, aim: float | None) -> None:
        self._aim = math.inf if aim is None else aim
        self._returns = np.full(size, -np.inf)
        self.steps = np.zeros(size, np.int64)
        self.weights: dict[int, Any] = {}
        self.final_digests: dict[int, str] = {}

    def consider(
        self, step: int, scores: dict[int, dict[str, Any]], weights: dict[int, Any]
    ) -> list[int]:
        """Takes in one evaluation of some members, and returns those that are to stop."""
        found = np.array([sound_return(x) for x in scores.values()], np.float64)  # None is NaN
        # Every process follows the leader, whose scores another's could miss by a rounding.
        found = cluster.gather(found.view(np.int64).tolist())[0].view(np.float64)
        for position, value in zip(scores, found, strict=True):
            if value >= self._returns[position]:  # of equals, the one that has trained longer
                self._returns[position], self.steps[position] = value, step
                self.weights[position] = jax.tree.map(np.array, weights[position])
        return [position for position in scores if self._returns[position] >= self._aim]

    def as_arrays(self) -> Arrays:
        """For a checkpoint."""
        if not self.weights:
            return {}
        positions, filler = range(len(self.steps)), next(iter(self.weights.values()))
        weights = to_arrays(stack([self.weights.get(x, filler) for x in positions]))
        digests = (self.final_digests.get(x, "").ljust(64).encode() for x in positions)
        arrays = {
            "returns": self._returns.copy(),
            "steps": self.steps.copy(),
            "digests": np.array([list(digest) for digest in digests], np.uint8),
            **{_WEIGHTS + name: array for name, array in weights.items()},
        }
        return {_PREFIX + name: array for name, array in arrays.items()}

    def restore(self, arrays: Arrays, shapes: Any) -> None:
        """Takes its own entries out of `arrays`. `shapes` are those of one member's weights."""
        names: Sequence[str] = [name for name in arrays if name.startswith(_PREFIX)]
        own = {name.removeprefix(_PREFIX): arrays.pop(name) for name in names}
        if not own:
            return
        self._returns, self.steps = np.array(own.pop("returns")), np.array(own.pop("steps"))
        digests = (row.tobytes().decode().strip() for row in own.pop("digests"))
        self.final_digests = {position: x for position, x in enumerate(digests) if x}
        shapes = jax.tree.map(lambda x: x.update(shape=(len(self.steps), *x.shape)), shapes)
        stored = {name.removeprefix(_WEIGHTS): array for name, array in own.items()}
        stacked = jax.device_get(from_arrays(shapes, stored))
        self.weights = {
            position: jax.tree.map(lambda leaf, at=position: leaf[at], stacked)
            for position in np.flatnonzero(self.steps).tolist()
        }
