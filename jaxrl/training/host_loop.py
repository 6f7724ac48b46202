"""The training loop for a host environment: Python steps it between an agent's compiled parts."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrl._checks.failures import EnvError, NotExact
from jaxrl._trees import raw_data
from jaxrl.agents import phases
from jaxrl.core.host import HostEnv, Instances
from jaxrl.simulation.host import as_bytes, blank_arrival, from_bytes, row_bytes, seed_from
from jaxrl.training import loop
from jaxrl.training.host_programs import Layout, Program, flatten, unflatten
from jaxrl.training.loop import Progress


class HostLoop:
    """Call `compile` and `open`, `advance` as often as you like, and `close`.

    Acting waits for learning, and learning for the environments, so no result depends on timing.

    Attributes:
        names: For each member, what opens a message about its instances.
    """

    def __init__(self, layout: Layout) -> None:
        env = layout.agent.env
        assert isinstance(env, HostEnv)
        self._layout, self._env, self._num_envs = layout, env, layout.agent.num_envs
        self._instances: list[Instances] = []
        self.names = [""] * layout.size
        self.seat(layout.agent)

        def rows_of(example: Any) -> jax.ShapeDtypeStruct:
            size = sum(row_bytes(jax.eval_shape(example)))
            return jax.ShapeDtypeStruct((self._num_envs, size), np.uint8)

        flags, arrivals = rows_of(lambda: np.True_), rows_of(lambda: blank_arrival(env))
        self._no_data = np.zeros((*[layout.size] * (layout.size > 1), *flags.shape), np.uint8)
        begin = Program(_begin, layout, flags)
        self.programs = {
            "finish": Program(_finish, layout, arrivals, begin, changes_little=False),
            "begin": begin,
            "enter": Program(_enter, layout, rows_of(lambda: (env.blank_state(), np.True_))),
            "log": Program(_log, layout, flags),
        }
        self._steps: int = layout.agent.rollout_length  # type: ignore[attr-defined]
        if self._steps > 1:
            self.programs["proceed"] = Program(_proceed, layout, arrivals, begin)

    def seat(self, agent: Any) -> None:
        """From now on it trains this agent, which has the shapes of the first."""
        self.close()
        self._agent = agent

    def compile(self, meanwhile: Callable[[], object] = lambda: None) -> int:
        """Returns the most bytes of working memory. Learning compiles on a core of its own."""
        learning, *others = self.programs.values()
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(learning.compile, learning.lower())
            needs = [program.compile() for program in others]
            meanwhile()
            return max(compiling.result(), *needs)

    def open(
        self, progress: Progress, saved: Sequence[bytes] | None = None
    ) -> tuple[Progress, dict[int, str]]:
        """Makes each member's instances: from what `save` gave, or else with new episodes.

        Returns:
            The progress, and for each member whose instances could not be rebuilt, the cause. It
            goes on from new episodes.
        """
        self.close()
        state, causes, starts = progress.state, {}, list[np.ndarray | None]()
        keys = np.reshape(raw_data(state.envs.key), (self._layout.size, self._num_envs, -1))
        steps = np.reshape(jax.device_get(jax.tree.leaves(state.clock.steps)), (2, -1)).T.tolist()

        def start_anew(member: int) -> np.ndarray:
            seeds = [seed_from(words, *steps[member]) for words in keys[member]]
            self._instances.append(instances := self._env.open_instances(seeds))
            return as_bytes((instances.reset(seeds), np.ones(self._num_envs, bool)))

        def rebuild(member: int, tape: bytes) -> np.ndarray | None:
            try:
                self._instances.append(self._env.reopen(tape, self._num_envs))
            except NotExact as error:
                causes[member] = str(error)
                return start_anew(member)
            return None

        try:
            for member in range(self._layout.size):
                starts.append(rebuild(member, saved[member]) if saved else start_anew(member))
        except EnvError as error:
            raise self._named(len(starts), error) from error.__cause__
        if some := [start for start in starts if start is not None]:
            data = self._joined([np.zeros_like(some[0]) if x is None else x for x in starts])
            self.programs["enter"](self._agent_arrays(), arrays := flatten(progress), [], data)
            progress = unflatten(progress, arrays)
        return progress, causes

    def advance(
        self, progress: Progress, iterations: int, close_row: bool
    ) -> tuple[Progress, dict[str, jax.Array]]:
        """As `loop.advance_and_log`. It consumes `progress`."""
        agent, arrays, programs = self._agent_arrays(), flatten(progress), self.programs
        for _ in range(iterations):
            rollout, actions, _ = programs["begin"](agent, arrays, [], self._no_data)
            for _ in range(self._steps - 1):
                rollout, actions, _ = programs["proceed"](
                    agent, arrays, rollout, self._step(actions)
                )
            programs["finish"](agent, arrays, rollout, self._step(actions))
        *_, row = programs["log"](agent, arrays, [], self._no_data + np.uint8(close_row))
        return unflatten(progress, arrays), row

    def save(self) -> list[bytes]:
        """For each member."""
        return [instances.save() for instances in self._instances]

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._instances:
                stack.callback(self._instances.pop().close)

    def _step(self, actions: jax.Array) -> np.ndarray:
        arrivals: list[np.ndarray] = []
        each = np.asarray(actions) if self._layout.size > 1 else [np.asarray(actions)]
        try:
            for instances, own in zip(self._instances, each, strict=True):
                arrivals.append(as_bytes(instances.step(own)))
        except EnvError as error:
            raise self._named(len(arrivals), error) from error.__cause__
        return self._joined(arrivals)

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.stack(parts) if self._layout.size > 1 else parts[0]

    def _agent_arrays(self) -> list[jax.Array]:
        if not isinstance(self._agent, list):
            places = list(map(self._layout.place, self._layout.agent_specs()))
            arrays = [np.asarray(x, jax.typeof(x).dtype) for x in flatten(self._agent)]
            self._agent = list(map(jax.device_put, arrays, places))
        return self._agent

    def _named(self, member: int, error: EnvError) -> EnvError:
        return EnvError(f"{self.names[member]}{error}")


def _begin(agent: Any, progress: Progress, _rollout: None, _data: jax.Array) -> Any:
    state, rollout, actions = phases.begin(agent, progress.state)
    return dataclasses.replace(progress, state=state), rollout, actions, None


def _proceed(agent: Any, progress: Progress, rollout: Any, data: jax.Array) -> Any:
    arrival = from_bytes(blank_arrival(agent.env), data)
    state, rollout, actions = phases.proceed(agent, progress.state, rollout, arrival)
    return dataclasses.replace(progress, state=state), rollout, actions, None


def _finish(agent: Any, progress: Progress, rollout: Any, data: jax.Array) -> Any:
    arrival = from_bytes(blank_arrival(agent.env), data)
    outcome = phases.finish(agent, progress.state, rollout, arrival)
    return loop.after_iteration(progress, *outcome), None, None, None


def _enter(agent: Any, progress: Progress, _rollout: None, data: jax.Array) -> Any:
    first, is_new = from_bytes((agent.env.blank_state(), np.True_), data)
    state = phases.enter(agent, progress.state, first, is_new)
    return dataclasses.replace(progress, state=state), None, None, None


def _log(agent: Any, progress: Progress, _rollout: None, data: jax.Array) -> Any:
    progress, row = loop.logged(agent, loop.checked(agent, progress), data[0, 0] > 0)
    return progress, None, None, row
