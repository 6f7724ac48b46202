"""The devices that a run uses: choosing them and describing them."""

import contextlib
import importlib.metadata
import os
import platform
import re
import subprocess
from collections.abc import Sequence
from typing import Any

import jax

import jaxrl
from jaxrl.agents.base import Agent
from jaxrl.runs import backend, cores
from jaxrl.runs.errors import InputError
from jaxrl.training import processes

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy")
_SIMULATORS = ("gymnasium", "ale-py", "box2d", "mujoco", "envpool")
_ROWS_TO_A_WAIT = 128


def select_devices(name: str, count: int | str) -> list[Any]:
    """The first `count` devices of the platform `name`. Only `"auto"` may fall back to the CPU.

    Several processes use all their devices.
    """
    try:
        found: list[Any] = jax.devices(None if name == "auto" else name)
    except RuntimeError as error:
        raise InputError(
            f"platform is {name}, but JAX finds no such device; allowed here: auto, "
            f"{jax.default_backend()} (on a machine that has one: {_how_to_install(name)})"
        ) from error
    if not isinstance(count, int) or (processes.is_shared() and count in (1, len(found))):
        return found
    if processes.is_shared():
        raise InputError(f"devices must be all, the {len(found)} of these processes, got {count}")
    if count > len(found):
        kind = found[0].platform
        raise InputError(f"devices must be at most the {len(found)} on this {kind}, got {count}")
    return found[:count]


def helpful_count(devices: Sequence[Any], groups: Sequence[Sequence[Agent]]) -> int:
    """The most of `devices` that every group of agents can be shared over, with a gain.

    The members of a group run apart. One member's devices meet at every update, so on a CPU each
    needs enough instances and samples to outweigh a wait that grows with their number. The
    machine's cores play no part, because the result depends on the devices.
    """
    is_cpu = devices[0].platform == "cpu"

    def suits(agents: Sequence[Agent], count: int) -> bool:
        if len(agents) > 1:
            return len(agents) % count == 0
        sizes = agents[0].split_sizes.values()
        is_busy = not is_cpu or sum(sizes) >= count**2 * _ROWS_TO_A_WAIT
        return is_busy and all(size % count == 0 for size in sizes)

    most = len(devices)
    counts = (n for n in range(most, 1, -1) if all(suits(agents, n) for agents in groups))
    return next(counts, 1)


def own_device(devices: Sequence[Any]) -> Any:
    """The first of `devices` that belongs to this process."""
    return next(device for device in devices if device.process_index == jax.process_index())


def describe_devices(devices: Sequence[Any]) -> str:
    kind, count = devices[0].platform, len({device.process_index for device in devices})
    model = _processor() if kind == "cpu" else devices[0].device_kind
    description = f"{kind} ({model})"
    if len(devices) > 1:
        description = (
            f"{len(devices)} {'virtual devices on' if kind == 'cpu' else 'x'} {description}"
        )
    return f"{description} in {count} processes" if count > 1 else description


def describe_setup(devices: Sequence[Any], deterministic: bool) -> dict[str, Any]:
    """Everything outside the config that a result can depend on."""
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    threads = {"threads": backend.threads()} if devices[0].platform == "cpu" else {}
    return {
        "versions": {"jaxrl": jaxrl.__version__, "python": platform.python_version(), **versions},
        "hardware": {"device": describe_devices(devices), "machine": platform.machine(), **threads},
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


def simulator_versions() -> dict[str, str]:
    """Of the installed libraries on which a host environment may depend."""
    versions = {}
    for name in _SIMULATORS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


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
    lines = cores.read_system_file("/proc/cpuinfo").splitlines()
    names = [line for line in lines if line.startswith("model name")]
    return names[0].partition(":")[2].strip() if names else platform.processor() or "unknown"


def _how_to_install(name: str) -> str:
    """CUDA 13 needs driver 580 and compute capability 7.5, on every card."""
    if name == "tpu":
        return 'pip install ".[tpu]"'
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 'pip install ".[cuda13]", or ".[cuda]" for a driver before 580 or an older card'
    cards = re.findall(r"^(\d+)[\d.]*, *(\d+\.\d+)", lines, re.MULTILINE)
    fits = cards and all(int(driver) >= 580 and float(level) >= 7.5 for driver, level in cards)
    return f'pip install ".[{"cuda13" if fits else "cuda"}]"'
