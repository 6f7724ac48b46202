"""Several members, of one shape, trained as one program."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrl.agents.base import Agent
from jaxrl.core.seeds import Seeds
from jaxrl.training import loop


class Population:
    """Maps the training loop over agents that differ only in their leaves, and over their seeds.

    With several members, every leaf of a `loop.Progress` has a leading member axis. One member
    runs without `vmap`, which would turn its conditionals into selects.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        seeds: Sequence[tuple[int, int]],
        total_steps: int,
        compiler_options: dict[str, Any] | None = None,
    ) -> None:
        """`seeds` holds an environment seed and an agent seed for each of `agents`."""
        self.size = len(agents)
        self._total_steps = total_steps
        self._compiler_options = compiler_options
        self._seeds = np.array(seeds, np.uint32) if self.size > 1 else np.array(seeds[0], np.uint32)

        def differ(*leaves: Any) -> bool:
            return any(not np.array_equal(leaf, leaves[0]) for leaf in leaves)

        # Settings that the members share stay unmapped.
        self._agent = jax.tree.map(lambda *x: np.stack(x) if differ(*x) else x[0], *agents)
        self._agent_axes = jax.tree.map(lambda *x: 0 if differ(*x) else None, *agents)
        self._start = self._jit(self._start_one, (0,))
        self._advance: Any = self._jit(_advance_one, (0, None, None), donate_argnums=1)
        self.shapes: loop.Progress = self._start.eval_shape(self._agent, self._seeds)

    def compile(self, meanwhile: Callable[[], object] = lambda: None) -> int:
        """Compiles, and returns the bytes of working memory that `advance` needs.

        XLA compiles a program on one core, so the smaller ones, and `meanwhile`, use another.
        """
        lowered = self._advance.lower(self._agent, self.shapes, np.int32(0), np.False_)
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(lowered.compile)
            self._start = self._start.lower(self._agent, self._seeds).compile()
            meanwhile()
            self._advance = compiling.result()
        self._agent = jax.device_put(self._agent)
        analysis = self._advance.memory_analysis()
        return int(analysis.temp_size_in_bytes) if analysis else 0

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

    def _start_one(self, agent: Agent, seeds: jax.Array) -> loop.Progress:
        roots = Seeds(jax.random.key(seeds[0]), jax.random.key(seeds[1]))
        return loop.start(agent, roots, self._total_steps)

    def _jit(self, function: Callable[..., Any], axes: tuple[Any, ...], **options: Any) -> Any:
        if self.size > 1:
            function = jax.vmap(function, in_axes=(self._agent_axes, *axes))
        return jax.jit(function, compiler_options=self._compiler_options, **options)


def _advance_one(
    agent: Agent, progress: loop.Progress, iterations: jax.Array, close_row: jax.Array
) -> tuple[loop.Progress, dict[str, jax.Array]]:
    return loop.take_row(loop.advance(agent, progress, iterations), close_row)
