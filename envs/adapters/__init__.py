"""Environments of other JAX suites, named `suite/id`. A suite is imported on first use."""

import functools
import importlib

from jaxrl.core.names import match_name, suggest
from jaxrl.envs.adapters.base import Adapter

_ADAPTERS = {"gymnax": "GymnaxEnv", "jumanji": "JumanjiEnv", "pgx": "PgxEnv"}


def resolve(name: str) -> tuple[str, type[Adapter]]:
    """Returns the name as the suite spells it, and a class whose fields are the suite's options."""
    prefix, _, given = name.partition("/")
    suite = match_name(prefix, _ADAPTERS)
    if suite is None:
        raise ValueError(
            f"name {name!r} starts with an unknown suite; {suggest(prefix, _ADAPTERS)}"
        )
    try:
        importlib.import_module(suite)
    except ImportError as error:
        raise ValueError(
            f"name {name!r} needs {suite} ({error}); "
            f'install it from the jaxrl folder with: pip install ".[{suite}]"'
        ) from error
    module = importlib.import_module(f"{__name__}.from_{suite}")
    adapter: type[Adapter] = getattr(module, _ADAPTERS[suite])
    suite_id = match_name(given, adapter.ids())
    if suite_id is None:
        raise ValueError(f"name {name!r} is not in {suite}; {suggest(given, adapter.ids())}")
    full = f"{suite}/{suite_id}"
    return full, _specialize(adapter, full)


@functools.cache  # One class a name, or equal environments would compile separately.
def _specialize(adapter: type[Adapter], name: str) -> type[Adapter]:
    return adapter.specialize(name)
