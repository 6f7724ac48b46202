"""Lays a run out over several devices.

Each device holds its share of the environments, with their replay and statistics, and a copy of
everything else. The agent's own step runs on each, and joins the others through `_compute.devices`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxrl._compute.devices import AXIS
from jaxrl._trees import named_leaves, raw_data
from jaxrl.agents.base import Agent
from jaxrl.core.per_env import env_axes

UNEQUAL_COPIES = (
    "it differs between devices; mark it per_env() if it has a row for each environment, and "
    "otherwise change it only by gradient steps or by what every device has"
)


def env_mesh(devices: Sequence[Any] | np.ndarray) -> Mesh:
    return Mesh(np.ravel(np.asarray(devices)), (AXIS,))


def check_split(sizes: dict[str, int], count: int) -> None:
    """Raises `ValueError`, with the nearest valid values, unless `count` divides all `sizes`."""
    common = math.gcd(*sizes.values())
    for name, size in sizes.items():
        if size % count:
            multiples = [x for x in (size - size % count, size + -size % count) if x]
            fewer = max(n for n in range(1, count) if common % n == 0)
            raise ValueError(
                f"{name} must be a multiple of the {count} devices, such as "
                f"{' or '.join(map(str, multiples))}, got {size}; or set devices to {fewer}"
            )


def progress_specs(agent: Agent, progress: Any) -> Any:
    """A `PartitionSpec` for each leaf of a `loop.Progress`, or of its shapes."""
    named = {f"state.{path}": axis for path, axis in agent.per_env_paths.items()}
    specs = [
        PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXIS)
        for axis in env_axes(progress, named)
    ]
    return jax.tree.unflatten(jax.tree.structure(progress), specs)


def unequal_copies(tree: Any) -> list[str]:
    """The paths of the leaves that this process's devices should hold alike, and do not."""

    def copies(leaf: Any) -> set[bytes]:
        return {np.asarray(shard.data).tobytes() for shard in raw_data(leaf).addressable_shards}

    shared = {path: x for path, x in named_leaves(tree).items() if x.sharding.is_fully_replicated}
    return [path for path, leaf in shared.items() if len(copies(leaf)) > 1]


def across_devices(function: Callable[..., Any], mesh: Mesh | None) -> Callable[..., Any]:
    """Runs `function(agent, progress, *shared) -> (progress, shared)` on each device's share."""
    if mesh is None or mesh.size == 1:
        return function

    def sharded(agent: Agent, progress: Any, *shared: Any) -> Any:
        check_split(agent.split_sizes, mesh.size)
        specs, whole = progress_specs(agent, progress), PartitionSpec()
        # With `check_vma`, JAX would sum the gradients of replicated parameters by itself, and the
        # explicit sum in `descend` would then multiply them by the number of devices.
        return jax.shard_map(
            function,
            mesh=env_mesh(mesh.devices),
            in_specs=(whole, specs, *[whole] * len(shared)),
            out_specs=(specs, whole),
            check_vma=False,
        )(agent, progress, *shared)

    return sharded
