"""Finds an environment class by name."""

import re
from typing import Any

from jaxrl._checks.fields import build
from jaxrl._checks.names import import_object, import_subclass, match_name, suggest
from jaxrl.core.env import Env
from jaxrl.core.host import HostEnv
from jaxrl.envs import adapters
from jaxrl.envs.catch import Catch
from jaxrl.envs.connect_four import ConnectFour
from jaxrl.envs.control import Acrobot, CartPole, MountainCar, Pendulum
from jaxrl.envs.game2048 import Game2048
from jaxrl.envs.maze import Maze
from jaxrl.envs.snake import ClassicSnake, Snake, SnakeArena
from jaxrl.host import naming

# A change of dynamics takes a new number. Old versions stay, oldest first, so that old runs open.
_CLASSES: dict[str, type[Env]] = {
    "snake-v0": Snake,
    "snake-arena-v0": SnakeArena,
    "maze-v0": Maze,
    "snake-classic-v0": ClassicSnake,
    "cartpole-v0": CartPole,
    "acrobot-v0": Acrobot,
    "mountain-car-v0": MountainCar,
    "pendulum-v0": Pendulum,
    "2048-v0": Game2048,
    "catch-v0": Catch,
    "connect-four-v0": ConnectFour,
}
_SUITES = (*adapters.SUITES, *naming.SUITES)


def names() -> list[str]:
    """The versioned names of the built-in environments."""
    return list(_CLASSES)


def make(name: str, /, **options: Any) -> Env:
    """Builds an environment.

    Args:
        name: A versioned name (`snake-v0`), a bare one for the newest version (`snake`), one from
            another suite (`gymnax/Breakout-MinAtar`, `jumanji/Game2048-v1`, `pgx/2048`,
            `playground/CheetahRun`, `craftax/Craftax-Symbolic-v1`, `jaxmarl/hanabi`,
            `gymnasium/LunarLander-v3`, `envpool/Pong-v5`), or `package.module:Name`, whose module
            is imported. That is a subclass of `jaxrl.Env`, of gymnax's `Environment` or of
            `gymnasium.Env`, or a function that makes a Gymnasium environment.
        **options: The environment's fields.

    Raises:
        ValueError: The name or an option is unknown, or a value is not allowed.
    """
    cls = resolve(name)[1]
    return cls.from_options(options) if issubclass(cls, HostEnv) else build(cls, options)


def resolve(name: str) -> tuple[str, type[Env]]:
    """Returns the full name that a run records, and the class."""
    if not isinstance(name, str):
        raise ValueError(f"name must be a string, got {name!r}")
    if "/" in name:
        prefix = name.partition("/")[0]
        if suite := match_name(prefix, naming.SUITES):
            return naming.resolve(suite, name)
        if suite := match_name(prefix, adapters.SUITES):
            return adapters.resolve(suite, name)
        hint = _as_gymnasiums(name) + suggest(prefix, _SUITES)
        raise ValueError(f"name {name!r} starts with an unknown suite; {hint}")
    if ":" in name:
        found = import_object(name)
        adapter = adapters.resolve_class(name, found) or naming.resolve_own(name, found)
        return name, adapter or import_subclass(name, Env)  # type: ignore[type-abstract]
    newest = {full.rpartition("-v")[0]: full for full in _CLASSES}
    known = match_name(name, [*_CLASSES, *newest])
    if known is None:
        suites = [f"{suite}/ID" for suite in _SUITES]
        hint = _as_gymnasiums(name) + suggest(name, [*newest, *suites, "package.module:Class"])
        raise ValueError(f"name {name!r} is not an environment; {hint}")
    full = newest.get(known, known)
    return full, _CLASSES[full]


def _as_gymnasiums(name: str) -> str:
    is_like_theirs = re.fullmatch(r"[A-Z].*-v\d+", name)
    return f"for Gymnasium's, write gymnasium/{name}; or " if is_like_theirs else ""
