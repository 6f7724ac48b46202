"""Turns whatever goes wrong in a vector environment into an `EnvError` that names the instance."""

import contextlib
import multiprocessing
import multiprocessing.connection
import signal
import threading
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from jaxrl._checks.failures import EnvError
from jaxrl._checks.origins import is_users
from jaxrl.host.observations import Misfit

_EXIT_SECONDS = 5


class Hung(BaseException):
    """It passes through the `except Exception` of an environment that tries again and again."""


def describe(error: BaseException) -> str:
    """What an instance did, to follow its name."""
    if isinstance(error, Misfit):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_users(frame.filename)] or frames
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}"
    if isinstance(error, Hung):
        return f"{_took_over(error.args[0])} (it was in {place})"
    return f"raised {type(error).__name__}: {error} (in {place})"


def _took_over(seconds: float) -> str:
    return f"hung: it gave no answer within the {seconds:g} s of step_timeout"


def call(vector: Any, name: str, timeout: float, method: str, *args: Any, **options: Any) -> Any:
    """Calls `reset`, `step` or `call` of a vector environment. A `timeout` of 0 is none."""
    try:
        if isinstance(vector, AsyncVectorEnv):
            with warnings.catch_warnings():  # Gymnasium prints what is about to be raised
                warnings.simplefilter("ignore")
                getattr(vector, f"{method}_async")(*args, **options)
                return getattr(vector, f"{method}_wait")(timeout or None)
        with _alarm(timeout):
            return getattr(vector, method)(*args, **options)
    except BaseException as error:
        failure = _blamed(vector.unwrapped, name, timeout, error)
        kill_workers(vector.unwrapped)
        if failure is None:
            raise
        raise failure from error


def kill_workers(vector: Any) -> None:
    """Gymnasium's own `close` would wait for ever for one that hangs, or fail on a dead one."""
    if isinstance(vector, AsyncVectorEnv):
        vector.closed = True
        for process in getattr(vector, "processes", ()):
            if process.pid is not None:
                process.kill()
                process.join()


def _blamed(vector: Any, name: str, timeout: float, error: BaseException) -> EnvError | None:
    if isinstance(error, EnvError) or not isinstance(error, Exception | Hung):
        return None
    if isinstance(vector, AsyncVectorEnv):
        index, cause = _blamed_worker(vector, timeout, error)
    else:
        index, cause = _blamed_in_process(vector, error), describe(error)
    return EnvError(f"{name} {cause}" if index is None else f"instance {index} of {name} {cause}")


def _blamed_worker(vector: Any, timeout: float, error: BaseException) -> tuple[int | None, str]:
    pipes, processes = vector.parent_pipes, vector.processes
    if None in pipes:  # Gymnasium drops that of a worker which raised
        return pipes.index(None), f"raised {type(error).__name__}: {error}"
    if isinstance(error, multiprocessing.TimeoutError):
        return next((n for n, pipe in enumerate(pipes) if not pipe.poll()), None), _took_over(
            timeout
        )
    if isinstance(error, EOFError | OSError):
        ended = multiprocessing.connection.wait([x.sentinel for x in processes], _EXIT_SECONDS)
        for index, process in enumerate(processes):
            if process.sentinel in ended:
                process.join()
                return index, f"crashed: its process ended with status {process.exitcode}"
    return None, describe(error)


def _blamed_in_process(vector: Any, error: BaseException) -> int | None:
    places = {id(env): index for index, env in enumerate(getattr(vector, "envs", ()))}
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((places[id(caller)] for caller in callers if id(caller) in places), None)


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """It reaches Python code in the main thread. Only a worker can be stopped in compiled code."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (seconds and is_main and hasattr(signal, "SIGALRM")) or signal.getsignal(signal.SIGALRM):
        yield
        return

    def ring(*_: object) -> None:
        raise Hung(seconds)

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
