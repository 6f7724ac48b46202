"""Several members, of one shape, trained as one program."""

import functools
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl._compute.platforms import for_brief_use
from jaxrl._trees import size_in_bytes, stack
from jaxrl.agents.base import Agent
from jaxrl.core.seeds import Seeds
from jaxrl.core.transition import Transition
from jaxrl.statistics.counter import Counter, reschedule
from jaxrl.training import loop, sharding
from jaxrl.training.arrays import Arrays, from_arrays, to_arrays

METRICS = ("tally.",)
"""The prefix of the arrays that a later version of an agent may add or drop."""

_MEMBERS = "jaxrl_members"


def check_devices(agents: Sequence[Agent], count: int) -> None:
    """Raises `ValueError` unless these members can be shared out over `count` devices."""
    sizes = {f"agent.{name}": size for name, size in agents[0].split_sizes.items()}
    members = {"seeds × sweep points of one shape": len(agents)}
    if count > 1:
        sharding.check_split(members if len(agents) > 1 else sizes, count)


def _differ(*leaves: Any) -> bool:
    return any(not np.array_equal(leaf, leaves[0]) for leaf in leaves)


def _largest_result(jaxpr: Jaxpr) -> int:
    """The bytes of the largest result of a matrix multiplication. Others may be fused away."""
    sizes = [0]
    for equation in jaxpr.eqns:
        sizes += map(_largest_result, jaxprs_in_params(equation.params))
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            sizes.append(size_in_bytes(equation.outvars[0].aval))
    return max(sizes)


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
        self.seat(agents, seeds)
        self._mapped = mapped = jax.tree.map(_differ, *agents)

        check_devices(agents, len(devices))
        self.shares_envs = self.size == 1 and len(devices) > 1
        mesh = sharding.env_mesh(devices) if self.shares_envs else None

        def start(agent: Agent, seeds: jax.Array) -> loop.Progress:
            roots = Seeds(jax.random.key(seeds[0]), jax.random.key(seeds[1]))
            return loop.start(agent, roots, total_steps, mesh)

        def load(agent: Agent, progress: loop.Progress, weights: Any) -> loop.Progress:
            return replace(progress, state=agent.with_weights(progress.state, weights))

        def add(agent: Agent, progress: loop.Progress, recorded: Transition) -> loop.Progress:
            return replace(progress, state=agent.add_recorded(progress.state, recorded))

        advance: Any = loop.advance_and_log
        if self.size > 1:
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, mapped)
            start, advance = jax.vmap(start, (axes, 0)), jax.vmap(advance, (axes, 0, None, None))
            load, add = jax.vmap(load, (axes, 0, 0)), jax.vmap(add, (axes, 0, None))
        start = jax.jit(start)  # traced once, for the shapes and for compiling
        self.shapes: loop.Progress = jax.eval_shape(start, self._agent, self._seeds)

        self._shardings = None
        if len(devices) > 1:
            advance, self._shardings = self._spread(advance, mesh, mapped, devices)
            self.shapes = jax.tree.map(
                lambda leaf, place: leaf.update(sharding=place), self.shapes, self._shardings
            )
        brief = for_brief_use(compiler_options)
        self._start: Any = jax.jit(start, out_shardings=self._shardings, compiler_options=brief)
        self._advance: Any = jax.jit(advance, donate_argnums=1, compiler_options=compiler_options)
        self._load = jax.jit(load, donate_argnums=1, out_shardings=self._shardings)
        self._add = jax.jit(
            add, donate_argnums=1, out_shardings=self._shardings, compiler_options=brief
        )

    @staticmethod
    def program_of(agents: Sequence[Agent]) -> Hashable:
        """It is equal for those members that can take one another's `seat`."""
        leaves, structure = jax.tree.flatten(agents[0])
        mapped = jax.tree.leaves(jax.tree.map(_differ, *agents))
        return len(agents), structure, *mapped, *map(jax.typeof, leaves)

    def seat(self, agents: Sequence[Agent], seeds: Sequence[tuple[int, int]]) -> None:
        """From now on the program, as it is compiled, trains these members."""
        self._seeds = np.array(seeds if self.size > 1 else seeds[0], np.uint32)
        # Settings that the members share stay unmapped.
        self._agent = jax.tree.map(lambda *x: np.stack(x) if _differ(*x) else x[0], *agents)

    def least_working_bytes(self) -> int:
        """A floor for what `compile` returns, which is known long before it."""
        traced = self._advance.trace(self._agent, self.shapes, np.int32(0), np.False_)
        return _largest_result(traced.jaxpr.jaxpr)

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

    def start(
        self, weights: Sequence[Any] = (), recorded: Transition | None = None
    ) -> loop.Progress:
        """`weights`, one for each member, replace those that `init` draws. All get `recorded`."""
        progress: loop.Progress = self._start(self._agent, self._seeds)
        if weights:
            stacked = weights[0] if self.size == 1 else stack(weights)
            progress = self._load(self._agent, progress, stacked)
        if recorded is not None:
            progress = self._add(self._agent, progress, recorded)
        return progress

    def to_arrays(self, progress: loop.Progress) -> Arrays:
        """The saved form of all that it needs to go on."""
        return to_arrays(progress)

    def from_arrays(self, arrays: Arrays) -> loop.Progress:
        """Raises `ValueError` if the arrays are not those of these members."""
        return from_arrays(self.shapes, arrays, METRICS)

    @property
    def must_rebuild(self) -> bool:
        """Whether `from_arrays` has left work for `rebuild`, which needs the compiled programs."""
        return False

    def rebuild(self, progress: loop.Progress) -> tuple[loop.Progress, dict[int, str]]:
        """Also returns, by position, why a member does not go on exactly as it would have."""
        return progress, {}

    def close(self) -> None:
        """Frees what it holds outside JAX."""

    def reschedule(self, progress: loop.Progress, total_steps: int) -> loop.Progress:
        """With schedules that run until `total_steps`."""

        def like(leaf: jax.Array, word: int) -> jax.Array:
            whole = np.full(leaf.shape, word, np.uint32)
            return jax.make_array_from_callback(leaf.shape, leaf.sharding, lambda x: whole[x])

        words = divmod(total_steps, 2**32)
        return reschedule(progress, lambda x: Counter(*map(like, jax.tree.leaves(x.total), words)))

    @functools.cached_property
    def member_shapes(self) -> Any:
        """Of one member's state."""
        axes = int(self.size > 1)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), self.shapes.state
        )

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
