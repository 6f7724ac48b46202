"""From a parsed config to checked groups on their devices, with nothing compiled."""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from jaxrl.core.fields import check
from jaxrl.runs import cluster, hardware
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.schema import Config, Devices, Member, by_shape, resolve
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.fingerprints import fingerprint
from jaxrl.runs.groups import Group
from jaxrl.runs.memory import Allowance
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.initial import InitialPolicies

Plan = tuple[Config, list[Group], list[Any]]
"""The resolved config, its groups and their devices."""


def describe_launch(
    config: Config, groups: Sequence[Group], devices: Sequence[Any]
) -> dict[str, Any]:
    """Everything outside the config that a result can depend on."""
    sources = fingerprint(member.tables for group in groups for member in group.members)
    return hardware.describe_setup(devices, config.deterministic) | {"sources": sources}


def request_devices(raw: Mapping[str, Any]) -> None:
    """It must come before an environment is built, which may start JAX's backend."""
    with as_input_error():
        hardware.request_virtual_devices(check("devices", Devices, raw.get("devices", 1)))


def make_groups(
    config: Config,
    members: Sequence[Member],
    devices: Sequence[Any],
    totals: Sequence[int] = (),
    initial: Callable[[], InitialPolicies | None] = lambda: None,
) -> list[Group]:
    """Checked, and with nothing compiled."""
    totals = totals or [config.total_steps]
    allowance = Allowance.on(hardware.own_device(devices))
    groups = [
        Group(config, group, devices, allowance, totals, initial) for group in by_shape(members)
    ]
    for index, group in enumerate(groups):
        group.check(is_first=index == 0)
    return groups


@contextlib.contextmanager
def planned(
    raw: Mapping[str, Any],
    defaults: int = DEFAULTS_VERSION,
    totals: Sequence[int] = (),
    initial: Callable[[], InitialPolicies | None] = lambda: None,
) -> Iterator[Plan]:
    """Checks everything that can be checked before compiling, and sets the default device."""
    request_devices(raw)
    config, members = resolve(raw, defaults)
    if len(set(cluster.gather([zlib.crc32(f"{config.to_toml()}{totals}".encode())])[:, 0])) > 1:
        raise InputError("the processes have different configs; give each the same command")
    devices = hardware.select_devices(config.platform, config.devices)
    if config.devices == "auto" and not cluster.is_shared():
        groups = [[member.agent for member in group] for group in by_shape(members)]
        devices = devices[: hardware.helpful_count(devices, groups)]
    config = dataclasses.replace(config, devices=len(devices))
    with jax.default_device(hardware.own_device(devices)):
        yield config, make_groups(config, members, devices, totals, initial), devices


def planned_again(
    folder: RunFolder, raw: Mapping[str, Any]
) -> contextlib.AbstractContextManager[Plan]:
    """As `planned`, for a run that exists. `raw` is its config, with any operational changes."""

    @functools.cache
    def initial() -> InitialPolicies | None:
        return InitialPolicies.copied_into(folder) if "init_from" in raw else None

    return planned(raw, folder.defaults_version(), folder.totals(), initial)
