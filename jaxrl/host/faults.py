"""Turns whatever goes wrong in a vector environment into an `EnvError` that names the instance."""

import contextlib
import multiprocessing
import multiprocessing.connection
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from jaxrl._checks.failures import EnvError
from jaxrl._checks.origins import is_users
from jaxrl.host.observations import Misfit

_EXIT_SECONDS = 5
_EXIT_SECONDS_AFTER_A_FAULT = 2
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
    a worker can be stopped anywhere. The wait has two halves, so that a job which was suspended for
    any time has used up only one.
    """

    _alarms = 0  # how many share the handler of SIGALRM
    _second_half = 0.0

    def __init__(self, vector: Any, name: str, timeout: float) -> None:
        self._vector, self._name, self._timeout = vector, name, timeout
        self._has_workers = isinstance(vector, AsyncVectorEnv)
        self._has_alarm = bool(timeout) and not self._has_workers and _alarm_is_free()
        if self._has_alarm:
            Caller._alarms += 1
            signal.signal(signal.SIGALRM, _ring)

    def __call__(self, method: str, *arguments: Any, is_timed: bool = True, **options: Any) -> Any:
        """`method` is `reset`, `step` or `call`."""
        vector, half = self._vector, self._timeout / 2 if is_timed else 0
        try:
            if self._has_workers:
                getattr(vector, f"{method}_async")(*arguments, **options)
                if half and not (_have_answered(vector, half) or _have_answered(vector, half)):
                    raise multiprocessing.TimeoutError
                with warnings.catch_warnings():  # Gymnasium prints what is about to be raised
                    warnings.simplefilter("ignore")
                    return getattr(vector, f"{method}_wait")()
            try:
                self._set_alarm(half)
                return getattr(vector, method)(*arguments, **options)
            finally:
                self._set_alarm(0)
        except BaseException as error:
            failure = _blamed(vector.unwrapped, self._name, error)
            end_workers(vector.unwrapped, _EXIT_SECONDS_AFTER_A_FAULT)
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
            Caller._second_half = seconds
            signal.setitimer(signal.ITIMER_REAL, seconds)


def _alarm_is_free() -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    is_known = is_main and hasattr(signal, "SIGALRM")
    return is_known and signal.getsignal(signal.SIGALRM) in (signal.SIG_DFL, _ring)


def _ring(*_: object) -> None:
    second_half, Caller._second_half = Caller._second_half, 0.0
    if not second_half:
        raise Hung
    signal.setitimer(signal.ITIMER_REAL, second_half)


def _have_answered(vector: Any, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    return all(pipe.poll(max(deadline - time.monotonic(), 0)) for pipe in vector.parent_pipes)


def end_workers(vector: Any, patience: float) -> None:
    """Asks each to close, and kills the rest. Gymnasium's `close` would wait for one that hangs."""
    if not isinstance(vector, AsyncVectorEnv) or vector.closed:
        return
    vector.closed, deadline = True, time.monotonic() + patience
    for pipe in filter(None, getattr(vector, "parent_pipes", ())):
        with contextlib.suppress(OSError):
            pipe.send(("close", None))
    for process in (x for x in getattr(vector, "processes", ()) if x.pid is not None):
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def close(env: Any) -> None:
    """By then its work is done, which a fault must not cost."""
    try:
        env.close()
    except Exception as error:
        warnings.warn(f"as it closed, an environment {describe(error)}", stacklevel=2)


@contextlib.contextmanager
def closing(env: Any) -> Iterator[None]:
    try:
        yield
    finally:
        close(env)


def drawn(render: Callable[[], Any]) -> Any:
    """What `render` gives, or `None` with a warning."""
    try:
        return render()
    except Exception as error:
        hint = "; without a screen, set MUJOCO_GL=egl or osmesa" if "GL" in str(error) else ""
        message = f"the observations are drawn, because render {describe(error)}{hint}"
        warnings.warn(message, stacklevel=2)
        return None


def _blamed(vector: Any, name: str, error: BaseException) -> EnvError | None:
    if isinstance(error, EnvError) or not isinstance(error, Exception | SystemExit | Hung):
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
