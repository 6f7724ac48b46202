"""Reads single key presses from a POSIX terminal."""

import contextlib
import os
import re
import select
import sys
from collections.abc import Callable, Iterator

from jaxrl.runs.errors import InputError

_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_LETTERS = {"w": "up", "s": "down", "d": "right", "a": "left", "\x1b": "q", "\x04": "q"}


def parse_keys(typed: str) -> list[str]:
    """Arrows and WASD become directions, Escape becomes `q`, and other sequences are dropped."""
    keys = []
    for final, single in re.findall(r"\x1b[\[O][0-9;]*([@-~])|(.)", typed, re.DOTALL):
        keys.append(_ARROWS.get(final) if final else _LETTERS.get(single.lower(), single.lower()))
    return [key for key in keys if key]


@contextlib.contextmanager
def keyboard() -> Iterator[Callable[[float], list[str]]]:
    """Yields a function that waits up to so many seconds for keys, and returns them."""
    if os.name != "posix" or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("play needs a POSIX terminal; for a GIF of a run, use jaxrl render")
    import termios
    import tty

    descriptor = sys.stdin.fileno()

    def read(timeout: float) -> list[str]:
        if not select.select([descriptor], [], [], timeout)[0]:
            return []
        typed = os.read(descriptor, 256)
        return parse_keys(typed.decode(errors="ignore")) if typed else ["q"]

    settings = termios.tcgetattr(descriptor)
    try:
        tty.setcbreak(descriptor)
        yield read
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, settings)
