"""From a parsed config to checked groups on their devices, with nothing compiled."""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jaxrl._checks.fields import check
from jaxrl.runs import backend, cluster, hardware
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.schema import Config, Devices, Member, Threads, by_shape, resolve
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.fingerprints import fingerprint
from jaxrl.runs.groups import Group
from jaxrl.runs.memory import Allowance
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.runs.timetable import Leg

Plan = tuple[Config, list[Group], list[Any]]
"""The resolved config, its groups and their devices."""


def describe_launch(
    config: Config, groups: Sequence[Group], devices: Sequence[Any]
) -> dict[str, Any]:
    """Everything outside the config that a result can depend on."""
    sources = fingerprint(member.tables for group in groups for member in group.members)
    return hardware.describe_setup(devices, config.deterministic) | {"sources": sources}


def start_backend(raw: Mapping[str, Any]) -> None:
    """It must come before an environment is built, which may start JAX in another way."""
    with as_input_error():
        threads = check("threads", Threads, raw.get("threads", backend.DEFAULT_THREADS))
        devices = check("devices", Devices, raw.get("devices", 1))
    backend.start(threads, devices)


def stored_config(folder: RunFolder) -> dict[str, Any]:
    return {"threads": hardware.first_threads(folder.read_run()["launches"])} | folder.read_config()


def make_groups(
    config: Config,
    members: Sequence[Member],
    devices: Sequence[Any],
    legs: Sequence[Leg] = (),
    initial: Callable[[], InitialPolicies | None] = lambda: None,
) -> list[Group]:
    """Checked, and with nothing compiled."""
    legs = legs or [Leg(config.total_steps, config.total_steps)]
    allowance = Allowance.on(hardware.own_device(devices))
    groups = [
        Group(config, group, devices, allowance, legs, initial) for group in by_shape(members)
    ]
    for index, group in enumerate(groups):
        group.check(is_first=index == 0)
    return groups


@contextlib.contextmanager
def planned(
    raw: Mapping[str, Any],
    defaults: int = DEFAULTS_VERSION,
    legs: Sequence[Leg] = (),
    initial: Callable[[], InitialPolicies | None] = lambda: None,
) -> Iterator[Plan]:
    """Checks everything that can be checked before compiling, and sets the default device."""
    start_backend(raw)
    config, members = resolve(raw, defaults)
    if len(set(cluster.gather([zlib.crc32(f"{config.to_toml()}{legs}".encode())])[:, 0])) > 1:
        raise InputError("the processes have different configs; give each the same command")
    devices = hardware.select_devices(config.platform, config.devices)
    if config.devices == "auto" and not cluster.is_shared():
        groups = [[member.agent for member in group] for group in by_shape(members)]
        devices = devices[: hardware.helpful_count(devices, groups)]
    config = dataclasses.replace(config, devices=len(devices))
    if devices[0].platform == "cpu":
        config = dataclasses.replace(config, threads=backend.threads())
    with backend.computing_on(hardware.own_device(devices)):
        yield config, make_groups(config, members, devices, legs, initial), devices


def planned_again(
    folder: RunFolder, raw: Mapping[str, Any]
) -> contextlib.AbstractContextManager[Plan]:
    """As `planned`, for a run that exists. `raw` is its config, with any operational changes."""

    @functools.cache
    def initial() -> InitialPolicies | None:
        return InitialPolicies.copied_into(folder) if "init_from" in raw else None

    return planned(raw, folder.defaults_version(), folder.legs(), initial)
