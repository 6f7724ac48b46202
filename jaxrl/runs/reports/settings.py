"""The settings of a run's members, read without importing any module that the run names."""

import contextlib
import dataclasses
import inspect
import itertools
import json
from typing import Any

import optax

from jaxrl._checks.fields import option_types
from jaxrl.agents import AGENTS
from jaxrl.envs import registry
from jaxrl.runs.config.defaults import TOP_LEVEL, earlier_defaults
from jaxrl.runs.config.parts import CLASS_TABLES, NETWORKS, TABLES
from jaxrl.runs.config.schema import OPERATIONAL_KEYS, Config, flatten_keys
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import InputError
from jaxrl.runs.store.folder import RunFolder
from jaxrl.wrappers import WRAPPERS

Settings = dict[str, Any]

_PLAIN = (bool, int, float, str)


def member_settings(folder: RunFolder) -> list[Settings]:
    """For each member, `seed` and every other setting that shapes its result, by dotted key.

    A list is given as its JSON text.
    """
    seeds = folder.read_config().get("seeds", 1)
    points = ({key: as_cell(x) for key, x in point.items()} for point in point_settings(folder))
    return [x | {"seed": x.get("seed", 0) + offset} for x in points for offset in range(seeds)]


def point_settings(folder: RunFolder) -> list[Settings]:
    """For each sweep point. A key that came after the run's release has the value in effect."""
    config, version = folder.read_config(), folder.defaults_version()
    config["total_steps"] = folder.totals()[-1]
    sweep, seeds = flatten_keys(config.pop("sweep", {})), config.pop("seeds", 1)
    points = []
    for index, values in enumerate(itertools.product(*sweep.values())):
        point = flatten_keys(config) | dict(zip(sweep, values, strict=True))
        if sweep:  # config.toml leaves out the defaults that differ between points
            point = _filled(point, _saved_tables(folder, index * seeds))
        point = _filled(point, _defaults(Config) | earlier_defaults(version, *TOP_LEVEL))
        for table in CLASS_TABLES:
            name = point.get(f"{table}.name", "")
            defaults = _defaults(_built_in(table, name)) | earlier_defaults(version, table, name)
            point = _filled(point, flatten_keys({table: defaults}))
        wrappers = (
            x if isinstance(x, dict) else {"name": x} for x in point.get("env.wrappers", ())
        )
        point["env.wrappers"] = [_filled(x, _defaults(WRAPPERS.get(x["name"]))) for x in wrappers]
        points.append({k: x for k, x in point.items() if k not in (*OPERATIONAL_KEYS, "seeds")})
    return points


def optimizer_defaults(name: str) -> Settings:
    """The plain defaults of Optax's optimiser `name`, by dotted key."""
    factory = vars(optax).get(name)
    parameters = inspect.signature(factory).parameters if inspect.isfunction(factory) else {}
    defaults = {f"optimizer.{key}": parameter.default for key, parameter in parameters.items()}
    return {key: value for key, value in defaults.items() if isinstance(value, _PLAIN)}


def as_cell(value: Any) -> Any:
    is_nested = isinstance(value, list | dict)
    return json.dumps(value, ensure_ascii=False, default=str) if is_nested else value


def _filled(settings: Settings, defaults: Settings) -> Settings:
    """Tuples become lists, as they would in a config."""
    missing = {key: value for key, value in defaults.items() if key not in settings}
    return settings | {key: list(x) if isinstance(x, tuple) else x for key, x in missing.items()}


def _saved_tables(folder: RunFolder, member: int) -> Settings:
    with contextlib.suppress(InputError):  # it has no policy yet
        saved = read_toml(folder.policies / f"member-{member}.toml")
        return flatten_keys({table: saved[table] for table in TABLES if table in saved})
    return {}


def _built_in(table: str, name: str) -> type | None:
    if table == "env":
        return registry.resolve(name)[1] if name in registry.names() else None
    return AGENTS.get(name) if table == "agent" else NETWORKS.get(name)


def _defaults(cls: type | None) -> Settings:
    """Those that a config would hold."""
    if cls is None:
        return {}
    options = option_types(cls)
    defaults = {x.name: x.default for x in dataclasses.fields(cls) if x.name in options}
    return {key: value for key, value in defaults.items() if isinstance(value, (*_PLAIN, tuple))}
