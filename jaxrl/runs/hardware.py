"""The devices that a run uses: choosing them, describing them, and what fits on them."""

import collections
import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

import jaxrl
from jaxrl.agents.base import Agent
from jaxrl.core.trees import named_leaves, size_in_bytes
from jaxrl.runs import cluster
from jaxrl.runs.errors import InputError

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy", "orbax-checkpoint")
_MAX_VIRTUAL_DEVICES = 64
_ENVS_TO_A_CORE = 256
_CGROUP_QUOTA = "/sys/fs/cgroup/cpu.max"
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
        f"{name} was {before!r} and is now {now!r}"
        for launch in launches
        for section, values in setup.items()
        for name, now in values.items()
        if (before := launch.get(section, {}).get(name, now)) != now
    )
    return list(dict.fromkeys(changes))


def require_memory(device: Any, state: Any, members: int, working_bytes: int = 0) -> None:
    """Raises `InputError` unless a state of these shapes fits on devices like `device`."""
    if device.platform != "cpu":  # virtual devices share one memory
        state = jax.tree.map(_own_share, state)
    parts: collections.Counter[str] = collections.Counter()
    for path, leaf in named_leaves(state).items():
        parts[path.partition(".")[0]] += size_in_bytes(leaf)
    # Saving takes a copy on the host, which on a CPU is the same memory.
    copies = 2 if device.platform == "cpu" else 1
    needed, available = copies * sum(parts.values()) + working_bytes, _available_bytes(device)
    if available is None or needed <= available:
        return
    replay, envs = parts.get("replay", 0), parts.get("envs", 0) + parts.get("monitor", 0)
    sizes = [
        (replay, "replay", "agent.capacity"),
        (envs, "environments", "agent.num_envs"),
        (sum(parts.values()) - replay - envs, "network and optimiser", "network.hidden"),
        (working_bytes, "working memory", "agent.num_envs or the batch size"),
    ]
    listing = ", ".join(f"{name} {_format_bytes(size)}" for size, name, _ in sizes if size)
    listing += ", and a copy for saving" if copies == 2 else ""
    fewer = f", or train fewer than {members} members at once (seeds, sweep)" if members > 1 else ""
    raise InputError(
        f"this run needs {_format_bytes(needed)} of memory ({listing}), but the {device.platform} "
        f"has {_format_bytes(available)}; lower {max(sizes)[2]}{fewer}"
    )


def _own_share(leaf: Any) -> Any:
    shape = leaf.sharding.shard_shape(leaf.shape) if leaf.sharding else leaf.shape
    return jax.ShapeDtypeStruct(shape, leaf.dtype)


def _available_bytes(device: Any) -> int | None:
    if device.platform != "cpu":
        limit: int | None = (device.memory_stats() or {}).get("bytes_limit")
        return limit
    texts = [_read(path).strip() for path in _CGROUP_LIMITS]
    return min([psutil.virtual_memory().available, *(int(x) for x in texts if x.isdigit())])


def _format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _processor() -> str:
    names = [line for line in _read("/proc/cpuinfo").splitlines() if line.startswith("model name")]
    return names[0].partition(":")[2].strip() if names else platform.processor() or "unknown"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _usable_cores() -> int:
    """A container may see many cores, and be given the time of a few."""
    quota, _, period = _read(_CGROUP_QUOTA).partition(" ")
    return min(_cores(), max(int(quota) // int(period), 1)) if quota.isdigit() else _cores()


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
