"""Finds the class of a host environment by its name. A library is imported on first use."""

import importlib
import inspect
from typing import Any

from jaxrl._checks.names import may_call
from jaxrl.core.host import HostEnv
from jaxrl.host.accepting import is_gymnasium_class, require_package

SUITES = {"gymnasium": "registered", "envpool": "pooled"}
"""Each one's module."""


def resolve(suite: str, name: str) -> tuple[str, type[HostEnv]]:
    """For `suite/id`."""
    require_package(suite, f"name {name!r}")
    module = importlib.import_module(f"jaxrl.host.{SUITES[suite]}")
    found: tuple[str, type[HostEnv]] = module.resolve(name, name.partition("/")[2].strip())
    return found


def resolve_own(name: str, found: Any) -> type[HostEnv] | None:
    """For `module:Name`, if that is a Gymnasium class, or a function that is to make one."""
    if not is_gymnasium_class(found):
        if inspect.isclass(found) or not callable(found):
            return None
        may_call.get()(name)
        require_package("gymnasium", f"name {name!r}")
    from jaxrl.host import named

    return named.resolve_own(name, found)
