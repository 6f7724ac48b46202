"""Turns Ctrl-C and SIGTERM into a request to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Launchers pass on a Ctrl-C that the terminal has already sent to the whole process group.
_ECHO_SECONDS = 0.5


@contextlib.contextmanager
def stop_requests(on_first: Callable[[], None]) -> Iterator[list[int]]:
    """Yields a list that gains the number of the first signal. A later Ctrl-C stops at once."""
    received: list[int] = []
    first_time = 0.0

    def note(number: int, _: object) -> None:
        nonlocal first_time
        if not received:
            received.append(number)
            first_time = time.monotonic()
            on_first()
        elif number == signal.SIGINT and time.monotonic() - first_time > _ECHO_SECONDS:
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _SIGNALS if in_main_thread}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
