"""The environments that Gymnasium's registry knows, Atari's among them."""

import dataclasses
import difflib
import functools
import importlib
import importlib.util
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from jaxrl._checks.fields import Count, Natural
from jaxrl._checks.names import import_named, match_name
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.host import Facts
from jaxrl.host.makers import Maker, atari_wraps, registered, takes
from jaxrl.host.named import Named, specialize
from jaxrl.host.options import options_of

# Replay has room for a truncation every so many steps, at 3% more memory.
_TRUNCATES_AFTER = 32
_ATARI_FRAME_RATE = 60
_ATARI_EVAL_EPISODES = 10
_SET_FOR_ATARI = ("game", "frameskip", "obs_type", "sound_obs")
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco", "ale_py": "atari"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Registered(Named):
    """An environment of Gymnasium's registry. Its options are the arguments of its class."""

    def _maker(self) -> Maker:
        spec = type(self)._source
        make = _creator(spec)
        spec = dataclasses.replace(spec, kwargs=spec.kwargs | self._own_limit(make))
        if self.max_episode_steps is not None:
            spec.max_episode_steps = self.max_episode_steps or None
        task, draws = functools.partial(registered, spec), takes(make, "render_mode")
        return Maker(task, self.options, self.wrappers, takes_render_mode=draws)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Atari(Named):
    """A game of ale-py with the usual preprocessing. An episode is a whole game, of all its lives.

    Attributes:
        frame_skip: Frames for each action. An observation is the brighter of the last two.
        noop_max: A game starts with up to so many frames without an action.
        screen_size: The side of a grey frame.
        frame_stack: The latest frames in an observation.
        clip_rewards: Whether learning gets rewards clipped to ±1. Scores are the game's own.
    """

    frame_skip: Count = static(4)
    noop_max: Natural = static(30)
    screen_size: Count = static(84)
    frame_stack: Count = static(4)
    clip_rewards: bool = static(True)

    def _maker(self) -> Maker:
        options = self.options | {"frameskip": 1, "obs_type": "grayscale"}
        wraps = atari_wraps(vars(self), [*self._time_limit(), *self.wrappers])
        task = functools.partial(registered, type(self)._source)
        return Maker(task, options, wraps, takes_render_mode=True)

    def _amend(self, facts: Facts, space: spaces.Space) -> Facts:
        limits = [facts.episode_limit] if facts.episode_limit else []
        soonest = list(limits)
        if frames := self._option("max_num_frames_per_episode"):  # the idle ones count too
            limits.append(-(-frames // self.frame_skip))
            soonest.append((frames - self.noop_max) // self.frame_skip)
        ends = min(limits, default=0), min(soonest, default=0)
        return for_atari(facts, space, self.frame_stack, self.frame_skip, *ends)


def for_atari(
    facts: Facts, space: spaces.Space, frames: int, skip: int, limit: int, soonest: int
) -> Facts:
    """`soonest` is the first step at which a game can be truncated, if it has a `limit`."""
    is_stack = isinstance(space, spaces.Box) and space.shape[2:] == (frames,)
    return dataclasses.replace(
        facts,
        stacked_frames=frames if is_stack else 1,
        truncates_after=min(max(soonest, 1), _TRUNCATES_AFTER) if limit else _TRUNCATES_AFTER,
        episode_limit=limit,
        eval_episodes=_ATARI_EVAL_EPISODES,
        frame_rate=_ATARI_FRAME_RATE / skip,
    )


def resolve(name: str, given: str) -> tuple[str, type[Named]]:
    """`given` is an id, or `module:id` with the module that registers it."""
    module, _, given = given.rpartition(":")
    if module:
        import_named(name, module)
    spec = _find_spec(name, given)
    full = f"gymnasium/{module}:{spec.id}" if module else f"gymnasium/{spec.id}"
    entry = str(spec.entry_point)
    try:
        make = _creator(spec)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        extra = next((x for start, x in _EXTRAS.items() if entry.startswith(start)), None)
        raise _missing(name, extra) if extra else ValueError(f"name {name!r}: {error}") from error
    if make is None:
        raise ValueError(
            f"name {name!r} is only a vector environment; name a function that makes it"
        )
    options = options_of(make, spec.kwargs)
    if not entry.startswith("ale_py."):
        return full, specialize(Registered, full, spec, options, takes_any=takes(make, "any"))
    if importlib.util.find_spec("cv2") is None:
        raise _missing(name, "atari")
    own = {key: x for key, x in options.items() if key not in _SET_FOR_ATARI}
    return full, specialize(Atari, full, spec, own, takes_any=False)


def _creator(spec: Any) -> Any:
    entry = spec.entry_point
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _find_spec(name: str, given: str) -> Any:
    """Without a version, the newest."""
    if _matching(given) is None:
        if importlib.util.find_spec("ale_py"):
            importlib.import_module("ale_py")
        elif given.upper().startswith("ALE/") or "noframeskip" in given.lower():
            raise _missing(name, "atari")
    if (found := _matching(given)) is not None:
        return found
    newest = _matching(given.rpartition("-v")[0])
    nearest = [newest.id] if newest else difflib.get_close_matches(given, gymnasium.registry, n=3)
    hint = f"did you mean {' or '.join(nearest)}? " if nearest else ""
    raise ValueError(
        f"name {name!r} is not in Gymnasium; {hint}For an id of your own or of another package, "
        "write gymnasium/MODULE:ID with the module that registers it"
    )


def _matching(given: str) -> Any:
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    by_name = {spec.id.rpartition("-v")[0]: spec for spec in specs} | gymnasium.registry
    return by_name.get(given) or by_name.get(match_name(given, by_name) or "-")


def _missing(name: str, extra: str) -> ValueError:
    return ValueError(
        f"name {name!r} needs the {extra} extra; install it from the jaxrl folder with: "
        f'pip install ".[{extra}]"'
    )
