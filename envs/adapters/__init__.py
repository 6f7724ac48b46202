"""Environments of other JAX suites, named `suite/id`. A suite is imported on first use."""

import contextlib
import copyreg
import dataclasses
import functools
import importlib
import sys
from typing import Any

from jaxrl._checks.names import import_named, import_object, match_name, suggest
from jaxrl.envs.adapters.base import NamedAdapter

SUITES = {
    "gymnax": "GymnaxEnv",
    "jumanji": "JumanjiEnv",
    "pgx": "PgxEnv",
    "craftax": "CraftaxEnv",
    "playground": "PlaygroundEnv",
    "jaxmarl": "JaxMarlEnv",
}
_MODULES = {"playground": "mujoco_playground"}
_FIXED_IDS = ("craftax", "jaxmarl", "pgx")  # these have no way to register another


def resolve(suite: str, name: str) -> tuple[str, type[NamedAdapter]]:
    """Returns the name as the suite spells it, and a class whose fields are the suite's options.

    `suite/module:id` first imports the module, which registers that id.
    """
    adapter = _adapter(suite, name)
    module, _, given = name.partition("/")[2].rpartition(":")
    if module:
        import_named(name, module)
    suite_id = match_name(given, adapter.ids())
    if suite_id is None:
        message = f"name {name!r} is not in {suite}; {suggest(given, adapter.ids())}"
        if suite not in _FIXED_IDS:
            message += (
                f". For an id of your own, write {suite}/MODULE:ID with the module that "
                "registers it"
            )
        raise ValueError(message)
    full = f"{suite}/{module}:{suite_id}" if module else f"{suite}/{suite_id}"
    return full, _specialize(adapter, full, suite_id)


def resolve_class(name: str, found: object) -> type[NamedAdapter] | None:
    """The adapter of `found`, which `package.module:Class` names, if it is a gymnax class."""
    gymnax = sys.modules.get("gymnax.environments.environment")
    if gymnax and isinstance(found, type) and issubclass(found, gymnax.Environment):
        return _specialize(_adapter("gymnax", name), name, name)
    return None


def _adapter(suite: str, name: str) -> type[NamedAdapter]:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # JaxMARL prints, and results go there
            importlib.import_module(_MODULES.get(suite, suite))
    except ImportError as error:
        raise ValueError(
            f"name {name!r} needs {suite} ({error}); "
            f'install it from the jaxrl folder with: pip install ".[{suite}]"'
        ) from error
    module = importlib.import_module(f"{__name__}.from_{suite}")
    adapter: type[NamedAdapter] = getattr(module, SUITES[suite])
    return adapter


@functools.cache  # One class a name, or equal environments would compile separately.
def _specialize(adapter: type[NamedAdapter], name: str, suite_id: str) -> type[NamedAdapter]:
    cls = adapter.specialize(name, suite_id)
    # The class is made on demand, so a pickle holds its name.
    copyreg.pickle(cls, lambda env: (_remake, (name, dataclasses.asdict(env))))
    return cls


def _remake(name: str, options: dict[str, Any]) -> NamedAdapter:
    suite, slash, _ = name.partition("/")
    cls = resolve(suite, name)[1] if slash else resolve_class(name, import_object(name))
    if cls is None:
        raise ValueError(f"name {name!r} is no longer a gymnax class")
    return cls(**options)
