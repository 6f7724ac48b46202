"""Turns whatever goes wrong in a vector environment into an `EnvError` that names the instance."""

import multiprocessing
import multiprocessing.connection
import signal
import threading
import traceback
import warnings
from pathlib import Path
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from jaxrl._checks.failures import EnvError
from jaxrl._checks.origins import is_users
from jaxrl.host.observations import Misfit

_EXIT_SECONDS = 5
_HUNG = "hung: it gave no answer within the seconds of step_timeout"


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
        return f"{_HUNG} (it was in {place})"
    return f"raised {type(error).__name__}: {error} (in {place})"


class Caller:
    """Calls a vector environment, which has `timeout` seconds for each answer; 0 for no limit.

    In this process an alarm keeps that limit. It reaches only Python code in the main thread, while
    a worker can be stopped anywhere.
    """

    _alarms = 0  # how many share the handler of SIGALRM

    def __init__(self, vector: Any, name: str, timeout: float) -> None:
        self._vector, self._name, self._timeout = vector, name, timeout
        self._has_workers = isinstance(vector, AsyncVectorEnv)
        self._has_alarm = bool(timeout) and not self._has_workers and _alarm_is_free()
        if self._has_alarm:
            Caller._alarms += 1
            signal.signal(signal.SIGALRM, _ring)

    def __call__(self, method: str, *arguments: Any, is_timed: bool = True, **options: Any) -> Any:
        """`method` is `reset`, `step` or `call`."""
        vector, timeout = self._vector, self._timeout if is_timed else 0
        try:
            if self._has_workers:
                with warnings.catch_warnings():  # Gymnasium prints what is about to be raised
                    warnings.simplefilter("ignore")
                    getattr(vector, f"{method}_async")(*arguments, **options)
                    return getattr(vector, f"{method}_wait")(timeout or None)
            try:
                self._set_alarm(timeout)
                return getattr(vector, method)(*arguments, **options)
            finally:
                self._set_alarm(0)
        except BaseException as error:
            failure = _blamed(vector.unwrapped, self._name, error)
            kill_workers(vector.unwrapped)
            if failure is None:
                raise
            raise failure from error

    def release(self) -> None:
        if self._has_alarm:
            self._has_alarm, Caller._alarms = False, Caller._alarms - 1
            if not Caller._alarms and _alarm_is_free():
                signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def _set_alarm(self, seconds: float) -> None:
        if self._has_alarm:
            signal.setitimer(signal.ITIMER_REAL, seconds)


def _alarm_is_free() -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    is_known = is_main and hasattr(signal, "SIGALRM")
    return is_known and signal.getsignal(signal.SIGALRM) in (signal.SIG_DFL, _ring)


def _ring(*_: object) -> None:
    raise Hung


def kill_workers(vector: Any) -> None:
    """Gymnasium's own `close` would wait for ever for one that hangs, or fail on a dead one."""
    if isinstance(vector, AsyncVectorEnv):
        vector.closed = True
        for process in getattr(vector, "processes", ()):
            if process.pid is not None:
                process.kill()
                process.join()


def _blamed(vector: Any, name: str, error: BaseException) -> EnvError | None:
    if isinstance(error, EnvError) or not isinstance(error, Exception | Hung):
        return None
    if isinstance(vector, AsyncVectorEnv):
        index, cause = _blamed_worker(vector, error)
    else:
        index, cause = _blamed_in_process(vector, error), describe(error)
    return EnvError(f"{name} {cause}" if index is None else f"instance {index} of {name} {cause}")


def _blamed_worker(vector: Any, error: BaseException) -> tuple[int | None, str]:
    pipes, processes = vector.parent_pipes, vector.processes
    if None in pipes:  # Gymnasium drops that of a worker which raised
        return pipes.index(None), f"raised {type(error).__name__}: {error}"
    if isinstance(error, multiprocessing.TimeoutError):
        return next((n for n, pipe in enumerate(pipes) if not pipe.poll()), None), _HUNG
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
