"""Reads Gymnasium's observations as the arrays that a network takes."""

import dataclasses
import functools
import operator
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

Path = tuple[Any, ...]

_SMALLEST_IMAGE = 16
_KEPT_DTYPES = (np.bool_, np.uint8, np.int8)


class Unfit(ValueError):
    """An environment that no agent could rightly learn from. The message calls it "it"."""


class Misfit(Exception):
    """A value that its space rules out. `row` is its place in a batch, if that is known."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


def leaves_of(space: Any, name: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each array in an element of `space`: the keys that lead to it, and its space."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        entries = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, entry in entries:
            yield from leaves_of(entry, name, (*path, key))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield path, space
    else:
        raise Unfit(
            f"its {label(name, path)} has the space {space!r}; allowed: Box, Discrete, "
            "MultiDiscrete, MultiBinary, and a Dict or Tuple of those. Drop or convert it with a "
            "wrapper, such as FilterObservation"
        )


def label(name: str, path: Path) -> str:
    return name + "".join(f"[{key!r}]" for key in path)


def pick(value: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, value)


def nest(space: Any, leaves: Iterator[Any]) -> Any:
    """An element of `space` from its arrays, in the order of `leaves_of`."""
    if isinstance(space, spaces.Dict):
        return {key: nest(entry, leaves) for key, entry in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(entry, leaves) for entry in space)
    return next(leaves)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One array of an observation.

    Attributes:
        shape: As the environment gives it.
        dtype: As the network's side holds it. Wide numbers are float32, as a network sees them.
        low, high: Its bounds, which are inclusive.
        is_choice: Whether it is one of some categories, which a network gets one-hot.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    low: Any
    high: Any
    is_choice: bool = False

    @staticmethod
    def of(path: Path, space: Any) -> "Entry":
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            count: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low, high = (np.asarray(x, np.int32) for x in (space.start, space.start + count - 1))
            return Entry(path, low.shape, np.dtype(np.int32), low, high, is_choice=True)
        if isinstance(space, spaces.MultiBinary):
            return Entry(path, space.shape, np.dtype(bool), False, True)
        dtype = space.dtype if space.dtype in _KEPT_DTYPES else np.dtype(np.float32)
        with np.errstate(over="ignore"):
            return Entry(
                path, space.shape, dtype, space.low.astype(dtype), space.high.astype(dtype)
            )

    @property
    def name(self) -> str:
        return label("observation", self.path)

    def read(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """A copy of its part of `observation`, in `dtype`."""
        try:
            given = np.asarray(pick(observation, self.path))
        except (LookupError, TypeError, ValueError):
            given = np.array(None)
        if given.dtype.kind not in "biuf":
            raise Misfit(f"gave {reprlib.repr(observation)}, in which {self.name} is no array")
        if given.shape != (*batch, *self.shape):
            wanted = (*batch, *self.shape)
            raise Misfit(f"gave an {self.name} of shape {given.shape}, where {wanted} is declared")
        if self.dtype.kind == "f" or given.dtype == self.dtype:
            return given.astype(self.dtype, order="C")
        with np.errstate(invalid="ignore"):
            array = given.astype(self.dtype, order="C")
        if (array != given).any():
            row = _first_row(array != given) if batch else None
            raise Misfit(
                f"gave an {self.name} of {given[array != given][0]}, outside its space", row
            )
        return array

    def check(self, batch: np.ndarray) -> None:
        """Refuses what would corrupt learning. A `Box` may be left, as many environments do."""
        if self.is_choice:
            wrong = (batch < self.low) | (batch > self.high)
        elif self.dtype.kind == "f":
            wrong = ~np.isfinite(batch)
        else:
            return
        if wrong.any():
            message = f"gave an {self.name} with {batch[wrong][0]} in it"
            raise Misfit(
                message + (", outside its space" if self.is_choice else ""), _first_row(wrong)
            )

    def arrange(self, array: Any) -> Any:
        """Categories from 0, and images channels-last. It takes NumPy or JAX, and a batch too."""
        if self.is_choice:
            return array - self.low if self._has_offset else array
        batch = array.shape[: array.ndim - len(self.shape)]
        if self._is_grey_image:
            return array[..., None]
        if not self._has_channels_first:
            return array
        first = len(batch)
        order = (*range(first), first + 1, first + 2, first, *range(first + 3, array.ndim))
        return array.transpose(order).reshape(*batch, *self.shape[1:3], -1)

    @functools.cached_property
    def _has_offset(self) -> bool:
        return bool(np.any(self.low))

    @functools.cached_property
    def _is_grey_image(self) -> bool:
        return (
            self.dtype == np.uint8 and len(self.shape) == 2 and min(self.shape) >= _SMALLEST_IMAGE
        )

    @functools.cached_property
    def _has_channels_first(self) -> bool:
        """Or a stack of frames, whose channels are then joined."""
        if len(self.shape) not in (3, 4) or self.shape[3:] not in ((), (1,), (3,)):
            return False
        channels, height, width = self.shape[:3]
        return channels < height == width >= 8 or min(height, width) >= max(16, 3 * channels)


def _first_row(wrong: np.ndarray) -> int:
    return int(np.argwhere(wrong)[0, 0])


class Observations:
    """A `Tuple` becomes a dict with the keys "0", "1" and so on."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.entries = [Entry.of(*leaf) for leaf in leaves_of(space, "observation")]

    def tree(self, leaves: Sequence[Any]) -> Any:
        """The network's structure, with one of `leaves` for each entry."""
        if not self.entries[0].path:
            return leaves[0]
        tree: dict[str, Any] = {}
        for entry, leaf in zip(self.entries, leaves, strict=True):
            *parents, last = map(str, entry.path)
            functools.reduce(lambda node, key: node.setdefault(key, {}), parents, tree)[last] = leaf
        return tree
