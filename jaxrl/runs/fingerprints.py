"""Hashes the source of the user's modules that a config names, to notice a later edit."""

import ast
import contextlib
import hashlib
import importlib.util
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl._checks.origins import is_users


def class_names(tables: Mapping[str, Any]) -> list[str]:
    """The names with a module in them, such as `module:Class`, in one member's tables."""
    parts = [x for x in tables.values() if isinstance(x, dict)]
    parts += tables.get("env", {}).get("wrappers", ())
    names = [*(table.get("name") for table in parts), tables.get("agent", {}).get("memory")]
    return [name for name in names if isinstance(name, str) and ":" in name]


def fingerprint(members: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """A hash of each of the `source_files` of the members' tables."""
    files = source_files(name for tables in members for name in class_names(tables))
    return {name: hashlib.sha256(x.read_bytes()).hexdigest()[:16] for name, x in files.items()}


def source_files(names: Iterable[str]) -> dict[str, Path]:
    """Of the imported module of each `module:Class`, and each of the user's that those import."""
    waiting = [name.partition(":")[0].rpartition("/")[2] for name in set(names) if ":" in name]
    found: dict[str, Path] = {}
    while waiting:
        name = waiting.pop()
        file = _file_of(name)
        if name in found or file is None or not Path(file).is_file():
            continue
        found[name] = Path(file)
        waiting += [other for other in imports_of(name) if is_users(_file_of(other))]
    return dict(sorted(found.items()))


def imports_of(name: str) -> list[str]:
    """What the source of an imported module may import, also inside its functions."""
    module = sys.modules[name]
    with contextlib.suppress(SyntaxError, ValueError, ImportError):  # it has no source
        imported = _imports(ast.parse(Path(str(module.__file__)).read_bytes()), module.__package__)
        return [package for other in (name, *imported) for package in _with_packages(other)]
    return []


def _with_packages(name: str) -> Iterator[str]:
    """Importing `a.b` runs `a` too."""
    return itertools.accumulate(name.split("."), "{}.{}".format)


def _file_of(name: str) -> str | None:
    return getattr(sys.modules.get(name), "__file__", None)


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
