"""The settings of a dataclass, as `help()` and the reference pages show them."""

import dataclasses
import inspect
import re
import textwrap
from typing import Any

_SECTION = re.compile(r"^Attributes:\n((?:    .*\n?)+)", re.M)
_ENTRY = re.compile(r"^(\w[\w, ]*?)(?: \(.*?\))?: (.*)")


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    default: str  # as Python, or empty if there is none
    is_static: bool
    meaning: str


def settings_of(cls: type) -> list[Setting]:
    """Each argument of the constructor, explained by the nearest class that documents it."""
    meanings: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        meanings |= documented_attributes(base)
    return [
        Setting(name, _default(x), bool(x.metadata.get("static")), meanings.get(name, ""))
        for name, x in _fields(cls).items()
        if x.init
    ]


def doc_with_settings(cls: type) -> str:
    """Its docstring, with every setting and its default under `Attributes:`."""
    lines = [summary_of(cls), "", "Attributes:"]
    for setting in settings_of(cls):
        notes = f"default {setting.default}" if setting.default else "required"
        notes += ", static" if setting.is_static else ""
        entry = f"{setting.name} ({notes}): {setting.meaning}".removesuffix(": ")
        lines += textwrap.wrap(
            entry, 92, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
        )
    return "\n" + "\n".join(lines).lstrip()  # a first line would not count when it is dedented


def summary_of(cls: type) -> str:
    """Its own docstring, without `Attributes:`."""
    return _SECTION.sub("", inspect.cleandoc(cls.__doc__ or "")).strip()


def documented_attributes(cls: type) -> dict[str, str]:
    """The entries under its own `Attributes:`. One may explain several names, as `mass, length`."""
    section = "".join(_SECTION.findall(inspect.cleandoc(cls.__doc__ or "")))
    entries = (_ENTRY.match(" ".join(x.split())) for x in re.split(r"\n(?=    \S)", section))
    return {name: x[2] for x in entries if x for name in x[1].split(", ")}


def _fields(cls: type) -> "dict[str, dataclasses.Field[Any]]":
    """Also in `__init_subclass__`, before the dataclass decorator has added the class's own."""
    fields = {x.name: x for x in dataclasses.fields(cls)}
    if "__dataclass_fields__" not in vars(cls):
        bases = filter(dataclasses.is_dataclass, reversed(cls.__mro__[1:]))  # a mixin is one too
        fields = {x.name: x for base in bases for x in dataclasses.fields(base)}
        for name, kind in inspect.get_annotations(cls).items():
            if not re.search("ClassVar|KW_ONLY", str(kind)):
                value: Any = getattr(cls, name, dataclasses.MISSING)
                is_field = isinstance(value, dataclasses.Field)
                fields[name] = value if is_field else dataclasses.field(default=value)
    return fields


def _default(field: "dataclasses.Field[Any]") -> str:
    if field.default_factory is not dataclasses.MISSING:
        return "{}" if field.default_factory is dict else "..."
    return "" if field.default is dataclasses.MISSING else repr(field.default)
