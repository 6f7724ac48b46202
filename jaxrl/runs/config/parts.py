"""Builds an environment, a network and an agent from the tables of a config, and back."""

import dataclasses
import functools
import re
import reprlib
import typing
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from jaxrl._checks.fields import build, option_types
from jaxrl._checks.names import import_object, import_subclass, match_name, suggest
from jaxrl._checks.refusals import already_accepted
from jaxrl.agents import AGENTS, Agent, Algorithm
from jaxrl.agents.parts import curriculum
from jaxrl.core.env import Env
from jaxrl.core.host import HostEnv
from jaxrl.core.schedules import Schedule
from jaxrl.envs import registry
from jaxrl.envs.adapters.base import NamedAdapter
from jaxrl.networks import CNN, MLP
from jaxrl.networks.modules import as_linen, is_nnx_class
from jaxrl.runs.config import limits
from jaxrl.runs.config.defaults import DEFAULTS_VERSION, earlier_defaults
from jaxrl.runs.config.optimizers import build_optimizer
from jaxrl.runs.config.retired import with_retired, without_retired
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.wrappers import WRAPPERS, Wrapper

Table = dict[str, Any]

CLASS_TABLES = ("env", "agent", "network")
TABLES = (*CLASS_TABLES, "optimizer", "curriculum")
NETWORKS: dict[str, type[nn.Module]] = {"cnn": CNN, "mlp": MLP}

_PLAIN_TYPES = (bool, int, float, str)
_STARTS = ("orthogonal", "torch_init")  # of which one that is given replaces the default's
_NAMING_CHANGES_NOTHING = 3  # the first version of the defaults in which that holds
_NORMALIZER_NOT_HELD = 2  # the version in which a user's `Algorithm` had to ask for that


def build_agent(
    tables: Mapping[str, Table], defaults: int = DEFAULTS_VERSION, sweeps_network: bool = True
) -> tuple[Agent, dict[str, Table]]:
    """The agent, and its tables with full names and every default of that version written out.

    Tables of an earlier version are a stored run's, so nothing that its release took is refused.

    Args:
        sweeps_network: Whether `network.name` may be one of a sweep's. Earlier versions gave such a
            network its class's defaults. Any other either had every key written out, or was the
            agent's default one.
    """
    with already_accepted(defaults < DEFAULTS_VERSION):
        return _build_agent(tables, defaults, sweeps_network)


def _build_agent(
    tables: Mapping[str, Table], defaults: int, sweeps_network: bool
) -> tuple[Agent, dict[str, Table]]:
    env, env_table = build_env(tables["env"])
    name, agent_class = find_class("agent", tables["agent"])
    if defaults == _NORMALIZER_NOT_HELD and tables["agent"].get("normalize_observations"):
        agent_class = _not_holding_by_default(agent_class)
    agent_table = earlier_defaults(defaults, "agent", name) | tables["agent"]
    given = tables.get("network", {})
    is_earlier = defaults < _NAMING_CHANGES_NOTHING
    chosen: Table = {}
    if not (is_earlier and sweeps_network and "name" in given):
        chosen = _network_defaults(agent_class, env, given)
    if not is_earlier and any(map(given.get, _STARTS)):
        chosen |= {start: False for start in _STARTS if start in chosen}
    network_name, network_class = find_class("network", chosen | given)
    network_table = chosen | earlier_defaults(defaults, "network", network_name) | given
    network = _build("network", network_class, network_table)
    parts: dict[str, Any] = {"env": env, "network": network}
    optimizer_table = tables.get("optimizer", {})
    if optimizer_table:
        if not issubclass(agent_class, Algorithm):
            raise InputError(f"[optimizer] needs a jaxrl.Algorithm, which {name} is not")
        optimizer = build_optimizer(optimizer_table)
        optimizer_table = optimizer.as_table()
        # Adam by name has a state of another form than the agent's own, and other last bits.
        is_agents_own = agent_class.optimizer is None and optimizer == build_optimizer({})
        if not is_agents_own or is_earlier:
            parts["optimizer"] = optimizer
    if "curriculum" in agent_table and issubclass(agent_class, Algorithm):
        raise InputError("agent.curriculum is unknown; it is a table of its own, [curriculum]")
    if curriculum_table := tables.get("curriculum", {}):
        if not issubclass(agent_class, Algorithm):
            raise InputError(f"[curriculum] needs a jaxrl.Algorithm, which {name} is not")
        parts["curriculum"] = curriculum_table
    agent = _build(
        "agent", agent_class, without_retired(agent_class, agent_table, defaults), **parts
    )
    with as_input_error():
        limits.check_agent(agent)
    return with_retired(agent, agent_table), {
        "env": env_table,
        "agent": _describe(name, agent, agent_table),
        "network": _describe(network_name, network, network_table),
        "optimizer": optimizer_table,
        "curriculum": curriculum_table,
    }


@functools.cache
def _not_holding_by_default(cls: Any) -> Any:
    """`holds_normalizer` is no key of a config, so a stored run keeps it through a subclass."""
    owners = (base for base in cls.__mro__ if "holds_normalizer" in vars(base))
    if next(owners, None) is not Algorithm or issubclass(cls, tuple(AGENTS.values())):
        return cls
    return type(cls.__name__, (cls,), {"holds_normalizer": False, "__module__": cls.__module__})


def _network_defaults(agent_class: type[Agent], env: Env, given: Table) -> Table:
    """The table of the agent's default network, unless `given` names another class."""
    is_named = "name" in given
    named = find_class("network", given)[1] if is_named else None
    with already_accepted(is_named):  # to name a network is to say that it suits the observation
        default = as_linen(agent_class.default_network(env))
    if is_named and named is not type(default):
        return {}
    return _describe(_name_of(type(default), NETWORKS), default, {})


def describe_agent(agent: Agent) -> dict[str, Table]:
    """The tables from which `build_agent` makes `agent` again.

    Raises:
        InputError: It names a setting that a config cannot hold.
    """
    tables = {
        "env": _describe_env(agent.env),
        "agent": _written("agent", agent, AGENTS, "env", "network", "curriculum"),
        "network": _written("network", agent.torso, NETWORKS, "parent", "name"),
    }
    if isinstance(agent, Algorithm) and agent.curriculum:
        with as_input_error():
            tables["curriculum"] = curriculum.as_table(agent.curriculum)
    return tables


def _describe_env(env: Env) -> Table:
    if isinstance(env, HostEnv):
        with as_input_error("env: "):
            return env.as_table()
    wrappers: list[Table] = []
    while isinstance(env, Wrapper):
        wrappers.insert(0, _written("env.wrappers", env, WRAPPERS, "env"))
        env = env.env
    built_in = {name: registry.resolve(name)[1] for name in registry.names()}
    return _written("env", env, built_in) | {"wrappers": wrappers}


def _written(where: str, part: Any, classes: Mapping[str, type], *elsewhere: str) -> Table:
    name = _name_of(type(part), classes)
    if name.startswith("jaxrl.networks.from_nnx:"):
        raise InputError(
            "network: an NNX module or a function cannot be written in a config; pass its class "
            "with its arguments, as functools.partial(Network, width=64)"
        )
    if "<locals>" in name or name.startswith("__main__:"):
        raise InputError(f"{where}: {name} could not be imported to resume; move it to a module")
    others: Table = {}  # fields with no plain annotation may still hold plain values
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if not field.init or field.name in elsewhere or _is_default(field, value):
            continue
        if _is_plain(value):
            others[field.name] = value
        elif isinstance(value, Schedule) and value.as_table():
            others[field.name] = value.as_table()
        else:
            advice = "; name it under [optimizer]" * (field.name == "optimizer")
            advice += "; give it as a dict, with its name in Optax" * isinstance(value, Schedule)
            raise InputError(
                f"{where}.{field.name} cannot be written in a config, got {reprlib.repr(value)}"
                + advice
            )
    return _describe(name, part, others)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else type(value) in _PLAIN_TYPES


def _is_default(field: "dataclasses.Field[Any]", value: Any) -> bool:
    return value is field.default or (callable(field.default_factory) and value in ({}, []))


def _name_of(cls: type, classes: Mapping[str, type]) -> str:
    if issubclass(cls, NamedAdapter):
        return cls.name
    names = (name for name, known in classes.items() if known is cls)
    return next(names, f"{cls.__module__}:{cls.__qualname__}")


def build_env(table: Table) -> tuple[Env, Table]:
    """The environment inside its wrappers, which are listed innermost first, and its full table."""
    options = dict(table)
    wrappers = options.pop("wrappers", [])
    wrappers = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    name, env_class = find_class("env", options)
    with as_input_error():
        limits.check_wrapper_count(len(wrappers))
    if issubclass(env_class, HostEnv):  # whose wrappers are Gymnasium's, and lie inside it
        # As config.toml will give them back, or a resume could differ.
        env = _build("env", env_class, _with_lists(options | {"wrappers": wrappers}))
        with as_input_error():
            limits.check_env("env", env)
        with as_input_error("env."):
            return env, env.as_table()
    env = _build("env", env_class, options)
    with as_input_error():
        limits.check_env("env", env)
    described: Table = _describe(name, env, options) | {"wrappers": []}
    for index, entry in enumerate(wrappers):
        where = f"env.wrappers[{index}]"
        entry = entry if isinstance(entry, dict) else {"name": entry}
        name, wrapper_class = _find(where, entry, WRAPPERS, Wrapper, "jaxrl.wrappers.Wrapper")
        env = _build(where, wrapper_class, entry, env=env)
        with as_input_error():
            limits.check_env(where, env)
        described["wrappers"].append(_describe(name, env, entry))
    return env, described


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(entry) for key, entry in value.items()}
    return list(map(_with_lists, value)) if isinstance(value, list | tuple) else value


def option_names(cls: Any) -> list[str]:
    """The keys that a table of `cls` can have."""
    if issubclass(cls, HostEnv):
        return list(cls.option_names())
    return [field.name for field in dataclasses.fields(cls)]


def find_class(where: str, table: Table) -> tuple[str, Any]:
    """The full name and the class that one of `CLASS_TABLES` names."""
    if where == "agent":
        return _find(where, table, AGENTS, Agent, "jaxrl.Agent")
    if where == "network":
        return _find_network(table)
    if "name" not in table:
        raise InputError(f"env.name is required; allowed: {', '.join(registry.names())}")
    with as_input_error("env."):
        return registry.resolve(table["name"])


def _find_network(table: Table) -> tuple[str, Any]:
    name = table.get("name")
    if isinstance(name, str) and ":" in name:
        with as_input_error("network."):
            found = import_object(name)
        if is_nnx_class(found):
            from jaxrl.networks.from_nnx import linen_class

            return name, linen_class(found)
    return _find("network", table, NETWORKS, nn.Module, "flax.linen.Module or flax.nnx.Module")


def _find(
    where: str, table: Table, classes: Mapping[str, Any], base: type, base_name: str
) -> tuple[str, Any]:
    if "name" not in table:
        raise InputError(f"{where}.name is required; allowed: {', '.join(classes)}")
    given = table["name"]
    if isinstance(given, str) and ":" in given:
        with as_input_error(f"{where}."):
            return given, import_subclass(given, base, base_name)
    name = match_name(given, classes) if isinstance(given, str) else None
    if name is None:
        hint = suggest(given if isinstance(given, str) else "", [*classes, "package.module:Class"])
        raise InputError(f"{where}.name {reprlib.repr(given)} is unknown; {hint}")
    return name, classes[name]


def _build(where: str, cls: Any, table: Table, **given: Any) -> Any:
    options = {key: value for key, value in table.items() if key != "name"}
    for key, annotation in option_types(cls).items():
        # `hidden=64,64` is a list, so `hidden=64` is one too.
        if typing.get_origin(annotation) is tuple and isinstance(options.get(key), _PLAIN_TYPES):
            options[key] = [options[key]]
    try:
        return (
            cls.from_options(options) if issubclass(cls, HostEnv) else build(cls, options, **given)
        )
    except ValueError as error:
        field = re.split(r"\W", str(error))[0]
        if field == "curriculum" and field in given:
            raise InputError(str(error)) from error
        names_a_field = field not in given and (field in options or field in option_types(cls))
        raise InputError(f"{where}{'.' if names_a_field else ': '}{error}") from error


def _describe(name: str, part: Any, given: Table) -> Table:
    """Every option of a plain type, and whichever others were `given`."""
    # TOML has no null, so an option that is `None` is left to its default.
    values = {key: getattr(part, key) for key in option_types(part.__class__)}
    values = {key: x.as_table() if isinstance(x, Schedule) else x for key, x in values.items()}
    described = {"name": name} | {key: value for key, value in values.items() if value is not None}
    return described | {key: value for key, value in given.items() if key not in described}
