"""Finds the name and the options with which a config makes the same task as a Python object."""

import contextlib
import copy
import inspect
import itertools
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils import EzPickle

from jaxrl.host import hidden_state, registered
from jaxrl.host.makers import Maker
from jaxrl.host.named import Named, resolve_own
from jaxrl.host.observations import Observations
from jaxrl.host.options import are_same, written

_COMPARED_STEPS = 50
_CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_NOT_OPTIONS = ("render_mode", "num_envs", "vectorization_mode", "vector_kwargs")


def named_like(env: Any, settings: dict[str, Any]) -> Named:
    """A guess, which `require_alike` tests. A class's arguments are read from its attributes."""
    layers = [x for x in hidden_state.layers_of(env) if not isinstance(x, _CHECKERS)][-2::-1]
    limits = list(itertools.takewhile(lambda x: isinstance(x, wrappers.TimeLimit), layers))
    options = settings | {"wrappers": list(map(_wrapper_table, layers[len(limits) :]))}
    options["max_episode_steps"] = min((x._max_episode_steps for x in limits), default=0)
    inner = env.unwrapped
    if inner.spec and str(inner.spec.entry_point).startswith(("gymnasium.", "ale_py.")):
        return named_by_id(inner.spec, options)
    cls = resolve_own(importable_name(type(inner)), type(inner))
    given = (inner.spec.kwargs if inner.spec else {}) | _from_attributes(inner)
    own = {k: x for k, x in given.items() if k not in _NOT_OPTIONS and not cls.is_default(k, x)}
    return cls.from_options(options | own)


def named_by_id(spec: Any, settings: dict[str, Any]) -> Named:
    cls = registered.resolve(f"gymnasium/{spec.id}", spec.id)[1]
    own = {k: x for k, x in spec.kwargs.items() if k not in _NOT_OPTIONS}
    defaults = gymnasium.spec(spec.id).kwargs
    changed = {k: x for k, x in own.items() if k not in defaults or not are_same(x, defaults[k])}
    return cls.from_options(changed | settings)


def importable_name(found: Any) -> str:
    name = f"{found.__module__}:{getattr(found, '__qualname__', '<partial>')}"
    if "<" in name or "." in name.partition(":")[2] or name.startswith("__main__:"):
        raise ValueError(f"{name} could not be imported by another process")
    return name


def require_alike(env: Any, named: Named) -> None:
    """Raises `ValueError` unless `named`, as a config gives it back, makes what `env` is."""
    table = named.as_table()
    maker = type(named).from_options({k: x for k, x in table.items() if k != "name"})._maker()
    assert isinstance(maker, Maker)
    with contextlib.closing(maker()[0]) as made:
        if not (play_alike(made, env) and _attributes(made) == _attributes(env)):
            raise ValueError(
                f"{table['name']} is another task, as when an argument is kept under another name, "
                "or something was changed after it was made"
            )


def play_alike(first: Any, second: Any) -> bool:
    spaces = ((env.observation_space, env.action_space) for env in (first, second))
    return next(spaces) == next(spaces) and _played(first) == _played(second)


def _from_attributes(env: Any) -> dict[str, Any]:
    held = vars(env)
    return {key: held[key] for key in inspect.signature(type(env)).parameters if key in held}


def _wrapper_table(layer: Any) -> dict[str, Any]:
    cls = type(layer)
    name = cls.__name__ if vars(wrappers).get(cls.__name__) is cls else importable_name(cls)
    given = getattr(layer, "_saved_kwargs", None) or _from_attributes(layer)
    options = {key: x for key, x in given.items() if x is not None and x is not layer.env}
    return {"name": name, **written(name, options)}


def _attributes(env: Any) -> int:
    """A setting that matters only later in an episode shows among them."""
    # A copy of Box2D's or MuJoCo's is made from its arguments, so it holds nothing else.
    inner = [] if isinstance(env.unwrapped, EzPickle) else [env.unwrapped]
    layers = {id(x): x for x in (*inner, *hidden_state.own_layers(env))}
    return hidden_state.checksum(list(layers.values()))


def _played(env: Any) -> list[Any]:
    """What `env` gives in one episode of random legal play, as far as `_COMPARED_STEPS`."""
    entries, space = Observations(env.observation_space).entries, copy.deepcopy(env.action_space)
    seen = []
    with hidden_state.restoring_global_generators(), hidden_state.GlobalGenerators(0):
        hidden_state.seed_generators(hidden_state.own_layers(env), 0)
        space.seed(0)
        _, info = env.reset(seed=0)
        for _ in range(_COMPARED_STEPS):
            mask = info.get("action_mask")
            if mask is not None and not isinstance(space, gymnasium.spaces.Discrete):
                break  # Gymnasium draws under only some forms of it
            action = space.sample(None if mask is None else np.asarray(mask, np.int8))
            observation, reward, terminated, truncated, info = env.step(action)
            arrays = np.float64(reward), *(entry.read(observation) for entry in entries)
            seen.append([bool(terminated), bool(truncated), *(x.tobytes() for x in arrays)])
            if terminated or truncated:
                break
    return seen
