"""Several members, of one shape, trained as one program."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.agents.base import Agent
from jaxrl.core.seeds import Seeds
from jaxrl.training import loop, sharding

_MEMBERS = "jaxrl_members"


def check_devices(agents: Sequence[Agent], count: int) -> None:
    """Raises `ValueError` unless these members can be shared out over `count` devices."""
    sizes = {f"agent.{name}": size for name, size in agents[0].split_sizes.items()}
    members = {"seeds × sweep points of one shape": len(agents)}
    if count > 1:
        sharding.check_split(members if len(agents) > 1 else sizes, count)


class Population:
    """Maps the training loop over agents that differ only in their leaves, and over their seeds.

    With several members, every leaf of a `loop.Progress` has a leading member axis, which is what
    several devices share out. One member runs without `vmap`, which would turn its conditionals
    into selects, and several devices share out its environments.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        seeds: Sequence[tuple[int, int]],
        total_steps: int,
        compiler_options: dict[str, Any] | None = None,
        devices: Sequence[Any] = (),
    ) -> None:
        """`seeds` holds an environment seed and an agent seed for each of `agents`."""
        self.size = len(agents)
        self._seeds = np.array(seeds if self.size > 1 else seeds[0], np.uint32)

        def differ(*leaves: Any) -> bool:
            return any(not np.array_equal(leaf, leaves[0]) for leaf in leaves)

        # Settings that the members share stay unmapped.
        self._agent = jax.tree.map(lambda *x: np.stack(x) if differ(*x) else x[0], *agents)
        mapped = jax.tree.map(differ, *agents)

        check_devices(agents, len(devices))
        mesh = sharding.env_mesh(devices) if self.size == 1 and len(devices) > 1 else None

        def start(agent: Agent, seeds: jax.Array) -> loop.Progress:
            roots = Seeds(jax.random.key(seeds[0]), jax.random.key(seeds[1]))
            return loop.start(agent, roots, total_steps, mesh)

        advance: Any = loop.advance_and_log
        if self.size > 1:
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, mapped)
            start, advance = jax.vmap(start, (axes, 0)), jax.vmap(advance, (axes, 0, None, None))
        start = jax.jit(start)  # traced once, for the shapes and for compiling
        self.shapes: loop.Progress = jax.eval_shape(start, self._agent, self._seeds)

        self._shardings = None
        if len(devices) > 1:
            advance, self._shardings = self._spread(advance, mesh, mapped, devices)
            self.shapes = jax.tree.map(
                lambda leaf, place: leaf.update(sharding=place), self.shapes, self._shardings
            )
        options: dict[str, Any] = {"compiler_options": compiler_options}
        self._start: Any = jax.jit(start, out_shardings=self._shardings, **options)
        self._advance: Any = jax.jit(advance, donate_argnums=1, **options)

    def compile(self, meanwhile: Callable[[], object] = lambda: None) -> int:
        """Compiles, and returns the bytes of working memory that `advance` needs on a device.

        XLA compiles a program on one core, so the smaller ones, and `meanwhile`, use another.
        """
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(self.lower().compile)
            self._start = self._start.lower(self._agent, self._seeds).compile()
            meanwhile()
            self._advance = compiling.result()
        analysis = self._advance.memory_analysis()
        return int(analysis.temp_size_in_bytes) if analysis else 0

    def lower(self, device: Any = None) -> Any:
        """The program of `advance`, before it is compiled.

        Without a mesh it is for `device`, which may be only a description, or else the default one.
        """
        shapes = self.shapes
        if device is not None and self._shardings is None:
            place = jax.sharding.SingleDeviceSharding(device)
            shapes = jax.tree.map(lambda leaf: leaf.update(sharding=place), shapes)
        return self._advance.lower(self._agent, shapes, np.int32(0), np.False_)

    def start(self) -> loop.Progress:
        progress: loop.Progress = self._start(self._agent, self._seeds)
        return progress

    def advance(
        self, progress: loop.Progress, iterations: int, close_row: bool
    ) -> tuple[loop.Progress, dict[str, jax.Array]]:
        """One chunk, which consumes `progress`. Also returns the metrics since the last row."""
        progress, row = self._advance(
            self._agent, progress, np.int32(iterations), np.bool(close_row)
        )
        return progress, row

    def member(self, tree: Any, index: int) -> Any:
        """One member's part of a `loop.Progress`, or of a row."""
        return tree if self.size == 1 else jax.tree.map(lambda leaf: leaf[index], tree)

    def _spread(
        self, advance: Any, mesh: Mesh | None, mapped: Any, devices: Sequence[Any]
    ) -> tuple[Any, Any]:
        """`advance` over `devices`, and where each leaf of a `loop.Progress` then lies."""
        if mesh is not None:
            specs = sharding.progress_specs(self._agent, self.shapes)
            advance = sharding.across_devices(advance, mesh)
        else:
            mesh = Mesh(np.asarray(devices), (_MEMBERS,))
            each, whole = PartitionSpec(_MEMBERS), PartitionSpec()
            specs = jax.tree.map(lambda _: each, self.shapes)
            inputs = jax.tree.map(lambda x: each if x else whole, mapped), each, whole, whole
            advance = jax.shard_map(
                advance, mesh=mesh, in_specs=inputs, out_specs=each, check_vma=False
            )
        return advance, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
