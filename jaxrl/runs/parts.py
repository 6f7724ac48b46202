"""Builds an environment, a network and an agent from the tables of a config, and back."""

import re
import reprlib
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import flax.linen as nn

from jaxrl.agents import AGENTS, Agent
from jaxrl.core.env import Env
from jaxrl.core.fields import build, option_types
from jaxrl.core.names import match_name, suggest
from jaxrl.envs import registry
from jaxrl.networks import CNN, MLP
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.wrappers import WRAPPERS

T = TypeVar("T")
Table = dict[str, Any]

TABLES = ("env", "agent", "network")
NETWORKS: dict[str, type[nn.Module]] = {"cnn": CNN, "mlp": MLP}


def build_agent(tables: Mapping[str, Table]) -> tuple[Agent, dict[str, Table]]:
    """The agent, and its three tables with full names and every default written out."""
    env, env_table = build_env(tables["env"])
    name, agent_class = find_class("agent", tables["agent"])
    network_table = tables.get("network", {})
    if "name" not in network_table:
        default = agent_class.default_network(env)
        default_name = next(name for name, cls in NETWORKS.items() if isinstance(default, cls))
        network_table = _describe(default_name, default, {}) | network_table
    network_name, network_class = find_class("network", network_table)
    network = _build("network", network_class, network_table)
    agent = _build("agent", agent_class, tables["agent"], env=env, network=network)
    return agent, {
        "env": env_table,
        "agent": _describe(name, agent, tables["agent"]),
        "network": _describe(network_name, network, network_table),
    }


def build_env(table: Table) -> tuple[Env, Table]:
    """The environment inside its wrappers, which are listed innermost first, and its full table."""
    options = dict(table)
    wrappers = options.pop("wrappers", [])
    name, env_class = find_class("env", options)
    env = _build("env", env_class, options)
    described: Table = _describe(name, env, options) | {"wrappers": []}
    for index, entry in enumerate(wrappers if isinstance(wrappers, list | tuple) else [wrappers]):
        where = f"env.wrappers[{index}]"
        entry = entry if isinstance(entry, dict) else {"name": entry}
        name, wrapper_class = _find(where, entry, WRAPPERS)
        env = _build(where, wrapper_class, entry, env=env)
        described["wrappers"].append(_describe(name, env, entry))
    return env, described


def find_class(where: str, table: Table) -> tuple[str, Any]:
    """The full name and the class that one of `TABLES` names."""
    if where != "env":
        classes: Mapping[str, Any] = AGENTS if where == "agent" else NETWORKS
        return _find(where, table, classes)
    if "name" not in table:
        raise InputError(f"env.name is required; allowed: {', '.join(registry.names())}")
    with as_input_error("env."):
        return registry.resolve(table["name"])


def _find(where: str, table: Table, classes: Mapping[str, T]) -> tuple[str, T]:
    if "name" not in table:
        raise InputError(f"{where}.name is required; allowed: {', '.join(classes)}")
    given = table["name"]
    name = match_name(given, classes) if isinstance(given, str) else None
    if name is None:
        hint = suggest(given if isinstance(given, str) else "", classes)
        raise InputError(f"{where}.name {reprlib.repr(given)} is unknown; {hint}")
    return name, classes[name]


def _build(where: str, cls: Any, table: Table, **given: Any) -> Any:
    options = {key: value for key, value in table.items() if key != "name"}
    for key, annotation in option_types(cls).items():
        # `hidden=64,64` is a list, so `hidden=64` is one too.
        if typing.get_origin(annotation) is tuple and isinstance(options.get(key), int | float):
            options[key] = [options[key]]
    try:
        return build(cls, options, **given)
    except ValueError as error:
        field = re.split(r"\W", str(error))[0]
        names_a_field = field not in given and (field in options or field in option_types(cls))
        raise InputError(f"{where}{'.' if names_a_field else ': '}{error}") from error


def _describe(name: str, part: Any, given: Table) -> Table:
    """Every option of a plain type, and whichever others were `given`."""
    # TOML has no null, so an option that is `None` is left to its default.
    values = {key: getattr(part, key) for key in option_types(part.__class__)}
    described = {"name": name} | {key: value for key, value in values.items() if value is not None}
    return described | {key: value for key, value in given.items() if key not in described}
