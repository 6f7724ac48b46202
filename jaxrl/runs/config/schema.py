"""The config of a run: its keys, overrides on top of a file, and the resolved form."""

import copy
import dataclasses
import itertools
import math
import os
import reprlib
import secrets
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import jax
import numpy as np
import tomli_w
from pydantic import Field

from jaxrl._checks.fields import (
    Count,
    Finite,
    Interval,
    Steps,
    build,
    check,
    check_fields,
    option_types,
)
from jaxrl._checks.names import suggest
from jaxrl._checks.refusals import already_accepted
from jaxrl.agents import Agent, Algorithm, OffPolicy
from jaxrl.agents.parts import curriculum
from jaxrl.core.host import HOST_OPERATIONAL_KEYS, HostEnv
from jaxrl.runs.backend import DEFAULT_THREADS
from jaxrl.runs.config import limits
from jaxrl.runs.config.defaults import DEFAULTS_VERSION, TOP_LEVEL, earlier_defaults
from jaxrl.runs.config.parts import (
    CLASS_TABLES,
    TABLES,
    Table,
    build_agent,
    find_class,
    option_names,
)
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.simulation.evaluation import CURVE_EPISODES
from jaxrl.training import processes
from jaxrl.training.members import Member

Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]
Threads = Annotated[int, Field(ge=1, le=1024)]
Devices = Count | Literal["all", "auto"]

MAX_MEMBERS = 10_000
_DEFAULT_NUM_LOGS = 100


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
            _require_table(name, getattr(self, name))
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
    optimizer = _require_table("optimizer", result.setdefault("optimizer", {}))
    if overrides.get("optimizer.name", optimizer.get("name")) != optimizer.get("name"):
        if dropped := [key for key in optimizer if key != "name"]:
            note(f"optimizer.name has changed, so {', '.join(dropped)} is left out")
        result["optimizer"] = {}
    for table in CLASS_TABLES:
        options = _require_table(table, result.setdefault(table, {}))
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

    result["sweep"] = sweep = _flatten_sweep(_require_table("sweep", result.get("sweep", {})))
    search = result["search"] = flatten_keys(_require_table("search", result.get("search", {})))
    for key, value in overrides.items():
        table, dot, option = key.partition(".")
        if not dot:
            result[key] = value
        elif table in (*TABLES, "sweep", "search"):
            _require_table(table, result.setdefault(table, {}))[option] = value
            if f"sweep.{key}" not in overrides:
                sweep.pop(key, None)
            if f"search.{key}" not in overrides:
                search.pop(key, None)
        else:
            raise InputError(f"{key}: {table} is not a table; {suggest(table, TABLES)}")
    result["search"] = flatten_keys(_require_table("search", result["search"]))
    return {key: value for key, value in result.items() if (key, value) != ("search", {})}


def resolve(
    raw: Mapping[str, Any], defaults: int = DEFAULTS_VERSION
) -> tuple[Config, list[Member]]:
    """Checks a parsed config, draws its seeds and writes out that version's defaults."""
    if isinstance(raw.get("loggers"), str):
        raw = {**raw, "loggers": [raw["loggers"]]}
    raw = {key: value for key, value in raw.items() if key != "search"}  # only tuning reads it
    _refuse_misplaced_keys(raw)
    with as_input_error():
        config = build(Config, earlier_defaults(defaults, *TOP_LEVEL) | raw)

    def drawn(seed: Any) -> Any:
        return processes.from_leader(secrets.randbelow(2**31)) if seed == "random" else seed

    seed, env_seed, agent_seed = map(drawn, (config.seed, config.env_seed, config.agent_seed))
    members: list[Member] = []
    shapes = set()
    for values in itertools.product(*config.sweep.values()):
        tables = {table: dict(getattr(config, table)) for table in TABLES}
        paths = [key.split(".", 1) for key in config.sweep]
        for (table, option), value in zip(paths, values, strict=True):
            tables[table][option] = value
        agent, tables = _build_member(config, tables, defaults)
        _require_toml(tables)
        shapes.add(jax.tree.structure(agent))
        with as_input_error(), already_accepted(defaults < DEFAULTS_VERSION):
            limits.check_shape_count(len(shapes))
        overrides = {
            f"{table}.{option}": tables[table].get(option, value)
            for (table, option), value in zip(paths, values, strict=True)
        }
        for root in range(seed, seed + config.seeds):
            env_root, agent_root = (root if x is None else x for x in (env_seed, agent_seed))
            members.append(
                Member(len(members), root, env_root, agent_root, overrides, agent, tables)
            )

    _require_one_final_task(config, members)

    # A default that differs between sweep points, such as the network, is left to be derived again.
    shared: dict[str, Any] = {
        table: {
            key: value
            for key, value in members[0].tables[table].items()
            if all(member.tables[table].get(key) == value for member in members[:: config.seeds])
        }
        for table in TABLES
    }
    # Sweep values are recorded in full too: `snake` may mean another version by the next resume.
    sweep = {key: list(values) for key, values in config.sweep.items()}
    positions = itertools.product(*(range(len(values)) for values in sweep.values()))
    for point, member in zip(positions, members[:: config.seeds], strict=True):
        for key, position in zip(sweep, point, strict=True):
            sweep[key][position] = member.overrides[key]
    if "eval_episodes" not in raw and isinstance(env := members[0].agent.env, HostEnv):
        config = dataclasses.replace(config, eval_episodes=env.host_facts.eval_episodes)
    episodes = config.curve_episodes if config.eval_every else config.eval_every_episodes
    resolved = dataclasses.replace(
        config,
        seed=seed,
        env_seed=env_seed,
        agent_seed=agent_seed,
        log_every=config.log_every or -(-config.total_steps // _DEFAULT_NUM_LOGS),
        eval_every_episodes=episodes,
        sweep=sweep,
        **shared,
    )
    return resolved, members


def _build_member(
    config: Config, given: dict[str, Table], defaults: int
) -> tuple[Agent, dict[str, Table]]:
    """As `build_agent`, with the defaults that follow from the run's other keys."""

    def built(tables: dict[str, Table]) -> tuple[Agent, dict[str, Table]]:
        agent, tables = build_agent(tables, defaults, "network.name" in config.sweep)
        with as_input_error():
            agent.check_run(config.total_steps)
        return agent, tables

    takes_recorded = config.replay_from and given["agent"].get("storage", "auto") == "auto"
    if takes_recorded and issubclass(find_class("agent", given["agent"])[1], OffPolicy):
        given["agent"]["storage"] = "transitions"
    agent, tables = built(given)
    if agent.needs_recorded and not config.replay_from:
        raise InputError("agent.offline needs transitions to learn from; set replay_from")
    if isinstance(agent, Algorithm) and agent.curriculum:
        # Evaluation is on the task that `[env]` states, or else on the one that training ends on.
        ends = curriculum.final_values(agent.curriculum, agent.env, config.total_steps)
        stated = {key: x for key, x in ends.items() if key in tables["env"]} | given["env"]
        return built(given | {"env": stated})
    return agent, tables


def _require_one_final_task(config: Config, members: list[Member]) -> None:
    """Curricula that end apart would be scored on tasks that differ where no column shows it."""
    for key in (x.partition(".")[2] for x in config.sweep if x.startswith("curriculum.")):
        ends = dict.fromkeys(str(member.tables["env"].get(key)) for member in members)
        if len(ends) > 1 and not {"env.name", f"env.{key}"} & config.sweep.keys():
            raise InputError(
                f"the swept curricula end on different tasks ({key} = {', '.join(ends)}), so their "
                f"scores would not compare; set env.{key} to the value to score them all on"
            )


def _refuse_misplaced_keys(raw: Mapping[str, Any]) -> None:
    """Says where a known key belongs, which its nearest neighbour in the wrong place would not."""
    top_level = option_types(Config)
    for table in CLASS_TABLES:
        given = _require_table(table, raw.get(table, {}))
        if "name" not in given:
            continue
        options = set(option_names(find_class(table, given)[1]))
        if too_low := given.keys() & top_level.keys() - options:
            key = min(too_low)
            raise InputError(
                f"{table}.{key} is unknown; {key} is a top-level key, which goes above all tables"
            )
        if too_high := (raw.keys() & options) - {*top_level, *TABLES, "sweep"}:
            key = min(too_high)
            raise InputError(f"{key} is not a top-level key; did you mean {table}.{key}?")


def _require_toml(tables: Mapping[str, Table]) -> None:
    """What config.toml cannot hold would be lost to a resume, without a sign."""
    for table, options in tables.items():
        for key, value in options.items():
            try:
                tomli_w.dumps({key: value})
            except (TypeError, ValueError):
                raise InputError(
                    f"{table}.{key} must be a value that TOML can hold, got {reprlib.repr(value)}"
                ) from None


def _require_table(name: str, value: Any) -> Table:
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
