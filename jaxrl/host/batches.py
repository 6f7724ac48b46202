"""Instances that come as one vector environment: EnvPool's, or a user's own."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from jaxrl._checks.failures import EnvError, NotExact
from jaxrl.core.host import Arrival, HostState, Instances
from jaxrl.host import faults, hidden_state, tape
from jaxrl.host.makers import VectorMaker
from jaxrl.host.observations import Misfit
from jaxrl.host.reading import MASK, Reader
from jaxrl.host.tape import Tape

Arrays = list[np.ndarray]


def reset_mode(vector: Any) -> AutoresetMode:
    """The attribute comes first, since vector environments of one class share their metadata."""
    stated = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", stated))


class Batch(Instances):
    """An instance whose episode ends is reset at once, so no step is spent on that in any mode.

    Only the first reset has a seed, so to rebuild it takes the whole history.
    """

    _unused_seed: int  # that with which it was made, until it is reset
    _own_layers: list[Any]

    def __init__(
        self,
        name: str,
        maker: VectorMaker,
        reader: Reader,
        seeds: Sequence[int],
        *,
        renders: bool,
        timeout: float,
    ) -> None:
        self._name, self._maker, self._reader, self._timeout = name, maker, reader, timeout
        self._count, self._renders, self._vector = len(seeds), renders, None
        self._make(seeds[0])

    def reset(self, seeds: Sequence[int]) -> HostState:
        if self._maker.is_envpool and self._unused_seed != seeds[0]:
            self._make(seeds[0])
        self._tape, self._unused_seed = Tape(seeds[0]), -1
        self._tape.begin_stretch(tape.MOST_BYTES)
        seed = self._tape.seed()
        with self._naming_the_instance():
            hidden_state.seed_generators(self._own_layers, seed)
            observation, info = self._call("reset", seed=None if self._maker.is_envpool else seed)
            return self._state(self._reader.read_batch(observation, info, self._count))

    def step(self, actions: np.ndarray) -> Arrival:
        actions = actions.astype(self._reader.actions.dtype)
        with self._naming_the_instance():
            observation, *outcome, info = self._call("step", self._reader.actions.for_env(actions))
            reward, terminated, truncated = self._checked(*outcome)
            ended = terminated | truncated
            after = following = self._reader.read_batch(observation, info, self._count)
            has_no_mask = self._reader.missing_masks(info, self._count) & ~ended
            if self._reader.gives_masks and has_no_mask.any():
                raise Misfit(f'gave no info["{MASK}"]', int(has_no_mask.argmax()))
            if ended.any() and self._resets_itself:
                after = _merged(following, ended, self._finals(info, ended))
            elif ended.any():
                following = _merged(after, ended, self._restarted(ended))
            self._tape.note_step(actions, reward)
            successor = self._state(after)
            state = successor if following is after else self._state(following)
        if self._tape.running_steps == tape.RECENT_STEPS:
            self._tape.begin_stretch(tape.MOST_BYTES)
        if self._maker.clips_rewards:
            return Arrival(successor, state, reward.clip(-1, 1), reward, terminated, truncated)
        return Arrival(successor, state, reward, None, terminated, truncated)

    def save(self) -> bytes:
        return tape.dumps([self._tape])

    def rebuild(self, content: bytes) -> None:
        saved, actions = tape.loads(content)[0], self._reader.actions
        if saved.kept_from:
            raise NotExact(
                f"{self._name} can be rebuilt only from its whole history, which at over "
                f"{tape.MOST_BYTES // 10**6} MB was not kept"
            )
        self.reset([saved.root])
        like = np.zeros((self._count, *actions.shape), actions.dtype)
        with contextlib.suppress(EnvError):  # in another state, an action may be illegal
            if saved.plays_again(self._tape, self.step, like):
                return
        raise NotExact(f"{self._name} did not repeat itself from the same seed and actions")

    def render(self) -> Sequence[np.ndarray] | None:
        vector: Any = self._vector
        if vector.render_mode != "rgb_array":
            return None
        rows = [np.arange(self._count)] if self._maker.is_envpool else []
        frames = faults.drawn(lambda: vector.render(*rows))
        return None if frames is None else list(frames)

    def close(self) -> None:
        vector, self._vector = self._vector, None
        if vector is not None:
            self._call.release()
            if not self._maker.is_borrowed:
                faults.close(vector)

    def _make(self, seed: int) -> None:
        self.close()
        self._generators = hidden_state.GlobalGenerators(seed)
        with self._naming_the_instance():
            self._vector = vector = self._maker.task(self._count, seed, self._renders)
        self._call = faults.Caller(vector, self._name, self._timeout)
        self._unused_seed, self._own_layers = seed, hidden_state.own_layers(vector)
        for env in getattr(vector.unwrapped, "envs", ()):
            self._own_layers += hidden_state.own_layers(env)
        self._resets_itself = reset_mode(vector) is AutoresetMode.SAME_STEP

    @contextlib.contextmanager
    def _naming_the_instance(self) -> Iterator[None]:
        try:
            with hidden_state.restoring_global_generators(), self._generators:
                yield
        except EnvError:
            raise
        except Exception as error:
            row = error.row if isinstance(error, Misfit) else None
            name = self._name if row is None else f"instance {row} of {self._name}"
            raise EnvError(f"{name} {faults.describe(error)}") from error

    def _checked(self, reward: Any, terminated: Any, truncated: Any) -> Arrays:
        arrays = [
            np.array(reward, np.float32),
            np.array(terminated, bool),
            np.array(truncated, bool),
        ]
        for name, array in zip(("reward", "terminated", "truncated"), arrays, strict=True):
            if array.shape != (self._count,):
                raise Misfit(f"gave {name} of shape {array.shape}, for {self._count} instances")
        if not (is_finite := np.isfinite(arrays[0])).all():
            row = int(is_finite.argmin())
            raise Misfit(f"gave a reward of {arrays[0][row]}, where a finite one is needed", row)
        return arrays

    def _finals(self, info: Any, ended: np.ndarray) -> Arrays:
        """The last observations of the episodes that have ended, which `info` holds."""
        if "final_obs" not in info:
            raise Misfit('resets within the step, and gave no info["final_obs"]')
        finals, entries = info["final_obs"], self._reader.observations.entries
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            arrays = [np.stack([x.read(finals[n]) for n in np.flatnonzero(ended)]) for x in entries]
        else:
            arrays = [entry.read(finals, (self._count,))[ended] for entry in entries]
        masks = self._reader.read_masks(info.get("final_info", {}), self._count)
        return arrays + [mask[ended] for mask in masks]

    def _restarted(self, ended: np.ndarray) -> Arrays:
        """The first observations of their next episodes."""
        observation, info = self._call("reset", options={"reset_mask": ended.copy()})
        if self._maker.is_envpool:  # EnvPool answers for those instances alone
            return self._reader.read_batch(observation, info, int(ended.sum()))
        return [array[ended] for array in self._reader.read_batch(observation, info, self._count)]

    def _state(self, arrays: Arrays) -> HostState:
        self._reader.check(arrays)
        self._tape.note_seen(arrays)
        return HostState(*self._reader.arrange(arrays))


def _merged(arrays: Arrays, rows: np.ndarray, others: Arrays) -> Arrays:
    copies = [array.copy() for array in arrays]
    for copy, other in zip(copies, others, strict=True):
        copy[rows] = other
    return copies
