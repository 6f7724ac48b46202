"""Tells Gymnasium's objects from others, without importing Gymnasium."""

import reprlib
import sys
from typing import Any

from jaxrl.core.env import Env


def accepted(env: Any) -> Env:
    """`env` itself, or the host environment for one of Gymnasium's."""
    if isinstance(env, Env):
        return env
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is None or not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise ValueError(
            f"env must be a jaxrl.Env, or a Gymnasium environment or vector environment, got "
            f"{reprlib.repr(env)}"
        )
    from jaxrl.host.given import from_gymnasium

    return from_gymnasium(env)


def is_gymnasium_class(found: object) -> bool:
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is None or not isinstance(found, type):
        return False
    return issubclass(found, gymnasium.Env | gymnasium.vector.VectorEnv)
