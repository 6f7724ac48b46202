"""The devices that a run uses: choosing them, describing them, and what fits on them."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

import jaxrl
from jaxrl.agents.base import Agent
from jaxrl.runs import cluster
from jaxrl.runs.errors import InputError

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy", "orbax-checkpoint")
_MAX_VIRTUAL_DEVICES = 64
_ENVS_TO_A_CORE = 256
_CGROUPS, _OWN_CGROUPS = "/sys/fs/cgroup", "/proc/self/cgroup"


def request_virtual_devices(count: int | str) -> None:
    """Asks for `count` CPU devices over all processes, or else one for each core.

    It has no effect on accelerators, nor once JAX has started its backend.
    """
    each = -(-count // cluster.expected_processes()) if isinstance(count, int) else _cores()
    if count != 1:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(each, _MAX_VIRTUAL_DEVICES))


def select_devices(name: str, count: int | str) -> list[Any]:
    """The first `count` devices of the platform `name`. Only `"auto"` may fall back to the CPU.

    Several processes use all their devices.
    """
    try:
        found: list[Any] = jax.devices(None if name == "auto" else name)
    except RuntimeError as error:
        extra = "tpu" if name == "tpu" else "cuda"
        raise InputError(
            f"platform is {name}, but JAX finds no such device; allowed here: auto, "
            f'{jax.default_backend()} (on a machine that has one: pip install ".[{extra}]")'
        ) from error
    if not isinstance(count, int) or (cluster.is_shared() and count in (1, len(found))):
        return found
    if cluster.is_shared():
        raise InputError(f"devices must be all, the {len(found)} of these processes, got {count}")
    if count > len(found):
        kind = found[0].platform
        raise InputError(f"devices must be at most the {len(found)} on this {kind}, got {count}")
    return found[:count]


def helpful_count(devices: Sequence[Any], groups: Sequence[Sequence[Agent]]) -> int:
    """The most of `devices` that every group of agents can be shared over, with a gain.

    The members of a group run apart. One member's devices meet at every update, so on a CPU each
    needs enough instances to outweigh the wait, and a core of its own.
    """
    is_cpu = devices[0].platform == "cpu"

    def suits(agents: Sequence[Agent], count: int) -> bool:
        if len(agents) > 1:
            return len(agents) % count == 0
        is_busy = not is_cpu or agents[0].num_envs >= count * _ENVS_TO_A_CORE
        return is_busy and all(size % count == 0 for size in agents[0].split_sizes.values())

    most = min(len(devices), _usable_cores()) if is_cpu else len(devices)
    counts = (n for n in range(most, 1, -1) if all(suits(agents, n) for agents in groups))
    return next(counts, 1)


def own_device(devices: Sequence[Any]) -> Any:
    """The first of `devices` that belongs to this process."""
    return next(device for device in devices if device.process_index == jax.process_index())


def compiler_options(deterministic: bool) -> dict[str, Any] | None:
    return {"xla_gpu_deterministic_ops": True} if deterministic else None


def describe_devices(devices: Sequence[Any]) -> str:
    kind, processes = devices[0].platform, len({device.process_index for device in devices})
    cores = f"{_cores()} {'core' if _cores() == 1 else 'cores'}"
    model = f"{_processor()}, {cores}" if kind == "cpu" else devices[0].device_kind
    several = f"{len(devices)} {'virtual devices on ' if kind == 'cpu' else 'x '}"
    return (
        several * (len(devices) > 1)
        + f"{kind} ({model})"
        + f" in {processes} processes" * (processes > 1)
    )


def describe_setup(devices: Sequence[Any], deterministic: bool) -> dict[str, Any]:
    """Everything outside the config that a result can depend on."""
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "versions": {"jaxrl": jaxrl.__version__, "python": platform.python_version(), **versions},
        "hardware": {"device": describe_devices(devices), "machine": platform.machine()},
        "precision": {
            "x64": jax.config.jax_enable_x64,  # type: ignore[attr-defined]
            "matmul": jax.config.jax_default_matmul_precision or "default",  # type: ignore[attr-defined]
        },
        "determinism": {
            "deterministic": deterministic,
            "prng": jax.config.jax_default_prng_impl,  # type: ignore[attr-defined]
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
        },
    }


def differences(launches: Sequence[dict[str, Any]], setup: dict[str, Any]) -> list[str]:
    """How `setup` differs from the launches in run.json, a phrase for each difference."""
    changes = (
        f"the module {name} has been edited"
        if section == "sources"
        else f"{name} was {before!r} and is now {now!r}"
        for launch in launches
        for section, values in setup.items()
        for name, now in values.items()
        if (before := launch.get(section, {}).get(name, now)) != now
    )
    return list(dict.fromkeys(changes))


def _processor() -> str:
    names = [line for line in _read("/proc/cpuinfo").splitlines() if line.startswith("model name")]
    return names[0].partition(":")[2].strip() if names else platform.processor() or "unknown"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _usable_cores() -> int:
    """A container may see many cores, and be given the time of a few."""
    quotas = (text.split() for text in cgroup_settings("cpu", "cpu.max"))
    allowed = (max(int(x[0]) // int(x[1]), 1) for x in quotas if len(x) == 2 and x[0].isdigit())
    return min([_cores(), *allowed])


def cgroup_settings(controller: str, name: str) -> list[str]:
    """The file `name` of this process's control group and of each above it, as all of them bind."""
    found = []
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            found += [_read(Path(_CGROUPS, controllers, x, name)) for x in (own, *own.parents)]
    return [text.strip() for text in found if text]


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
