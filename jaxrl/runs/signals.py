"""Turns the signals that end a job into a request to stop, and sees that the process does end."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

PATIENCE_SECONDS = 15.0
"""For a run to come to a halt. SLURM kills a job 30 seconds after SIGTERM."""

_SAVE_SECONDS = 600.0
_EXIT_SECONDS = 5.0
# Launchers pass on a Ctrl-C that the terminal has already sent to the whole process group.
_ECHO_SECONDS = 0.5
# A closed terminal, and the warnings of SLURM, LSF and a limit on CPU time.
_OTHERS = ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


class Stops:
    """What a run and its signal handlers tell each other."""

    def __init__(self) -> None:
        self.signal_number = 0  # of the first that came
        self.longest_chunk = 0.0  # in seconds: a run can halt only between chunks
        self.is_saving: Callable[[], bool] = lambda: False


@contextlib.contextmanager
def stop_requests(on_first: Callable[[], None], *, owns_process: bool = False) -> Iterator[Stops]:
    """A second Ctrl-C raises `KeyboardInterrupt`.

    Args:
        owns_process: Whether even a Ctrl-C may end the process, which a notebook's must not.
    """
    stops, first_time = Stops(), 0.0
    if threading.current_thread() is not threading.main_thread():
        yield stops
        return

    def note(number: int, _: object) -> None:
        nonlocal first_time
        if not stops.signal_number:
            stops.signal_number, first_time = number, time.monotonic()
            on_first()
        elif number == signal.SIGINT and time.monotonic() - first_time > _ECHO_SECONDS:
            raise KeyboardInterrupt

    # One that is ignored, as under nohup, or that the caller handles, would not end the process.
    others = (getattr(signal, name) for name in _OTHERS if hasattr(signal, name))
    fatal = [signal.SIGTERM, *(x for x in others if signal.getsignal(x) == signal.SIG_DFL)]
    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, *fatal)}
    try:
        with _watchdog(stops, [*fatal, signal.SIGINT] if owns_process else fatal):
            yield stops
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _watchdog(stops: Stops, numbers: list[Any]) -> Iterator[None]:
    """Python runs no handler while XLA holds the main thread, but it does write to this socket."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    closed, earlier = threading.Event(), signal.set_wakeup_fd(sender.fileno())

    def watch() -> None:
        with receiver:
            while received := receiver.recv(1):
                if earlier != -1:  # an event loop waits there for its own signals
                    with contextlib.suppress(OSError):
                        os.write(earlier, received)
                if received[0] in numbers and not _halts_in_time(stops, closed):
                    _end_process(received[0])

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        closed.set()
        signal.set_wakeup_fd(earlier)
        sender.close()


def _halts_in_time(stops: Stops, closed: threading.Event) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS + 2 * stops.longest_chunk
    latest = deadline + _SAVE_SECONDS
    while not closed.wait(0.1):
        if stops.is_saving():
            deadline = max(deadline, min(time.monotonic() + _EXIT_SECONDS, latest))
        if time.monotonic() > deadline:
            return False
    return True


def _end_process(number: int) -> None:
    with contextlib.suppress(OSError):
        os.write(2, b"\nstopped without saving, because the run did not halt; it can be resumed\n")
    os._exit(128 + number)
