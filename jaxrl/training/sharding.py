"""Lays a run out over several devices.

Each device holds its share of the environments, with their replay and statistics, and a copy of
everything else. The agent's own step runs on each, and joins the others through `core.devices`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxrl.agents.base import Agent
from jaxrl.core.devices import AXIS

_ROW_FOR_EACH_ENV = ("state.envs.", "state.monitor.episodes.", "state.carry")
_REPLAY = "state.replay."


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


def progress_specs(progress: Any) -> Any:
    """A `PartitionSpec` for each leaf of a `loop.Progress`, or of its shapes."""

    def spec(path: Any, leaf: Any) -> PartitionSpec:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name.startswith(_REPLAY) and leaf.ndim > 1:  # [time, env, ...]
            return PartitionSpec(None, AXIS)
        if name.startswith((_REPLAY, *_ROW_FOR_EACH_ENV)) and leaf.ndim > 0:
            return PartitionSpec(AXIS)
        return PartitionSpec()

    return jax.tree.map_with_path(spec, progress)


def across_devices(function: Callable[..., Any], mesh: Mesh | None) -> Callable[..., Any]:
    """Runs `function(agent, progress, *shared) -> (progress, shared)` on each device's share."""
    if mesh is None or mesh.size == 1:
        return function

    def sharded(agent: Agent, progress: Any, *shared: Any) -> Any:
        check_split(agent.split_sizes, mesh.size)
        specs, whole = progress_specs(progress), PartitionSpec()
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
