"""Compiles the parts of an iteration on a host environment, over members and devices.

They are called at every step, so they take and give flat lists of plain arrays, and give back only
what they change. Otherwise handling the state in Python would take longer than most simulators.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl._trees import is_key, raw_data, strengthen
from jaxrl.agents.base import Agent
from jaxrl.training import sharding
from jaxrl.training.loop import Progress

Part = Callable[[Any, Progress, Any, jax.Array], tuple[Progress, Any, Any, Any]]
"""`(agent, progress, rollout, data) -> (progress, rollout, actions, row)`, for one member.

`data` and `actions` have a row for each environment. Any result but the first may be `None`.
"""


def flatten(tree: Any) -> list[Any]:
    return [raw_data(leaf) for leaf in jax.tree.leaves(tree)]


def unflatten(like: Any, arrays: Sequence[Any]) -> Any:
    """The inverse of `flatten`. Only the structure and the dtypes of `like` are read."""
    leaves, structure = jax.tree.flatten(like)
    wrapped = (
        jax.random.wrap_key_data(array, dtype=leaf.dtype) if is_key(leaf) else array
        for leaf, array in zip(leaves, arrays, strict=True)
    )
    return jax.tree.unflatten(structure, wrapped)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How members, or one member's environments, lie over devices.

    Attributes:
        agent: With a leading axis on those leaves in which the members differ.
        mapped: For each leaf of `agent`, whether it has that axis.
        shapes: Of the progress, which has that axis throughout if `size` is above 1.
    """

    agent: Agent
    mapped: Sequence[bool]
    shapes: Progress
    size: int = 1
    mesh: Mesh | None = None
    compiler_options: dict[str, Any] | None = None

    @property
    def shares_envs(self) -> bool:
        return self.mesh is not None and self.size == 1

    @property
    def each(self) -> PartitionSpec:
        """For an array whose first axis is that of the members or of the environments."""
        return PartitionSpec(self.mesh.axis_names[0]) if self.mesh else PartitionSpec()

    def specs(self) -> list[PartitionSpec]:
        """For each leaf of the progress."""
        if self.shares_envs:
            return jax.tree.leaves(sharding.progress_specs(self.agent, self.shapes))
        return [self.each] * len(jax.tree.leaves(self.shapes))

    def agent_specs(self) -> list[PartitionSpec]:
        return [self.each if is_mapped else PartitionSpec() for is_mapped in self.mapped]

    def place(self, spec: PartitionSpec) -> Any:
        return None if self.mesh is None else NamedSharding(self.mesh, spec)

    def placed(self, shapes: Sequence[Any], specs: Sequence[PartitionSpec]) -> list[Any]:
        return [
            jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.place(spec))
            for x, spec in zip(shapes, specs, strict=True)
        ]


class Program:
    """One `Part`, traced. It consumes the arrays that it changes.

    Args:
        data: The shape of one member's.
        after: The program whose rollout it takes.
        changes_little: Whether to look for the leaves that it leaves alone, which takes a trace.

    Attributes:
        rollout: The shapes of the one that it gives, on one device of one member.
    """

    def __init__(
        self,
        part: Part,
        layout: Layout,
        data: jax.ShapeDtypeStruct,
        after: "Program | None" = None,
        *,
        changes_little: bool = True,
    ) -> None:
        self._part, self._layout, self._after = part, layout, after
        self.rollout: Any = None
        self._compiled: Any = None
        specs, each = layout.specs(), layout.each
        shapes = layout.placed(jax.eval_shape(flatten, layout.shapes), specs)
        members = (layout.size,) * (layout.size > 1)
        [data] = layout.placed([jax.ShapeDtypeStruct((*members, *data.shape), data.dtype)], [each])
        agent = layout.placed(list(map(jax.typeof, flatten(layout.agent))), layout.agent_specs())
        rollout = after._rollout_arrays if after else []

        def trace(moving: list[int]) -> Any:
            self._moving, self._fixed = moving, sorted({*range(len(specs))} - {*moving})
            parts = ([shapes[index] for index in x] for x in (self._fixed, moving))
            self._inputs = agent, *parts, rollout, data
            return self._jitted().trace(*self._inputs)

        self._traced = trace(list(range(len(specs))))
        if changes_little:
            self._traced = trace(self._changed)
        given = self._traced.out_info[1]
        self._rollout_arrays: list[Any] = layout.placed(given, [each] * len(given))

    def lower(self, device: Any = None) -> Any:
        """Without a mesh it is for `device`, which may be only a description."""
        if device is None or self._layout.mesh is not None:
            return self._traced.lower()
        place = jax.sharding.SingleDeviceSharding(device)
        return self._jitted().lower(*jax.tree.map(lambda x: x.update(sharding=place), self._inputs))

    def compile(self, lowered: Any = None) -> int:
        """Returns the bytes that it needs beside the progress."""
        self._compiled = (lowered or self.lower()).compile()
        memory = self._compiled.memory_analysis()
        held = sum(x.size * x.dtype.itemsize for x in self._inputs[3])
        return held + (int(memory.temp_size_in_bytes) if memory else 0)

    def __call__(
        self, agent: list[Any], progress: list[Any], rollout: list[Any], data: np.ndarray
    ) -> tuple[list[Any], Any, Any]:
        """Changes the list `progress` in place. Returns the rollout, the actions and the row."""
        fixed, moving = [progress[x] for x in self._fixed], [progress[x] for x in self._moving]
        moved, rollout, actions, row = self._compiled(agent, fixed, moving, rollout, data)
        for index, array in zip(self._moving, moved, strict=True):
            progress[index] = array
        return rollout, actions, row

    def _jitted(self) -> Any:
        layout, function = self._layout, lambda *inputs: self._for_one(*inputs)
        if layout.size > 1:
            axes = [0 if is_mapped else None for is_mapped in layout.mapped]
            function = jax.vmap(function, (axes, 0, 0, 0, 0))
        if layout.mesh is not None:
            specs, each = layout.specs(), layout.each
            fixed, moving = ([specs[index] for index in x] for x in (self._fixed, self._moving))
            function = jax.shard_map(
                function,
                mesh=layout.mesh,
                in_specs=(layout.agent_specs(), fixed, moving, each, each),
                out_specs=(moving, each, each, PartitionSpec() if layout.shares_envs else each),
                check_vma=False,  # as in `sharding.across_devices`
            )
        donated = (2,) if self.rollout is None else (2, 3)  # known from the first trace on
        return jax.jit(function, donate_argnums=donated, compiler_options=layout.compiler_options)

    def _for_one(self, agent: Any, fixed: Any, moving: Any, rollout: Any, data: jax.Array) -> Any:
        layout = self._layout
        arrays = dict(zip(self._fixed + self._moving, fixed + moving, strict=True))
        progress = unflatten(layout.shapes, [arrays[index] for index in sorted(arrays)])
        if layout.shares_envs:  # each device has a rollout of its own
            rollout = [array[0] for array in rollout]
        rollout = unflatten(self._after.rollout, rollout) if self._after else None
        after, rollout, actions, row = self._part(
            unflatten(layout.agent, agent), progress, rollout, data
        )
        old, new = jax.tree.leaves(progress), jax.tree.leaves(after)
        self._changed = [index for index, leaf in enumerate(new) if leaf is not old[index]]
        self.rollout = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), rollout)
        rollout = [array[None] if layout.shares_envs else array for array in flatten(rollout)]
        return flatten(strengthen([new[index] for index in self._moving])), rollout, actions, row
