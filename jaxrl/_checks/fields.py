"""Checks the fields of a dataclass against their annotations.

One set of checks serves the library and config files. Every message starts with the field's name.
"""

import contextlib
import dataclasses
import functools
import inspect
import reprlib
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import jax
import numpy as np
import pydantic
from pydantic import Field

from jaxrl._checks.names import suggest

T = TypeVar("T")

INT32_MAX = 2**31 - 1

Count = Annotated[int, Field(ge=1, le=INT32_MAX)]
Natural = Annotated[int, Field(ge=0, le=INT32_MAX)]
Steps = Annotated[int, Field(ge=1, le=2**53)]
Interval = Annotated[int, Field(ge=0, le=2**53)]  # steps, or 0 for never
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]

# Flax adds these two to every module; they are not options.
_FLAX_FIELDS = ("parent", "name")
_WRITTEN = "_written_annotations"
_UNTRACE = "under jax.jit, list it in static_argnames, or fix it in a closure"


class PlainlyAnnotated:
    """A base for dataclasses whose signature is to say `int` where the source says `Count`.

    Otherwise `help()` would spell out pydantic's objects. `option_types` keeps the limits.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        with contextlib.suppress(NameError):  # from Python 3.14 on, for a name that comes later
            written = inspect.get_annotations(cls)
            # With `slots=True` the class is made twice, the second time from the bare types.
            setattr(cls, _WRITTEN, vars(cls).get(_WRITTEN, written))
            cls.__annotations__ = {n: _bare(x) if _is_plain(x) else x for n, x in written.items()}
        super().__init_subclass__(**options)  # last, since Flax's makes the dataclass


def check(name: str, annotation: Any, value: Any) -> Any:
    """Returns `value` as the plain type that `annotation` names, or raises `ValueError`.

    A whole float such as `1e6` passes for an int, an int for a float and a list for a tuple.
    """
    if _is_traced(value):
        raise ValueError(f"{name} must be a plain value, and it is traced; {_UNTRACE}")
    plain = _to_python(value)
    problems: list[str] = []
    for candidate in (plain, _floats_to_ints(plain)):
        try:
            return _adapter(annotation).validate_python(candidate, strict=True)
        except pydantic.ValidationError as error:
            problems = [problem["msg"] for problem in error.errors()]
    wishes = dict.fromkeys(problem.removeprefix("Input should be ") for problem in problems)
    allowed = " or ".join(wishes).replace("valid tuple", "list").replace("valid ", "")
    allowed = allowed.replace("a integer", "an integer").replace("a boolean", "true or false")
    raise ValueError(f"{name} must be {allowed}, got {reprlib.repr(value)}")


def check_fields(instance: Any) -> None:
    """Checks, and converts in place, every field that is annotated with a plain type.

    A field that is a pytree leaf may also hold an array, whose elements are checked, or a tracer.
    """
    annotations = option_types(type(instance))
    for field in dataclasses.fields(instance):
        annotation = annotations.get(field.name)
        if annotation is None:
            continue
        value = getattr(instance, field.name)
        is_array = isinstance(value, jax.Array | np.ndarray)
        if isinstance(value, jax.core.Tracer):
            if field.metadata.get("static"):
                raise ValueError(
                    f"{field.name} fixes a shape or a loop, so it cannot be traced; {_UNTRACE}"
                )
        elif is_array and not field.metadata.get("static"):
            for element in np.unique(value).tolist():
                check(field.name, annotation, element)
        else:
            object.__setattr__(instance, field.name, check(field.name, annotation, value))


def option_types(cls: type) -> dict[str, Any]:
    """Maps each field of `cls` that a config file can set to its annotation."""
    return dict(_option_types(cls))


@functools.cache
def _option_types(cls: type) -> dict[str, Any]:
    options = {}
    for field in dataclasses.fields(cls):
        if not field.init or (field.name in _FLAX_FIELDS and hasattr(cls, "scope")):
            continue
        annotation = _resolve(cls, field)
        if _is_plain(annotation):
            options[field.name] = annotation
    return options


def build(cls: type[T], options: Mapping[str, Any], **given: Any) -> T:
    """Calls `cls(**given, **options)`, with a `ValueError` for an unknown or missing option."""
    fields = {
        field.name: field
        for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        if field.init
        and field.name not in given
        and not (field.name in _FLAX_FIELDS and hasattr(cls, "scope"))
    }
    for key in options:
        if key not in fields:
            raise ValueError(f"{key} is not an option of {cls.__name__}; {suggest(key, fields)}")
    for name, field in fields.items():
        has_default = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
        if not has_default and name not in options:
            raise ValueError(f"{name} is required by {cls.__name__}")
    return cls(**given, **{name: _without_lists(value) for name, value in options.items()})


def _without_lists(value: Any) -> Any:
    """A list cannot be hashed, as a static field and a Flax module's field must be."""
    return tuple(map(_without_lists, value)) if isinstance(value, list) else value


def _resolve(cls: type, field: "dataclasses.Field[Any]") -> Any:
    """The annotation as written. A postponed one is evaluated alone, so that it spoils no other."""
    if not isinstance(field.type, str):
        for base in cls.__mro__:
            if field.name in (written := vars(base).get(_WRITTEN, {})):
                return written[field.name]
        return field.type
    owner = next(c for c in cls.__mro__ if field.name in getattr(c, "__annotations__", {}))
    namespace = {"__annotations__": {"value": field.type}, "__module__": owner.__module__}
    try:
        return typing.get_type_hints(type("Holder", (), namespace), include_extras=True)["value"]
    except NameError:
        return Any


def _bare(annotation: Any) -> Any:
    """Without the metadata of any `Annotated` inside it."""
    return typing.get_type_hints(type("Holder", (), {"__annotations__": {"x": annotation}}))["x"]


def _is_plain(annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _is_plain(arguments[0])
    if origin in (typing.Union, types.UnionType, tuple):
        return all(argument is ... or _is_plain(argument) for argument in arguments)
    return origin is Literal or annotation in (bool, int, float, str, type(None))


@functools.cache
def _adapter(annotation: Any) -> "pydantic.TypeAdapter[Any]":
    return pydantic.TypeAdapter(annotation)


def _is_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_traced, value))
    return isinstance(value, jax.core.Tracer)


def _to_python(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        value = value.tolist()
    return tuple(map(_to_python, value)) if isinstance(value, list | tuple) else value


def _floats_to_ints(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_floats_to_ints, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
