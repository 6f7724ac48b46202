"""Instances that are made one by one, and stepped by one of Gymnasium's vector environments."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from jaxrl._checks.failures import EnvError, NotExact
from jaxrl.core.host import Arrival, HostState, Instances
from jaxrl.host import faults, tape
from jaxrl.host.hidden_state import restoring_global_generators
from jaxrl.host.instance import Instance, Setting
from jaxrl.host.observations import Misfit

_CLOSING_SECONDS = 10


class Singles(Instances):
    """With `subprocesses` each has a process. That changes no result."""

    def __init__(
        self, setting: Setting, seeds: Sequence[int], *, subprocesses: bool, timeout: float
    ) -> None:
        self._setting, self._reader = setting, setting.reader
        makers = [
            functools.partial(Instance, setting, index, seed, in_worker=subprocesses)
            for index, seed in enumerate(seeds)
        ]
        with restoring_global_generators():
            if subprocesses:
                self._vector: Any = _in_workers(makers, setting.name)
            else:
                self._vector = SyncVectorEnv(makers, False, autoreset_mode=AutoresetMode.SAME_STEP)
        self._caller = faults.Caller(self._vector, setting.name, timeout)
        self._closer = weakref.finalize(self, _close, self._vector, self._caller)
        self._borrows_generators = not subprocesses and self._vector.envs[0].borrows_generators

    def reset(self, seeds: Sequence[int]) -> HostState:
        return self._state(self._call("reset", seed=list(seeds))[0])

    def step(self, actions: np.ndarray) -> Arrival:
        following, reward, terminated, truncated, info = self._call(
            "step", actions.astype(self._reader.actions.dtype)
        )
        after = state = self._state(following)
        if "final_obs" in info:
            following = [np.array(part) for part in following]
            for row in np.flatnonzero(terminated | truncated):
                for part, final in zip(following, info["final_obs"][row], strict=True):
                    part[row] = final
            after = self._state(following)
        shown = len(self._reader.observations.entries) + self._reader.gives_masks
        task_reward = following[-1].copy() if len(following) > shown else None
        return Arrival(after, state, reward.astype(np.float32), task_reward, terminated, truncated)

    def save(self) -> bytes:
        return tape.dumps(self._call("call", "saved_tape"))

    def rebuild(self, saved: bytes) -> None:
        """Replays the last episodes of each, or else all. Raises `NotExact` if neither will do."""
        if all(self._call("call", "replay_recent", saved, is_timed=False)):
            return
        if any(x.kept_from for x in tape.loads(saved)):
            raise NotExact(
                f"{self._setting.name} depends on more than its last episodes, and its whole "
                f"history, of over {tape.MOST_BYTES // 10**6} MB, was not kept"
            )
        if not all(are_same := self._call("call", "replay_all", is_timed=False)):
            raise NotExact(
                f"instance {are_same.index(False)} of {self._setting.name} did not repeat itself "
                "from the same seeds and actions"
            )

    def render(self) -> Sequence[np.ndarray] | None:
        frames: Sequence[np.ndarray] = self._call("call", "picture")
        return None if any(frame is None for frame in frames) else frames

    def close(self) -> None:
        self._closer()

    def _call(self, *arguments: Any, **options: Any) -> Any:
        if not self._borrows_generators and arguments[0] == "step":
            return self._caller(*arguments, **options)
        with restoring_global_generators():
            return self._caller(*arguments, **options)

    def _state(self, arrays: Sequence[np.ndarray]) -> HostState:
        try:
            self._reader.check(arrays)
        except Misfit as error:
            raise EnvError(f"instance {error.row} of {self._setting.name} {error}") from None
        return HostState(*self._reader.arrange([np.array(part) for part in arrays]))


def _in_workers(makers: Sequence[Any], name: str) -> Any:
    vector = AsyncVectorEnv.__new__(AsyncVectorEnv)  # so that a failed start can be cleared up
    try:
        AsyncVectorEnv.__init__(
            vector,
            makers,
            shared_memory=False,
            copy=False,
            context="spawn",  # JAX does not survive a fork
            autoreset_mode=AutoresetMode.SAME_STEP,
        )
    except BaseException as error:
        faults.end_workers(vector, 0)
        if isinstance(error, EOFError | OSError):
            raise EnvError(
                f"a worker of {name} ended as it started ({error!r}); a script must train under "
                'if __name__ == "__main__", since each worker imports it'
            ) from error
        raise
    return vector


def _close(vector: Any, caller: faults.Caller) -> None:
    caller.release()
    faults.end_workers(vector, _CLOSING_SECONDS)
    vector.close()
