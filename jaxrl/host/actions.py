"""Presents any of Gymnasium's action spaces as one array of choices, or one of floats."""

import contextlib
import itertools
import math
import reprlib
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.host.observations import Misfit, Unfit, label, leaves_of, nest, pick

_MOST_WHOLE_NUMBERS = 1024


class Actions:
    """The parts of a `Dict` or a `Tuple` are joined into one vector.

    Attributes:
        shape: Of an agent's action.
        dtype: The smallest that holds one.
        low, high: Inclusive bounds in the environment's own numbers, with that shape.
        choices: bool[*shape, most]: those that each part has; `None` for floats.
    """

    def __init__(self, space: Any) -> None:
        self._space, self._parts = space, [x for _, x in leaves_of(space, "action")]
        kinds = {part.dtype.kind == "f" for part in self._parts}
        if len(kinds) > 1:
            raise Unfit(
                f"its action space {space} mixes choices with floats, which no agent takes; make "
                "them one kind with a wrapper, such as TransformAction"
            )
        bounds = [_bounds(*leaf) for leaf in leaves_of(space, "action")]
        sizes = [math.prod(part.shape) for part in self._parts]
        self._ends = list(itertools.accumulate(sizes, initial=0))
        self.shape: tuple[int, ...] = self._parts[0].shape if len(sizes) == 1 else (sum(sizes),)
        self.low, self.high = (
            np.concatenate([np.ravel(x) for x in side]).reshape(self.shape)
            for side in zip(*bounds, strict=True)
        )
        self.choices, self.dtype = None, np.dtype(np.float32)
        if kinds == {False}:
            counts = self.high - self.low + 1
            self.choices = np.arange(counts.max()) < counts[..., None]
            self.dtype = np.min_scalar_type(counts.max() - 1)
        is_as_given = space.dtype == np.float32 if self.choices is None else not self.low.any()
        self._is_plain = space is self._parts[0] and is_as_given

    def for_env(self, action: np.ndarray) -> Any:
        """A new element of the environment's space, or a batch of them."""
        if self._is_plain:
            return action.astype(self._space.dtype)[()]
        if self.choices is None:  # a bound may lie between two float32 numbers
            action = np.minimum(np.maximum(action, self.low), self.high)
        parts = zip(self._parts, self.split(action), strict=True)
        return nest(self._space, (np.asarray(x, part.dtype)[()] for part, x in parts))

    def split(self, action: Any) -> list[Any]:
        """Each part in the environment's own numbers, of NumPy or JAX, and of a batch too."""
        action = action if self.choices is None else action + self.low
        if len(self._parts) == 1:
            return [action]
        return [
            action[..., start:end].reshape((*action.shape[:-1], *part.shape))
            for part, (start, end) in zip(self._parts, itertools.pairwise(self._ends), strict=True)
        ]

    def nested(self, action: Any) -> Any:
        """As `for_env`, under `jit`."""
        return nest(self._space, iter(self.split(action)))

    def read_mask(self, given: Any) -> np.ndarray:
        """bool[*shape, most], from a mask for each part, or from those joined end to end."""
        assert self.choices is not None
        parts = given
        if isinstance(given, dict):  # in the order of the space, which sorts its keys
            with contextlib.suppress(LookupError, TypeError):
                parts = [_flattened(pick(given, path)) for path, _ in leaves_of(self._space, "")]
        flat, wanted = _flattened(parts), int(self.choices.sum())
        if flat.dtype.kind not in "biuf" or flat.size != wanted:
            raise Misfit(
                f'gave {reprlib.repr(given)} as info["action_mask"], and not {wanted} flags'
            )
        mask: np.ndarray = self.choices.copy()
        mask[self.choices] = flat != 0
        return mask


def _flattened(mask: Any) -> np.ndarray:
    is_ragged = isinstance(mask, np.ndarray) and mask.dtype == object and mask.ndim
    if (isinstance(mask, tuple | list) or is_ragged) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)


def _bounds(path: Any, space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        start = np.asarray(space.start, np.int64)
        count: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return start, start + count - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int64), np.ones(space.shape, np.int64)
    if space.dtype.kind == "f":
        return space.low, space.high
    if np.any(space.high.astype(float) - space.low >= _MOST_WHOLE_NUMBERS):
        raise Unfit(
            f"its {label('action', path)} has the space {space}; each whole number is a choice, so "
            f"there may be at most {_MOST_WHOLE_NUMBERS:,}. Declare floats, and round them in step"
        )
    return space.low.astype(np.int64), space.high.astype(np.int64)
