"""Makes an environment once, to learn its spaces and to refuse what could not train rightly."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.error import DependencyNotInstalled
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from jaxrl.core.host import Facts
from jaxrl.host import faults, hidden_state
from jaxrl.host.batches import reset_mode
from jaxrl.host.instance import unpacked_reset
from jaxrl.host.makers import Maker, VectorMaker
from jaxrl.host.observations import Misfit, Unfit
from jaxrl.host.reading import Reader

_NORMALIZERS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
_VECTOR_REWARD_SHAPERS = wrappers.vector.NormalizeReward | wrappers.vector.ClipReward
_PROBED_INSTANCES = 2


class NoPartialReset(ValueError):
    """A vector environment spends a step on each reset, and cannot be told to reset at once."""


def probe(name: str, maker: Maker | VectorMaker) -> tuple[Reader, Facts]:
    """Raises `ValueError`, whose message starts with "name"."""
    try:
        with hidden_state.restoring_global_generators(), hidden_state.GlobalGenerators(0):
            return _probe_single(maker) if isinstance(maker, Maker) else _probe_vector(maker)
    except NoPartialReset as error:
        raise NoPartialReset(f"name {name!r} {error}") from None
    except (DependencyNotInstalled, ImportError) as error:
        raise ValueError(f"name {name!r} needs a package that is missing: {error}") from error
    except (Exception, SystemExit) as error:  # a user's code may raise anything
        cause = f"cannot be used: {error}" if isinstance(error, Unfit) else faults.describe(error)
        raise ValueError(f"name {name!r} {cause}") from error


def _probe_single(maker: Maker) -> tuple[Reader, Facts]:
    env, task_rewards = maker()
    with faults.closing(env):
        _refuse_wrappers(env)
        observation, info = unpacked_reset(env.reset(seed=0))
        reader = Reader(env.observation_space, env.action_space, info)
        reader.read(observation, info)
        return reader, _facts(env, reader, changes_rewards=task_rewards is not None)


def _probe_vector(maker: VectorMaker) -> tuple[Reader, Facts]:
    vector = maker.task(_PROBED_INSTANCES, 0, False)
    with contextlib.nullcontext() if maker.is_borrowed else faults.closing(vector):
        _refuse_wrappers(vector)
        observation, info = unpacked_reset(vector.reset(seed=None if maker.is_envpool else 0))
        reader = Reader(vector.single_observation_space, vector.single_action_space, info)
        first = reader.read_batch(observation, info, vector.num_envs)
        if not maker.is_envpool and reset_mode(vector) is not AutoresetMode.SAME_STEP:
            _require_partial_reset(vector, reader, first)
        fixed = vector.num_envs if maker.is_borrowed else None
        others = {"num_envs": fixed, "is_borrowed": maker.is_borrowed}
        return reader, _facts(vector, reader, changes_rewards=maker.clips_rewards, **others)


def _facts(env: Any, reader: Reader, **others: Any) -> Facts:
    choices = reader.actions.choices
    return Facts(
        gives_masks=reader.gives_masks,
        choices=None if choices is None or choices.all() else choices,
        episode_limit=min(_limits(env), default=0),
        draws="rgb_array" in (env.metadata.get("render_modes") or ()),
        frame_rate=env.metadata.get("render_fps") or Facts.frame_rate,
        **others,
    )


def _limits(env: Any) -> Iterator[int]:
    for layer in _all_layers(env):
        if isinstance(layer, wrappers.TimeLimit):
            yield layer._max_episode_steps


def _all_layers(env: Any) -> Iterator[Any]:
    for outermost in (env, *getattr(env.unwrapped, "envs", ())[:1]):
        yield from hidden_state.layers_of(outermost)


def _refuse_wrappers(env: Any) -> None:
    is_vector = hasattr(env, "num_envs")
    for layer in _all_layers(env):
        if isinstance(layer, _NORMALIZERS):
            raise Unfit(
                "it has NormalizeObservation, whose statistics would not be saved with the policy; "
                "drop it, and set the agent's normalize_observations"
            )
        is_hidden = is_vector and isinstance(layer, wrappers.NormalizeReward | wrappers.ClipReward)
        if is_hidden or isinstance(layer, _VECTOR_REWARD_SHAPERS):
            raise Unfit(
                f"it has {type(layer).__name__} in a vector environment, which hides the task's "
                "score; pass one environment with that wrapper, or set PPO's normalize_rewards"
            )


def _require_partial_reset(vector: Any, reader: Reader, first: list[np.ndarray]) -> None:
    advice = "make it with autoreset_mode=SAME_STEP, or pass one environment in its place"
    inner, count = vector.unwrapped, vector.num_envs
    if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory:
        if reset_mode(vector) is AutoresetMode.NEXT_STEP:  # its workers would then reset twice
            raise NoPartialReset(f"needs shared_memory to reset some instances alone; {advice}")
    elif count > 1 and not isinstance(inner, AsyncVectorEnv | SyncVectorEnv):
        try:
            start = vector.reset(options={"reset_mask": np.arange(count) == 0})
            again = [x.read(start[0], (count,)) for x in reader.observations.entries]
            keeps_others = all(
                np.array_equal(x[1:], y[1:]) for x, y in zip(again, first, strict=False)
            )
        except (Misfit, TypeError, ValueError, AssertionError):
            keeps_others = False
        if not (keeps_others and _reads_reset_mask(vector)):
            raise NoPartialReset(
                f'ignores options["reset_mask"], so it cannot reset some instances alone; {advice}'
            )


def _reads_reset_mask(vector: Any) -> bool:
    """Where every episode starts alike, a whole reset would look like a partial one."""
    was_read = False

    class Options(dict[str, Any]):
        def __getitem__(self, key: str) -> Any:
            return self._noted(key, super().__getitem__(key))

        def get(self, key: str, *default: Any) -> Any:
            return self._noted(key, super().get(key, *default))

        def pop(self, key: str, *default: Any) -> Any:
            return self._noted(key, super().pop(key, *default))

        def _noted(self, key: str, value: Any) -> Any:
            nonlocal was_read
            was_read |= key == "reset_mask"
            return value

    vector.reset(options=Options(reset_mask=np.arange(vector.num_envs) == 0))
    return was_read
