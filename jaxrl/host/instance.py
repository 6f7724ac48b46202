"""One instance inside Gymnasium's vector environment, in this process or in a worker."""

import contextlib
import dataclasses
import math
import multiprocessing
import os
import reprlib
import signal
import threading
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxrl._checks.failures import EnvError
from jaxrl.host import faults, hidden_state
from jaxrl.host.makers import Maker
from jaxrl.host.observations import Misfit
from jaxrl.host.reading import Reader
from jaxrl.host.tape import RECENT_STEPS, Tape, loads

# A terminal and a scheduler send these to every process of a job, and the run must still save.
_FOR_THE_RUN = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
# A seed makes the emulator load its game again, in 0.1 s, so it gets one only after so many steps.
_ATARI_STRETCH = 4000


@dataclasses.dataclass(frozen=True)
class Setting:
    """What the instances of one vector environment share.

    Attributes:
        most_bytes: Of the actions that one of them keeps.
        rests: Whether it stands still after its episode, until it is given another seed.
        truncates_after: No truncation may come sooner.
    """

    name: str
    maker: Maker
    reader: Reader
    most_bytes: int
    rests: bool = False
    renders: bool = False
    truncates_after: int = 1


class Instance(gymnasium.Env[Any, Any]):
    """Seeds its environment, checks its answers, and keeps the tape from which it can be rebuilt.

    It takes an agent's action. Its observation is the reader's arrays, and then any task reward.
    """

    def __init__(self, setting: Setting, index: int, seed: int, *, in_worker: bool = False) -> None:
        if in_worker and multiprocessing.parent_process():
            _serve_the_parent()
        self._setting, self._reader, self._index = setting, setting.reader, index
        self._generators: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        self._guarded(self._make, seed)
        self.metadata = {}  # a vector environment writes to it
        actions = self._reader.actions
        self.action_space = _unbounded(actions.shape, actions.dtype)
        parts = [_unbounded(x.shape, x.dtype) for x in self._reader.observations.entries]
        if self._reader.gives_masks and actions.choices is not None:
            parts.append(_unbounded(actions.choices.shape, bool))
        if self._task_rewards:
            parts.append(_unbounded((), np.float32))
        self.observation_space = gymnasium.spaces.Tuple(parts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """With a seed it starts anew, and without one it goes on to its next episode."""
        if seed is not None:
            self._tape, self._is_resting = Tape(seed), False
        return self._shown if self._is_resting else self._guarded(self._begin_episode), {}

    def step(self, action: np.ndarray) -> Any:
        if self._is_resting:
            return self._shown, 0.0, False, False, {}
        return self._guarded(self._step, action)

    @property
    def borrows_generators(self) -> bool:
        """Whether its steps change those of `numpy.random` and `random`."""
        return bool(self._own_layers)

    def picture(self) -> np.ndarray | None:
        if self._env.render_mode != "rgb_array":
            return None
        frame = self._guarded(faults.drawn, self._env.render)
        return None if frame is None else np.array(frame, np.uint8)[..., :3]

    def close(self) -> None:
        faults.close(self._env)

    def saved_tape(self) -> Tape:
        self._tape.attributes = hidden_state.checksum(self._own_layers)
        return self._tape

    def replay_recent(self, saved: bytes) -> bool:
        """Whether its last episodes alone bring a new instance to the end of its `saved` tape."""
        self._tape = loads(saved)[self._index]
        is_same = self._replay(self._tape.first_recent)
        return is_same and hidden_state.checksum(self._own_layers) == self._tape.attributes

    def replay_all(self) -> bool:
        """Likewise for every step since it was made."""
        self.close()
        self._guarded(self._make, self._tape.root)
        return self._replay(0)

    def _replay(self, first: int) -> bool:
        def step(action: np.ndarray) -> None:
            if any(self.step(action)[2:4]):
                self.reset()

        saved, self._tape = self._tape, self._tape.rewound(first)
        try:
            self._is_resting = False
            self._guarded(self._begin_episode, True)
            like = np.zeros(self._reader.actions.shape, self._reader.actions.dtype)
            return saved.plays_again(self._tape, step, like)
        except EnvError:  # in another state, an action may be illegal
            return False
        finally:
            self._tape = saved

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with self._generators:
                return function(*arguments)
        except (Exception, SystemExit, faults.Hung) as error:
            name = f"instance {self._index} of {self._setting.name}"
            raise EnvError(f"{name} {faults.describe(error)}") from error

    def _make(self, seed: int) -> None:
        with (generators := hidden_state.GlobalGenerators(seed)):
            self._env, self._task_rewards = self._setting.maker(renders=self._setting.renders)
        self._is_atari = type(self._env.unwrapped).__module__.startswith("ale_py.")
        self._own_layers = hidden_state.own_layers(self._env)
        if self._own_layers:
            self._generators = generators

    def _begin_episode(self, is_first: bool = False) -> Any:
        """Each has a seed, or a `default_rng(seed)` in `reset` would never repeat."""
        tape, seed = self._tape, None
        length = _ATARI_STRETCH if self._is_atari else RECENT_STEPS
        if is_first or not tape.stretches or tape.running_steps >= length:
            tape.begin_stretch(self._setting.most_bytes)
            seed = tape.seed()
            if self._own_layers:
                hidden_state.seed_generators(self._own_layers, seed)
        elif not self._is_atari:
            seed = tape.seed()
        self._steps = 0
        return self._show(*unpacked_reset(self._env.reset(seed=seed)))

    def _step(self, action: np.ndarray) -> Any:
        outcome = self._env.step(self._reader.actions.for_env(action))
        if not (isinstance(outcome, tuple) and len(outcome) == 5):
            raise Misfit(
                "must return observation, reward, terminated, truncated and info from step, and "
                f"returned {reprlib.repr(outcome)}"
            )
        observation, reward, terminated, truncated, info = outcome
        reward, terminated, truncated = _number(reward), bool(terminated), bool(truncated)
        self._steps += 1
        if truncated and not terminated and self._steps < self._setting.truncates_after:
            raise Misfit(
                f"was truncated after {self._steps} steps; replay keeps its frames once, and has "
                "room for so short a limit only if that is max_episode_steps"
            )
        self._tape.note_step(action, reward)
        self._is_resting = self._setting.rests and (terminated or truncated)
        return (
            self._show(observation, info, terminated or truncated),
            reward,
            terminated,
            truncated,
            {},
        )

    def _show(self, observation: Any, info: Any, has_ended: bool = False) -> Any:
        arrays = self._reader.read(observation, info, has_ended=has_ended)
        self._tape.note_seen(arrays)
        if self._task_rewards:
            arrays.append(np.array(self._task_rewards.take(), np.float32))
        self._shown = tuple(arrays)
        return self._shown


def unpacked_reset(start: Any) -> tuple[Any, Any]:
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise Misfit(
            f"must return an observation and an info dict from reset, and returned "
            f"{reprlib.repr(start)}"
        )
    return start


def _number(reward: Any) -> float:
    try:
        number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise Misfit(f"gave a reward of {reprlib.repr(reward)}, where one finite number is needed")
    return number


def _unbounded(shape: tuple[int, ...], dtype: Any) -> gymnasium.spaces.Box:
    """A vector environment reads only its shape and its dtype."""
    return gymnasium.spaces.Box(0, 1, shape, dtype)


def _serve_the_parent() -> None:
    """Leaves signals to the run, and ends this worker with it, even while an instance hangs."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    for name in _FOR_THE_RUN:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)  # its children inherit SIG_IGN
    threading.Thread(target=watch, daemon=True).start()
