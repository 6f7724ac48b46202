"""The arguments of an environment's constructor, as a config or a caller gives them."""

import dataclasses
import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxrl._checks.fields import check

_NO_DEFAULT = inspect.Parameter.empty
_PLAIN_TYPES = (bool, int, float, str)


class Values(dict[str, Any]):
    """A dict that a static field can hold, whatever is in it."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Values) and are_same(dict(self), dict(other))

    def __ne__(self, other: object) -> bool:
        return not self == other


@dataclasses.dataclass(frozen=True)
class Option:
    """One argument. Its default and its annotation say which type it has, if anything does."""

    default: Any = _NO_DEFAULT
    annotation: str = ""

    @property
    def is_required(self) -> bool:
        return self.default is _NO_DEFAULT

    def read(self, name: str, value: Any) -> Any:
        """`value` as the constructor is to get it. TOML has lists, and no tuples or arrays."""
        if isinstance(value, list):
            if isinstance(self.default, np.ndarray) or "ndarray" in self.annotation.lower():
                return np.array(value)
            is_tuple = isinstance(self.default, tuple) or self.annotation.lower().startswith(
                "tuple"
            )
            return as_tuples(value) if is_tuple else value
        kind: Any = type(self.default)
        if kind not in _PLAIN_TYPES or type(value) not in _PLAIN_TYPES:
            return value
        if self.annotation == "float" or (kind is int and not self.annotation):
            kind = int | float
        elif self.annotation not in ("", kind.__name__):
            return value
        return check(name, kind, value)


def options_of(make: Callable[..., Any], defaults: Mapping[str, Any]) -> dict[str, Option]:
    """The named arguments of `make`. `defaults` replace its own."""
    options = {key: Option(default) for key, default in defaults.items()}
    for key, parameter in inspect.signature(make).parameters.items():
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            written = "" if parameter.annotation is _NO_DEFAULT else parameter.annotation
            text = written.__name__ if written in _PLAIN_TYPES else str(written)
            options[key] = Option(
                defaults.get(key, parameter.default), text.removeprefix("typing.")
            )
    return options


def are_same(first: Any, second: Any) -> bool:
    """Equal, and of one type throughout."""
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(are_same(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(are_same, first, second))
    return first is second or (type(first) in _PLAIN_TYPES and first == second)


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def written(name: str, value: Any) -> Any:
    """`value` as TOML gives it back, or a `ValueError`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: written(name, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [written(name, entry) for entry in value]
    if type(value) not in _PLAIN_TYPES:
        raise ValueError(f"{name} must be a value that TOML can hold, got {reprlib.repr(value)}")
    return value
