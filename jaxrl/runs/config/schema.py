"""The config of a run: its keys, and overrides on top of a file."""

import copy
import dataclasses
import math
import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import jax
import numpy as np
import tomli_w
from pydantic import Field

from jaxrl._checks.fields import Count, Finite, Interval, Steps, check, check_fields, option_types
from jaxrl._checks.names import suggest
from jaxrl.core.host import HOST_OPERATIONAL_KEYS, HostEnv
from jaxrl.runs.backend import DEFAULT_THREADS
from jaxrl.runs.config.parts import CLASS_TABLES, TABLES, Table, find_class
from jaxrl.runs.errors import InputError
from jaxrl.simulation.evaluation import CURVE_EPISODES

Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]
Threads = Annotated[int, Field(ge=1, le=1024)]
Devices = Count | Literal["all", "auto"]

MAX_MEMBERS = 10_000


@dataclasses.dataclass(frozen=True)
class Config:
    """The top-level keys and the tables. docs/configuration.md says what each one means."""

    seed: Seed | Literal["random"] = 0
    env_seed: Seed | Literal["random"] | None = None
    agent_seed: Seed | Literal["random"] | None = None
    seeds: Count = 1
    total_steps: Steps = 1_000_000
    log_every: Steps | None = None
    eval_episodes: Count = 1000
    eval_max_steps: Count | None = None
    eval_every: Interval = 0
    eval_every_episodes: Count | None = None
    stop_at_return: Finite | None = None
    init_from: Annotated[str, Field(min_length=1)] | None = None
    replay_from: Annotated[str, Field(min_length=1)] | None = None
    deterministic: bool = True
    platform: Literal["auto", "cpu", "gpu", "tpu"] = "auto"
    devices: Devices = 1
    threads: Threads = DEFAULT_THREADS
    chunk_steps: Steps | Literal["auto"] = "auto"
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 120.0
    keep_checkpoints: Count = 2
    loggers: tuple[str, ...] = ()
    pictures: bool = True
    env: Table = dataclasses.field(default_factory=dict)
    agent: Table = dataclasses.field(default_factory=dict)
    network: Table = dataclasses.field(default_factory=dict)
    optimizer: Table = dataclasses.field(default_factory=dict)
    curriculum: Table = dataclasses.field(default_factory=dict)
    sweep: dict[str, list[Any]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("init_from", "replay_from"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))
        check_fields(self)
        if self.stop_at_return is not None and not self.eval_every:
            raise ValueError("stop_at_return needs evaluations during training; set eval_every")
        for name in (*TABLES, "sweep"):
            require_table(name, getattr(self, name))
        object.__setattr__(self, "sweep", _flatten_sweep(self.sweep))
        members = self.seeds * math.prod(len(values) for values in self.sweep.values())
        if members > MAX_MEMBERS:
            raise ValueError(f"seeds × sweep points must be at most {MAX_MEMBERS}, got {members}")
        if self.seeds > 1 and None not in (self.env_seed, self.agent_seed):
            raise ValueError("seeds must be 1 when both env_seed and agent_seed are fixed")
        if isinstance(self.seed, int):
            check("seed + seeds - 1", Seed, self.seed + self.seeds - 1)

    @property
    def curve_episodes(self) -> int:
        """In each evaluation during training."""
        return self.eval_every_episodes or min(self.eval_episodes, CURVE_EPISODES)

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value not in (None, {})}

    def to_toml(self) -> str:
        return tomli_w.dumps(self.as_dict())


OPERATIONAL_KEYS = (
    "platform",
    "devices",
    "threads",
    "chunk_steps",
    "checkpoint_seconds",
    "keep_checkpoints",
    "loggers",
    "pictures",
)
"""Keys that may be edited in a run folder before it is resumed."""


def is_on_host(config: Mapping[str, Any]) -> bool:
    """Whether a resolved config has a host environment. Its keys tell, with nothing imported."""
    env = config.get("env")
    return isinstance(env, dict) and env.keys() >= set(HOST_OPERATIONAL_KEYS)


def decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    """A resolved config without its operational keys."""
    kept = {key: value for key, value in config.items() if key not in OPERATIONAL_KEYS}
    if is_on_host(config):
        kept["env"] = {k: x for k, x in config["env"].items() if k not in HOST_OPERATIONAL_KEYS}
    return kept


def apply_overrides(
    raw: Mapping[str, Any],
    overrides: Mapping[str, Any],
    note: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Sets dotted keys on a parsed config.

    A new `name` for a table drops the file's options that the new class lacks, and tells `note`.
    """
    result = {key: copy.copy(value) for key, value in raw.items()}
    optimizer = require_table("optimizer", result.setdefault("optimizer", {}))
    if overrides.get("optimizer.name", optimizer.get("name")) != optimizer.get("name"):
        if dropped := [key for key in optimizer if key != "name"]:
            note(f"optimizer.name has changed, so {', '.join(dropped)} is left out")
        result["optimizer"] = {}
    for table in CLASS_TABLES:
        options = require_table(table, result.setdefault(table, {}))
        name = overrides.get(f"{table}.name")
        if name is None or name == options.get("name"):
            continue
        known = {"name", "wrappers", *option_types(cls := find_class(table, {"name": name})[1])}
        if issubclass(cls, HostEnv):
            known |= set(cls.option_names())
        dropped = [key for key in options if key not in known]
        result[table] = {key: value for key, value in options.items() if key in known}
        if dropped:
            note(f"{table}.name is now {name}, which has no {', '.join(dropped)}; left out")

    result["sweep"] = sweep = _flatten_sweep(require_table("sweep", result.get("sweep", {})))
    search = result["search"] = flatten_keys(require_table("search", result.get("search", {})))
    for key, value in overrides.items():
        table, dot, option = key.partition(".")
        if not dot:
            result[key] = value
        elif table in (*TABLES, "sweep", "search"):
            require_table(table, result.setdefault(table, {}))[option] = value
            if f"sweep.{key}" not in overrides:
                sweep.pop(key, None)
            if f"search.{key}" not in overrides:
                search.pop(key, None)
        else:
            raise InputError(f"{key}: {table} is not a table; {suggest(table, TABLES)}")
    result["search"] = flatten_keys(require_table("search", result["search"]))
    return {key: value for key, value in result.items() if (key, value) != ("search", {})}


def require_table(name: str, value: Any) -> Table:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, [{name}], got {reprlib.repr(value)}")
    return value


def _as_list(values: Any) -> Any:
    if isinstance(values, np.ndarray | np.generic | jax.Array):
        return values.tolist()
    return [_as_list(x) for x in values] if isinstance(values, list | tuple | range) else values


def flatten_keys(table: Table) -> Table:
    """TOML reads `"agent.gamma"` as one key and `agent.gamma` as a table. Both mean the same."""
    flat: Table = {}
    for key, value in table.items():
        nested = key in TABLES and isinstance(value, dict)
        flat |= {f"{key}.{inner}": x for inner, x in value.items()} if nested else {key: value}
    return flat


def _flatten_sweep(sweep: Table) -> dict[str, list[Any]]:
    flat = {key: _as_list(values) for key, values in flatten_keys(sweep).items()}
    for key, values in flat.items():
        table, dot, _ = key.partition(".")
        if not dot or table not in TABLES:
            raise InputError(
                f"sweep: {key} cannot be swept; allowed: env.KEY, agent.KEY, network.KEY, "
                "optimizer.KEY, curriculum.KEY "
                "(for several seeds, set seeds)"
            )
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"sweep: {key} must be a list of values, got {reprlib.repr(values)}")
        if any(value in values[:index] for index, value in enumerate(values[:MAX_MEMBERS])):
            raise InputError(f"sweep: {key} must not repeat a value, got {reprlib.repr(values)}")
    return flat
