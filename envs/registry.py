"""Finds an environment class by name."""

import importlib
import inspect
from typing import Any

from jaxrl.core.env import Env
from jaxrl.core.fields import build, match_name, suggest
from jaxrl.envs.snake import Snake

# A change of dynamics takes a new number. Old versions stay, oldest first, so that old runs open.
_CLASSES: dict[str, type[Env]] = {
    "snake-v0": Snake,
}


def names() -> list[str]:
    """The versioned names of the built-in environments."""
    return list(_CLASSES)


def make(name: str, /, **options: Any) -> Env:
    """Builds an environment.

    Args:
        name: A versioned name (`snake-v0`), a bare one for the newest version (`snake`), or
            `package.module:Class` for a subclass of `jaxrl.Env`, whose module is imported.
        **options: The environment's fields.

    Raises:
        ValueError: The name or an option is unknown, or a value is not allowed.
    """
    return build(resolve(name)[1], options)


def resolve(name: str) -> tuple[str, type[Env]]:
    """Returns the full name that a run records, and the class."""
    if not isinstance(name, str):
        raise ValueError(f"name must be a string, got {name!r}")
    if ":" in name:
        return name, _import_class(name)
    newest = {full.rpartition("-v")[0]: full for full in _CLASSES}
    known = match_name(name, [*_CLASSES, *newest])
    if known is None:
        hint = suggest(name, [*newest, "package.module:Class"])
        raise ValueError(f"name {name!r} is not an environment; {hint}")
    full = newest.get(known, known)
    return full, _CLASSES[full]


def _import_class(name: str) -> type[Env]:
    module_name, _, class_name = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), class_name]):
        raise ValueError(f"name {name!r} must have the form package.module:Class")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # the user's module may raise anything
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"name {name!r}: importing {module_name} failed ({cause})") from error
    found = getattr(module, class_name, None)
    if not (isinstance(found, type) and issubclass(found, Env)):
        raise ValueError(f"name {name!r}: {module_name} has no subclass of jaxrl.Env by that name")
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise ValueError(f"name {name!r}: {class_name} must define {missing}")
    return found
