"""What an environment shows at one moment, as a flat list of arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.host.actions import Actions
from jaxrl.host.observations import Misfit, Observations

MASK = "action_mask"


class Reader:
    """The list holds each entry of the observation, and then the mask if there is one."""

    def __init__(self, observation_space: Any, action_space: Any, info: Any) -> None:
        self.observations, self.actions = Observations(observation_space), Actions(action_space)
        self.gives_masks = self.actions.choices is not None and MASK in info

    def read(self, observation: Any, info: Any, *, has_ended: bool = False) -> list[np.ndarray]:
        arrays = [entry.read(observation) for entry in self.observations.entries]
        return arrays + self._mask(info.get(MASK) if info else None, has_ended)

    def read_batch(self, observation: Any, info: Any, count: int) -> list[np.ndarray]:
        """A mask that is not given allows all actions, and `missing_masks` tells which."""
        arrays = [entry.read(observation, (count,)) for entry in self.observations.entries]
        return arrays + self.read_masks(info, count)

    def read_masks(self, info: Mapping[str, Any], count: int) -> list[np.ndarray]:
        masks = []
        for row, is_missing in enumerate(self.missing_masks(info, count)):
            try:
                masks += self._mask(None if is_missing else info[MASK][row], has_ended=True)
            except Misfit as error:
                raise Misfit(str(error), row) from None
        return [np.stack(masks)] if masks else []

    @staticmethod
    def missing_masks(info: Mapping[str, Any], count: int) -> np.ndarray:
        return ~np.asarray(info.get(f"_{MASK}", np.full(count, MASK in info)), bool)

    def check(self, arrays: Sequence[np.ndarray]) -> None:
        """The values of a batch."""
        for entry, array in zip(self.observations.entries, arrays, strict=False):
            entry.check(array)

    def arrange(self, arrays: Sequence[np.ndarray]) -> tuple[Any, Any]:
        """The observation and the mask that an agent gets."""
        entries = self.observations.entries
        leaves = [entry.arrange(array) for entry, array in zip(entries, arrays, strict=False)]
        return self.observations.tree(leaves), arrays[len(entries)] if self.gives_masks else None

    def _mask(self, given: Any, has_ended: bool) -> list[np.ndarray]:
        choices = self.actions.choices
        if choices is None or (given is None and not self.gives_masks):
            return []
        if not self.gives_masks:
            raise Misfit(f'gave info["{MASK}"] after a step, so its reset must give one too')
        if given is None and not has_ended:
            raise Misfit(f'gave no info["{MASK}"], as it did after its first reset')
        return [choices if given is None else self.actions.read_mask(given)]
