"""From a parsed config to the frozen plan of a run. What trains and saves reads only the plan."""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxrl._checks.fields import check
from jaxrl.core.host import HostEnv
from jaxrl.runs import backend, hardware
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import Config, Devices, Threads
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.fingerprints import fingerprint
from jaxrl.training import processes
from jaxrl.training.members import Member, by_shape
from jaxrl.training.recipe import Leg, Recipe, Timetable

MAX_EVAL_EPISODES = 10**8
_EVALUATES_START = 3  # the first version of the defaults that does


@dataclasses.dataclass(frozen=True)
class Group:
    """Members of one shape, which train as one program."""

    index: int
    members: Sequence[Member]
    timetable: Timetable


@dataclasses.dataclass(frozen=True)
class Plan:
    groups: Sequence[Group]  # which train one after another
    recipe: Recipe
    devices: Sequence[Any]
    checkpoint_seconds: float
    keep_checkpoints: int
    loggers: Sequence[str]
    pictures: bool
    setup: dict[str, Any]  # everything outside the config that a result can depend on
    config: dict[str, Any]  # with every default written out, for config.toml and the loggers

    @functools.cached_property
    def members(self) -> list[Member]:
        return [member for group in self.groups for member in group.members]

    @property
    def total_steps(self) -> int:
        return self.recipe.legs[-1].total


@contextlib.contextmanager
def planned(
    raw: Mapping[str, Any], defaults: int = DEFAULTS_VERSION, legs: Sequence[Leg] = ()
) -> Iterator[Plan]:
    """Checks `raw` and chooses its devices. Inside, JAX computes on those.

    Args:
        defaults: The version whose defaults stand for the keys that `raw` lacks.
        legs: Those of a run whose length was changed.
    """
    start_backend(raw)
    config, members = resolve(raw, defaults)
    checksum = zlib.crc32(f"{config.to_toml()}{legs}".encode())
    if len(set(processes.gather([checksum])[:, 0])) > 1:
        raise InputError("the processes have different configs; give each the same command")
    groups, recipe = by_shape(members), make_recipe(config, legs)
    if legs:
        with as_input_error():
            for member in members[:: config.seeds]:
                member.agent.check_run(legs[-1].total)
    # A run of an earlier release has no such row, and is to be reproduced as it is.
    recipe = dataclasses.replace(recipe, evaluates_start=defaults >= _EVALUATES_START)
    devices = hardware.select_devices(config.platform, config.devices)
    if config.devices == "auto" and not processes.is_shared():
        agents = [[member.agent for member in group] for group in groups]
        devices = devices[: hardware.helpful_count(devices, agents)]
    settled = {"devices": len(devices)}
    if devices[0].platform == "cpu":
        settled["threads"] = backend.threads()
    sources = fingerprint(member.tables for member in members)
    setup = hardware.describe_setup(devices, config.deterministic)
    if any(isinstance(member.agent.env, HostEnv) for member in members):
        setup["versions"] |= hardware.simulator_versions()
    with backend.computing_on(hardware.own_device(devices)):
        yield Plan(
            groups=[Group(n, x, recipe.timetable(x[0].agent)) for n, x in enumerate(groups)],
            recipe=recipe,
            devices=devices,
            checkpoint_seconds=config.checkpoint_seconds,
            keep_checkpoints=config.keep_checkpoints,
            loggers=config.loggers,
            pictures=config.pictures,
            setup=setup | {"sources": sources},
            config=config.as_dict() | settled,
        )


def make_recipe(config: Config, legs: Sequence[Leg] = ()) -> Recipe:
    return Recipe(
        legs=legs or [Leg(config.total_steps, config.total_steps)],
        log_every=config.log_every or config.total_steps,
        eval_every=config.eval_every,
        curve_episodes=config.curve_episodes,
        eval_episodes=config.eval_episodes,
        eval_max_steps=config.eval_max_steps,
        stop_at_return=config.stop_at_return,
        chunk_steps=None if config.chunk_steps == "auto" else config.chunk_steps,
        records_a_game=config.pictures,
        compiler_options=backend.compiler_options(config.deterministic),
    )


def start_backend(raw: Mapping[str, Any]) -> None:
    """It must come before an environment is built, which may start JAX in another way."""
    with as_input_error():
        threads = check("threads", Threads, raw.get("threads", backend.DEFAULT_THREADS))
        devices = check("devices", Devices, raw.get("devices", 1))
    backend.start(threads, devices)


def limit_episodes(config: Mapping[str, Any]) -> None:
    """For a new run only: one that a release wrote must open, whatever it asked for."""
    for key in ("eval_episodes", "eval_every_episodes"):
        if config.get(key, 0) > MAX_EVAL_EPISODES:
            raise InputError(f"{key} must be at most {MAX_EVAL_EPISODES:,}, got {config[key]:,}")
