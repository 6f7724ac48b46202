"""Translates arguments, spaces and values between jaxrl and Gymnasium."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl.core import spaces
from jaxrl.core.env import Env
from jaxrl.core.turns import has_several_players
from jaxrl.envs import make


def metadata() -> dict[str, Any]:
    """A new dict each time, because wrappers and vector environments write to it."""
    return {"render_modes": ["rgb_array"], "render_fps": 15}


def as_env(env: Env | str, options: Mapping[str, Any]) -> Env:
    """The environment for one player that `env` is or names."""
    if isinstance(env, str):
        env = make(env, **options)
    elif options:
        raise ValueError(f"{next(iter(options))} is an option, which needs env to be a name")
    if not isinstance(env, Env) or has_several_players(env):
        raise ValueError(f"env must be a jaxrl.Env for one player, got {type(env).__name__}")
    return env


def check_render_mode(mode: str | None) -> str | None:
    if mode is not None and mode not in metadata()["render_modes"]:
        raise ValueError(f"render_mode must be 'rgb_array' or None, got {mode!r}")
    return mode


def draw_key(random: np.random.Generator) -> jax.Array:
    """A key from Gymnasium's generator, so that its rules of seeding hold."""
    return jax.random.key(random.integers(2**32, dtype=np.uint32))


def to_space(space: spaces.Space) -> gymnasium.Space[Any]:
    if isinstance(space, spaces.Dict):
        return gymnasium.spaces.Dict({name: to_space(x) for name, x in space.spaces.items()})
    if isinstance(space, spaces.Discrete):
        if space.shape:
            return gymnasium.spaces.MultiDiscrete(np.full(space.shape, space.n))
        return gymnasium.spaces.Discrete(space.n)
    return gymnasium.spaces.Box(np.array(space.low), np.array(space.high), dtype=space.dtype)


def to_element(space: gymnasium.Space[Any], value: Any) -> Any:
    """A writable NumPy copy of `value`, in the types that `space` holds."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {name: to_element(entry, value[name]) for name, entry in space.items()}
    array = np.array(value, space.dtype)
    return array[()] if isinstance(space, gymnasium.spaces.Discrete) else array


def to_info(info: Mapping[str, Any], mask: Any, batched: bool = False) -> dict[str, Any]:
    """NumPy copies of `info`, and the mask in the form that the action space's `sample` takes."""
    copies: dict[str, Any] = jax.tree.map(lambda leaf: np.array(leaf)[()], dict(info))
    if mask is None:
        return copies
    masks = np.array(mask, np.int8)
    if not batched:
        return copies | {"action_mask": _as_tuples(masks)}
    if masks.ndim > 2:  # a batch of tuples is an array of objects
        masks = np.fromiter(map(_as_tuples, masks), object, len(masks))
    return copies | {"action_mask": masks}


def _as_tuples(mask: np.ndarray) -> Any:
    """`MultiDiscrete` takes a tuple with a mask for each part."""
    return mask if mask.ndim == 1 else tuple(map(_as_tuples, mask))


def from_action(space: spaces.Space, action: Any, name: str = "action") -> Any:
    """`action` in the dtypes of `space`, checked on the host, where a bad value can raise."""
    if isinstance(space, spaces.Dict):
        if not isinstance(action, Mapping) or action.keys() != space.spaces.keys():
            raise ValueError(f"{name} must be a dict with the keys {list(space.spaces)}")
        return {key: from_action(space[key], action[key], f"{name}.{key}") for key in action}
    array = np.asarray(action)
    if array.shape != space.shape:
        raise ValueError(f"{name} must have shape {space.shape}, got {array.shape}")
    if array.dtype.kind not in ("biuf" if space.dtype.kind == "f" else "biu"):
        raise ValueError(f"{name} must hold {space.dtype} numbers, got {array.dtype}")
    if isinstance(space, spaces.Discrete) and np.any((array < 0) | (array >= space.n)):
        raise ValueError(f"{name} must be from 0 to {space.n - 1}, got {array}")
    return array.astype(space.dtype)
