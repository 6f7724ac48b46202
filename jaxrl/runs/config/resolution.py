"""Turns a parsed config into its members, and into the resolved form that a run stores."""

import dataclasses
import itertools
import reprlib
import secrets
from collections.abc import Mapping
from typing import Any

import jax
import tomli_w

from jaxrl._checks.fields import build, option_types
from jaxrl._checks.refusals import already_accepted
from jaxrl.agents import Agent, Algorithm, OffPolicy
from jaxrl.agents.parts import curriculum
from jaxrl.core.host import HostEnv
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
from jaxrl.runs.config.schema import Config, require_table
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.training import processes
from jaxrl.training.members import Member

_DEFAULT_NUM_LOGS = 100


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
        given = require_table(table, raw.get(table, {}))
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
