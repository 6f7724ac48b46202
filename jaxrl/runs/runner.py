"""Starts and resumes runs."""

import contextlib
import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl.agents import Agent
from jaxrl.core.fields import check
from jaxrl.runs import cluster, hardware
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.parts import describe_agent
from jaxrl.runs.config.schema import (
    OPERATIONAL_KEYS,
    Config,
    Devices,
    apply_overrides,
    by_shape,
    resolve,
)
from jaxrl.runs.config.sources import read_source
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.execution import Execution, Result
from jaxrl.runs.groups import Group, make_groups
from jaxrl.runs.reports.loggers import Logger, make_logger
from jaxrl.runs.signals import stop_requests
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.watcher import Watcher


def run(
    config: str | Path | Mapping[str, Any] | Agent,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    loggers: Sequence[Logger] = (),
    watcher: Watcher | None = None,
) -> Result:
    """Does what `jaxrl train` does, and returns the content of result.json.

    Args:
        config: The name of a preset, the path of a TOML file, or its parsed content. Or an
            agent whose settings a config can hold, with the top-level keys in `overrides`.
        out: A new or empty folder; by default a new one under `runs/`.
        overrides: Dotted keys to set, such as `{"agent.gamma": 0.9}`.
        loggers: They get every row of metrics, besides those that the config names.

    Raises:
        ValueError: The config or the folder is not acceptable.
        RuntimeError: Every member diverged, or a file could not be written.
    """
    watcher = watcher or Watcher()
    config = describe_agent(config) if isinstance(config, Agent) else config
    raw = config if isinstance(config, Mapping) else read_source(config)
    if out is not None and cluster.is_leader():
        RunFolder(out).require_empty()
    with contextlib.ExitStack() as stack:
        raw = apply_overrides(raw, overrides or {}, watcher.note)
        resolved, groups, devices = stack.enter_context(planned(raw))
        loggers = [*loggers, *map(make_logger, resolved.loggers)]
        stops = stack.enter_context(stop_requests(watcher.stopping))
        folder = RunFolder(out or "DIR")  # other processes only name it, if they are stopped
        if cluster.is_leader():
            if out is None:
                folder = RunFolder.unused(
                    "run" if isinstance(config, Mapping) else Path(config).stem
                )
            stack.enter_context(folder.locked())
            folder.create(resolved, hardware.describe_setup(devices, resolved.deterministic))
        watcher.began(folder.path, groups, hardware.describe_devices(devices))
        return Execution(folder, resolved, groups, loggers, watcher, stops).finish()


def resume(
    path: str | Path,
    *,
    platform: str | None = None,
    devices: int | str | None = None,
    loggers: Sequence[Logger] = (),
    watcher: Watcher | None = None,
) -> Result:
    """Does what `jaxrl resume` does, and returns the content of result.json.

    `platform` and `devices` replace those of the run's config.
    """
    watcher = watcher or Watcher()
    folder = RunFolder.open(path)
    with contextlib.ExitStack() as stack:
        if cluster.is_leader() and not folder.result_file.exists():  # else it may be read-only
            stack.enter_context(folder.locked())
        result = folder.read_result()
        if result is not None:
            watcher.note(f"{folder.path} has already finished; there is nothing to resume")
            return result
        if folder.config_was_edited():
            raise InputError(
                f"{folder.config_file} has changed since the run began; only "
                f"{', '.join(OPERATIONAL_KEYS)} may. To use it as it is, pass it to jaxrl train"
            )
        changes = {"platform": platform, "devices": devices}
        raw = folder.read_config() | {key: x for key, x in changes.items() if x is not None}
        config, groups, chosen = stack.enter_context(planned(raw, folder.defaults_version()))
        loggers = [*loggers, *map(make_logger, config.loggers)]
        stops = stack.enter_context(stop_requests(watcher.stopping))
        setup = hardware.describe_setup(chosen, config.deterministic)
        for change in hardware.differences(folder.read_run()["launches"][-1:], setup):
            watcher.warn(f"{change}; the result may differ from that of an uninterrupted run")
        if cluster.is_leader():
            folder.record_resume(setup)
        watcher.began(folder.path, groups, hardware.describe_devices(chosen))
        return Execution(folder, config, groups, loggers, watcher, stops).finish()


@contextlib.contextmanager
def planned(
    raw: Mapping[str, Any], defaults: int = DEFAULTS_VERSION
) -> Iterator[tuple[Config, list[Group], list[Any]]]:
    """Checks everything that can be checked before compiling, and sets the default device."""
    with as_input_error():
        # First, because building an environment may start JAX's backend.
        hardware.request_virtual_devices(check("devices", Devices, raw.get("devices", 1)))
    config, members = resolve(raw, defaults)
    if len(set(cluster.gather([zlib.crc32(config.to_toml().encode())])[:, 0])) > 1:
        raise InputError("the processes have different configs; give each the same command")
    devices = hardware.select_devices(config.platform, config.devices)
    if config.devices == "auto" and not cluster.is_shared():
        groups = [[member.agent for member in group] for group in by_shape(members)]
        devices = devices[: hardware.helpful_count(devices, groups)]
    config = dataclasses.replace(config, devices=len(devices))
    with jax.default_device(hardware.own_device(devices)):
        yield config, make_groups(config, members, devices), devices
