"""What a run will need of memory, and whether this process may have that."""

import collections
import dataclasses
from typing import Any

import psutil

from jaxrl._trees import named_leaves, size_in_bytes
from jaxrl.runs import cores
from jaxrl.runs.errors import InputError

_COMPILER_BYTES = 600 * 10**6  # what XLA takes on the host for a run's programs, roughly
_GPU_POOL = "XLA_PYTHON_CLIENT_MEM_FRACTION"


@dataclasses.dataclass(frozen=True)
class Allowance:
    """The memory that a run may take on each of its devices, as of its start."""

    platform: str
    size: int | None
    holder: str  # what sets that size

    @staticmethod
    def on(device: Any) -> "Allowance":
        if device.platform != "cpu":
            size = (device.memory_stats() or {}).get("bytes_limit")
            pool = f"JAX's share of the gpu (by default 75%, set by {_GPU_POOL})"
            return Allowance(device.platform, size, pool if device.platform == "gpu" else "the tpu")
        free = Allowance("cpu", _free_bytes(), "the cpu")
        names = ("memory.max", "memory.limit_in_bytes")
        texts = [text for name in names for text in cores.cgroup_settings("memory", name)]
        used = psutil.Process().memory_info().rss
        limits = [max(int(text) - used, 0) for text in texts if text.isdigit()]
        if limits and min(limits) < _free_bytes():
            return Allowance("cpu", min(limits), "this process, under its control group's limit,")
        return free

    def require(self, state: Any, members: int = 1, copies: float = 1, **working: int) -> int:
        """The most bytes that a run will take. Raises `InputError` if it cannot even train.

        Args:
            state: Shapes. An accelerator holds only its share of those that have a sharding.
            copies: How many such states there are to a device.
            **working: The bytes of `training`, `evaluation` and `pictures`, which never overlap.
        """
        is_cpu = self.platform == "cpu"
        parts: collections.Counter[str] = collections.Counter()
        for path, leaf in named_leaves(state).items():
            share = leaf if is_cpu or not leaf.sharding else _own_share(leaf)
            parts[path.partition(".")[0]] += int(size_in_bytes(share) * copies)
        stored, largest = sum(parts.values()), max(working, key=working.__getitem__, default="")
        # On a CPU, the copy that a save takes is the same memory. A resume briefly holds another.
        needed = working.get(largest, 0) + (2 if is_cpu else 1) * stored
        if self.size is None or needed <= self.size:
            return needed + stored + _COMPILER_BYTES if is_cpu else needed
        replay, envs = parts["replay"], parts["envs"] + parts["monitor"]
        remedies = {"training": "agent.num_envs or the batch size", "pictures": "pictures to false"}
        sizes = [
            (replay, "replay", "agent.capacity"),
            (envs, "environments", "agent.num_envs"),
            (stored - replay - envs, "network and optimiser", "network.hidden"),
            (working.get(largest, 0), largest, remedies.get(largest, "the network's size")),
        ]
        listing = ", ".join(f"{name} {format_bytes(size)}" for size, name, _ in sizes if size)
        if is_cpu:
            listing += ", and a copy for saving"
        remedy = f"lower {max(sizes)[2]}"
        if members > 1:
            remedy += f", or train fewer than {members} members at once (seeds, sweep)"
        raise InputError(
            f"this run needs {format_bytes(needed)} of memory ({listing}), but {self.holder} has "
            f"{format_bytes(self.size)}; {remedy}"
        )

    def doubt(self, estimate: int) -> str | None:
        """A warning for a run that can train, but whose peak may not fit."""
        if self.size is None or estimate <= self.size:
            return None
        size = format_bytes(self.size)
        return f"{self.holder} has only {size}, so compiling or a resume may run out of memory"


def _free_bytes() -> int:
    return psutil.virtual_memory().available


def _own_share(leaf: Any) -> Any:
    return leaf.update(shape=leaf.sharding.shard_shape(leaf.shape), sharding=None)


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
