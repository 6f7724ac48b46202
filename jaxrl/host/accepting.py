"""Tells Gymnasium's objects from others, without importing Gymnasium."""

import importlib
import reprlib
import sys
from typing import Any

from jaxrl.core.env import Env
from jaxrl.core.host import STEP_TIMEOUT, HostEnv


def from_gymnasium(
    env: Any, *, subprocesses: bool = False, step_timeout: float = STEP_TIMEOUT
) -> HostEnv:
    """A Gymnasium environment for jaxrl's agents, which also take one directly.

    Args:
        env: An environment, of which each instance is a copy; a function that makes one; or a
            vector environment, which is stepped as it is.
        subprocesses: Whether each instance has a process of its own, which pays for slow ones.
        step_timeout: The seconds that a step of all instances may take; 0 for no limit.

    Raises:
        ValueError: It names what agents cannot take, such as a space of text.
    """
    require_package("gymnasium", "from_gymnasium")
    from jaxrl.host import given

    return given.wrap(env, {"subprocesses": subprocesses, "step_timeout": step_timeout})


def converted(env: Any) -> Any:
    """The host environment for one of Gymnasium's. Anything else stays as it is."""
    return from_gymnasium(env) if is_gymnasium_class(type(env)) else env


def accepted(env: Any) -> Env:
    """As `converted`, or a `ValueError` for what is no environment."""
    if not isinstance(result := converted(env), Env):
        raise ValueError(
            f"env must be a jaxrl.Env, or a Gymnasium environment or vector environment, got "
            f"{reprlib.repr(env)}"
        )
    return result


def is_gymnasium_class(found: object) -> bool:
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is None or not isinstance(found, type):
        return False
    return issubclass(found, gymnasium.Env | gymnasium.vector.VectorEnv)


def require_package(package: str, who: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        raise ValueError(
            f"{who} needs {package} ({error}); "
            f'install it from the jaxrl folder with: pip install ".[{package}]"'
        ) from error
