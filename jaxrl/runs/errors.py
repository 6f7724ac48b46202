"""The ways in which a run does not finish."""

import contextlib
import importlib.util
import shlex
from collections.abc import Iterator
from pathlib import Path


class InputError(ValueError):
    """A config, an argument or a folder is not acceptable. The command exits with status 2."""


class Damaged(InputError):
    """A file could be read, and its content is not what jaxrl writes."""


class RunError(RuntimeError):
    """A run could not go on. The command exits with status 1."""


class Interrupted(BaseException):
    """A signal stopped the run, which can be resumed.

    Like `KeyboardInterrupt`, it passes through the `except Exception` of a loop over runs.
    """

    def __init__(self, signal_number: int, folder: Path, when: str) -> None:
        super().__init__(f"stopped {when}; continue with: jaxrl resume {shlex.quote(str(folder))}")
        self.signal_number, self.folder = signal_number, folder


def unreadable(path: Path, cause: str) -> RunError:
    """For a checkpoint that fails without proof of damage."""
    return RunError(
        f"cannot read {path} ({cause}); nothing was changed. Resume again once it can be read; or, "
        f"if it is lost for good, rename it to {path.name}.damaged"
    )


def require_extra(module: str, prefix: str = "", extra: str = "") -> None:
    """Raises `InputError`, with the install command, unless `module` could be imported."""
    # A folder of that name, such as the one that W&B leaves, is found too, but has no origin.
    if not getattr(importlib.util.find_spec(module), "origin", None):
        raise InputError(f'{prefix}{module} is not installed; pip install ".[{extra or module}]"')


@contextlib.contextmanager
def as_input_error(prefix: str = "") -> Iterator[None]:
    """Reports a `ValueError`, whose message starts with a field's name, as bad input."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{prefix}{error}") from error


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a full disk or an unwritable folder by name."""
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error
