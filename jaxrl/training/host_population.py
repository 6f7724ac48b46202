"""Several members on a host environment. Each has instances of its own, and they learn as one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.agents.base import Agent
from jaxrl.core.transition import Transition
from jaxrl.training import loop, processes
from jaxrl.training.arrays import Arrays
from jaxrl.training.host_loop import HostLoop
from jaxrl.training.host_programs import Layout
from jaxrl.training.population import Population

_TAPES = "host_tapes"


class HostPopulation(Population):
    """Its arrays have one more, from which the instances are rebuilt."""

    _loop: HostLoop | None = None

    def __init__(
        self,
        agents: Sequence[Agent],
        seeds: Sequence[tuple[int, int]],
        total_steps: int,
        compiler_options: dict[str, Any] | None = None,
        devices: Sequence[Any] = (),
    ) -> None:
        if processes.is_shared():
            raise ValueError("--coordinator needs an environment written in JAX; use one process")
        super().__init__(agents, seeds, total_steps, compiler_options, devices)
        mesh = self._shardings and jax.tree.leaves(self._shardings)[0].mesh
        mapped = jax.tree.leaves(self._mapped)
        self._loop = HostLoop(
            Layout(self._agent, mapped, self.shapes, self.size, mesh, compiler_options)
        )
        self.seat(agents, seeds)

    @property
    def host(self) -> HostLoop:
        assert self._loop is not None
        return self._loop

    def seat(self, agents: Sequence[Agent], seeds: Sequence[tuple[int, int]]) -> None:
        super().seat(agents, seeds)
        self._saved: np.ndarray | None = None  # until the instances are rebuilt from it
        if self._loop is not None:
            self._loop.seat(self._agent)
            self._loop.names = [f"with seed {x}, " if self.size > 1 else "" for x, _ in seeds]

    def least_working_bytes(self) -> int:
        return 0

    def compile(self, meanwhile: Callable[[], object] = lambda: None) -> int:
        def others() -> None:
            self._start = self._start.lower(self._agent, self._seeds).compile()
            meanwhile()

        return self.host.compile(others)

    def start(
        self, weights: Sequence[Any] = (), recorded: Transition | None = None
    ) -> loop.Progress:
        return self.host.open(super().start(weights, recorded))[0]

    def to_arrays(self, progress: loop.Progress) -> Arrays:
        tapes = self._saved
        if tapes is None:
            saved = self.host.save()
            longest = max(map(len, saved))
            tapes = np.stack([np.frombuffer(x.ljust(longest, b"\0"), np.uint8) for x in saved])
            tapes = tapes if self.size > 1 else tapes[0]
        return super().to_arrays(progress) | {_TAPES: tapes}

    def from_arrays(self, arrays: Arrays) -> loop.Progress:
        if _TAPES not in arrays:
            raise ValueError(f"{_TAPES} is expected but not stored")
        self._saved = arrays[_TAPES]
        return super().from_arrays({name: x for name, x in arrays.items() if name != _TAPES})

    @property
    def must_rebuild(self) -> bool:
        return self._saved is not None

    def rebuild(self, progress: loop.Progress) -> tuple[loop.Progress, dict[int, str]]:
        assert self._saved is not None
        rebuilt = self.host.open(progress, [x.tobytes() for x in np.atleast_2d(self._saved)])
        self._saved = None
        return rebuilt

    def advance(
        self, progress: loop.Progress, iterations: int, close_row: bool
    ) -> tuple[loop.Progress, dict[str, jax.Array]]:
        return self.host.advance(progress, iterations, close_row)

    def close(self) -> None:
        self.host.close()
