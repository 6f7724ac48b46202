"""Hashes the source of the user's modules that a config names, to notice a later edit."""

import ast
import contextlib
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl.core.origins import is_users


def class_names(tables: Mapping[str, Any]) -> list[str]:
    """The names with a module in them, such as `module:Class`, in one member's tables."""
    parts = [x for x in tables.values() if isinstance(x, dict)]
    parts += tables.get("env", {}).get("wrappers", ())
    names = [*(table.get("name") for table in parts), tables.get("agent", {}).get("memory")]
    return [name for name in names if isinstance(name, str) and ":" in name]


def fingerprint(members: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """For each module that the members' tables name, and each of the user's that those import."""
    names = {name for tables in members for name in class_names(tables)}
    waiting, found = [name.partition(":")[0].rpartition("/")[2] for name in names], {}
    while waiting:
        name = waiting.pop()
        file = _file_of(name)
        if name in found or file is None:
            continue
        with contextlib.suppress(OSError, SyntaxError, ValueError, ImportError):  # it has no source
            source = Path(file).read_bytes()
            found[name] = hashlib.sha256(source).hexdigest()[:16]
            imported = _imports(ast.parse(source), sys.modules[name].__package__)
            waiting += [other for other in imported if is_users(_file_of(other))]
    return dict(sorted(found.items()))


def _file_of(name: str) -> str | None:
    return getattr(sys.modules.get(name), "__file__", None)


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
