"""What goes to the terminal from elsewhere, and what happens when the terminal is gone."""

import contextlib
import importlib.metadata
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from jaxrl.cli.text import say, tell


class _Forgiving:
    """A text stream that drops what it cannot write."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError:  # what it has buffered would fail again, last of all as Python exits
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


def outlive_the_terminal() -> None:
    """From now on a closed pipe or a lost terminal stops only the printing."""
    sys.stdout, sys.stderr = _Forgiving(sys.stdout), _Forgiving(sys.stderr)


def hide_false_alarms() -> None:
    """Silences XLA's log in one version. It must come before JAX is imported.

    On a processor with AVX-512, jaxlib 0.10.1 logs two long errors for each program that it reads
    from the cache, though that runs rightly: https://github.com/openxla/xla/issues/44565.
    Failures still raise their exceptions.
    """
    # JAX sets level 1 itself, so that is what a command started from a notebook inherits.
    is_chosen = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") != "1"
    if importlib.metadata.version("jaxlib") == "0.10.1" and not is_chosen:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Prints the library's notes, and each of Python's warnings once and as one line."""
    logger, handler, shown = logging.getLogger("jaxrl"), _Notes(), set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            text = re.sub(r"^\x1b\[33mWARN: |\x1b\[0m$", "", str(message))  # as Gymnasium has them
            tell(f"warning: {text}", "yellow")

    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        logger.removeHandler(handler)
