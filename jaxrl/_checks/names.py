"""Looks things up by the names that people type."""

import contextvars
import difflib
import importlib
import inspect
import logging
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")

importer = contextvars.ContextVar[Callable[[str], ModuleType]](
    "importer", default=importlib.import_module
)
"""What imports the module of a name. It is replaced while names come from a folder."""


may_call = contextvars.ContextVar[Callable[[str], None]]("may_call", default=lambda name: None)
"""Raises `ValueError` unless the function that `module:name` names may be called.

It is replaced likewise: a module that is already imported, such as `os`, has harmful ones.
"""


class Refused(ImportError):
    """An `importer` would not run a module. The message says why."""


def suggest(word: str, allowed: Iterable[str]) -> str:
    """Ends a message about an unknown `word`: the nearest match, if any, and what is allowed."""
    names = sorted(allowed)
    listing = f"allowed: {', '.join(names)}" if names else "it has none"
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"did you mean {nearest[0]}? ({listing})" if nearest else listing


def match_name(name: str, allowed: Iterable[str]) -> str | None:
    """Finds `name` in `allowed`, ignoring case, hyphens and underscores."""

    def squash(text: str) -> str:
        return text.strip().lower().replace("-", "").replace("_", "")

    return next((known for known in allowed if squash(known) == squash(name)), None)


named_modules: set[str] = set()
"""Those that names have given in this process."""


def import_named(name: str, module_name: str) -> ModuleType:
    """Imports the module that `name` gives. That runs its code, so the first time is logged."""
    is_new = module_name not in sys.modules
    named_modules.add(module_name)
    try:
        module = importer.get()(module_name)
    except Refused as error:
        raise ValueError(f"name {name!r}: {error}") from None
    except Exception as error:  # the user's module may raise anything
        cause = f"{type(error).__name__}: {error}"
        is_missing = getattr(error, "name", None) == module_name.partition(".")[0]
        advice = "; install it, or start in the folder that holds it" if is_missing else ""
        raise ValueError(
            f"name {name!r}: importing {module_name} failed ({cause}){advice}"
        ) from error
    if is_new:
        logging.getLogger("jaxrl").info("importing %s for %s", module_name, name)
    return module


def import_object(name: str) -> object:
    """What `package.module:Class` names, or `None` if the module has no such thing."""
    module_name, _, class_name = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), class_name]):
        raise ValueError(f"name {name!r} must have the form package.module:Class")
    return getattr(import_named(name, module_name), class_name, None)


def import_subclass(name: str, base: type[T], base_name: str = "") -> type[T]:
    """Imports `package.module:Class`, which must be a complete subclass of `base`."""
    found = import_object(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        base_name = base_name or f"jaxrl.{base.__name__}"
        raise ValueError(f"name {name!r} must be a subclass of {base_name} in that module")
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))  # type: ignore[attr-defined]
        raise ValueError(f"name {name!r}: {found.__name__} must define {missing}")
    return found
