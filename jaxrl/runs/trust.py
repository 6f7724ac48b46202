"""A folder is data: a module that it names is imported only if this user has trained with it.

What a user has trained with is kept in their home, which no folder can write to. A module counts as
theirs in the place where they used it, however it was edited since, and anywhere else as long as it
and what it imports are unchanged.
"""

import contextlib
import contextvars
import hashlib
import importlib
import importlib.abc
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from jaxrl._checks.names import Refused, importer, may_call
from jaxrl._checks.origins import is_users
from jaxrl.runs.fingerprints import imports_of, source_files

T = TypeVar("T")

_is_trusting = contextvars.ContextVar("is_trusting", default=False)
_directories = contextvars.ContextVar[tuple[str, ...]]("directories", default=())


def remember(names: Iterable[str]) -> None:
    """Notes the imported modules behind these `module:Class` names as this user's own."""
    names = list(names)
    try:
        for module, file in source_files(names).items():
            _marks().mkdir(mode=0o700, parents=True, exist_ok=True)
            _content_mark(module, file).touch()
            if not _is_trusting.get():  # which does not cover whatever lies there next
                _place_mark(module, file).touch()
            for name in (name for name in names if name.startswith(f"{module}:")):
                _name_mark(name, file).touch()
    except (OSError, RuntimeError) as error:  # the second is for a user without a home
        message = f"your modules cannot be noted as yours ({error}), so this will need --trust"
        warnings.warn(message, stacklevel=2)


def trusting(is_trusted: bool) -> contextlib.AbstractContextManager[None]:
    """With `is_trusted`, a folder that is opened inside may import whatever it names."""
    return _setting(_is_trusting, is_trusted or _is_trusting.get())


@contextlib.contextmanager
def finding_modules_in(directory: Path) -> Iterator[None]:
    """Finds the modules that names give in `directory` too, though never before an installed one.

    It joins `sys.path` only with such an import. Libraries try optional imports of their own, which
    would otherwise run any file of that name in a stranger's folder.
    """

    def load(module: str) -> ModuleType:
        if str(directory) not in sys.path:
            sys.path.append(str(directory))
        return importlib.import_module(module)

    with _setting(importer, load), _setting(_directories, (str(directory),)):
        yield


@contextlib.contextmanager
def opening(folder: Path, own_words: Any = ()) -> Iterator[None]:
    """Inside, a name is taken to come from `folder`, unless the user wrote it in `own_words`."""
    load, own = importer.get(), set(re.findall(r"([\w.]+):", str(own_words)))

    def load_if_own(module: str) -> ModuleType:
        if module in own or _is_trusting.get():
            return load(module)
        if module in sys.modules:
            return sys.modules[module]
        with _on_the_path(_directories.get()):
            file = _locate(module)
        if _has(_place_mark, module, file):
            is_on_the_path = importlib.util.find_spec(module.partition(".")[0]) is not None
            return importlib.import_module(module) if is_on_the_path else load(module)
        if _has(_content_mark, module, file):
            return _import_unchanged(module, folder)
        raise _refusal(module, folder)

    def require_own(name: str) -> None:
        is_own = name.partition(":")[0] in own or _is_trusting.get()
        if not (is_own or _has(_name_mark, name, folder)):
            raise ValueError(
                f"name {name!r}: {folder} would call this function, which you have not trained "
                "with; if you trust it, add --trust (in Python, trust=True)"
            )

    with _setting(importer, load_if_own), _setting(may_call, require_own):
        yield


def _refusal(module: str, folder: Path) -> Refused:
    return Refused(
        f"{folder} needs the module {module}, which you have not trained with as it is here, and "
        "importing runs its code; if you trust it, add --trust (in Python, trust=True)"
    )


def _locate(module: str) -> Path | None:
    """The file that importing `module` would run, found without importing its packages."""
    first, *rest = module.split(".")
    spec = importlib.util.find_spec(first) if first.isidentifier() else None
    for name in rest:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    if spec is None:
        raise ModuleNotFoundError(f"No module named {module!r}", name=first)
    return Path(spec.origin) if spec.origin and spec.has_location else None


def _import_unchanged(module: str, folder: Path) -> ModuleType:
    """From a place that may hold a stranger's files beside copies of the user's own."""

    loaded: list[str] = []

    class OwnSourcesOnly(importlib.abc.MetaPathFinder):
        def find_spec(
            self, name: str, path: Sequence[str] | None, target: Any = None
        ) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path)
            if spec is None or spec.origin is None or not is_users(spec.origin):
                return None
            if not _has(_content_mark, name, Path(spec.origin)):
                raise _refusal(name, folder)
            spec.loader = _WithoutBytecode(name, spec.origin)
            loaded.append(name)
            return spec

    sys.meta_path.insert(0, finder := OwnSourcesOnly())
    try:
        with _on_the_path(_directories.get()):
            imported = importlib.import_module(module)
            # What a function imports later would not be found, since this place leaves the path.
            for name in (name for own in loaded if own in sys.modules for name in imports_of(own)):
                with contextlib.suppress(ModuleNotFoundError):  # such as a class in a module
                    if name not in sys.modules and _has(_content_mark, name, _locate(name)):
                        importlib.import_module(name)
            return imported
    finally:
        sys.meta_path.remove(finder)


class _WithoutBytecode(SourceFileLoader):
    """The file in `__pycache__` need not be that of the source which was checked."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


def _marks() -> Path:
    """Not under `XDG_STATE_HOME`, which hosts that share a home may set differently."""
    return Path.home() / ".local" / "state" / "jaxrl" / "own-modules"


def _place_mark(module: str, file: Path) -> Path:
    # The file itself may be a link, from a stranger's folder to the user's own.
    return _marks() / _hash(f"{module} at ".encode() + bytes(file.parent.resolve() / file.name))


def _content_mark(module: str, file: Path) -> Path:
    return _marks() / _hash(f"{module} is ".encode() + file.read_bytes())


def _name_mark(name: str, _file: Path) -> Path:
    return _marks() / _hash(f"{name} is called".encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _has(mark: Callable[[str, Path], Path], module: str, file: Path | None) -> bool:
    try:
        return file is not None and mark(module, file).exists()
    except (OSError, RuntimeError):
        return False


@contextlib.contextmanager
def _on_the_path(directories: Sequence[str]) -> Iterator[None]:
    added = [directory for directory in directories if directory not in sys.path]
    sys.path += added
    try:
        yield
    finally:
        for directory in added:
            sys.path.remove(directory)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
