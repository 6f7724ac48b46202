"""Gymnasium environments that come as Python objects, and the configs that stand for them."""

import copy
import dataclasses
import functools
import reprlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from jaxrl._checks.fields import build
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.host import Facts, HostEnv
from jaxrl.host import from_gymnasium as registry
from jaxrl.host import hidden_state
from jaxrl.host.env import Hosted
from jaxrl.host.makers import Maker, VectorMaker
from jaxrl.host.named import ByIdentity, Named, resolve_own
from jaxrl.host.observations import Observations
from jaxrl.host.probing import NoPartialReset

_COMPARED_STEPS = 100
_FROM_MAKE = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)
_NOT_OPTIONS = ("render_mode", "num_envs", "vectorization_mode", "vector_kwargs")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Given(Hosted):
    """An environment, a vector environment, or a function that makes one environment.

    Attributes:
        num_envs: That of a vector environment for which a named one stands in.
    """

    source: ByIdentity = static(repr=False)
    num_envs: int | None = static(None)

    def as_table(self) -> dict[str, Any]:
        return self._as_named().as_table()

    def _amend(self, facts: Facts, space: spaces.Space) -> Facts:
        if isinstance(named := self.source.value, Named):
            return dataclasses.replace(named.host_facts, num_envs=self.num_envs)
        return facts

    def _maker(self) -> Maker | VectorMaker:
        source = self.source.value
        if isinstance(source, Named):
            return source._maker()
        if isinstance(source, VectorEnv):
            return VectorMaker(lambda *_: source, is_borrowed=True)
        if isinstance(source, gymnasium.Env):
            return Maker(functools.partial(copy.deepcopy, source))
        return Maker(source)

    def _as_named(self) -> Named:
        """The same task as a config can name it, or a `ValueError` that says how to."""
        source, settings = self.source.value, _settings(self)
        if isinstance(source, Named):
            return source
        try:
            if not isinstance(source, gymnasium.Env | VectorEnv):
                return _own(source, settings)
            if isinstance(source, VectorEnv):
                settings["subprocesses"] = isinstance(source, AsyncVectorEnv)
                if not isinstance(source, SyncVectorEnv | AsyncVectorEnv):
                    raise ValueError("it is wrapped, or of a class of its own")
                originals = [make() for make in source.env_fns]
            else:
                originals = [copy.deepcopy(source)]
            named = _named_like(originals[0], settings)
            for original in originals:
                made = named._maker()()[0]  # type: ignore[operator]
                if not (_play_alike(original, made) and _hold_alike(original, made)):
                    raise ValueError(f"{type(named).__name__} does not play as it does")
        except ValueError as error:
            raise ValueError(
                f"this environment cannot be written in a config ({error}); put a function that "
                'makes it in a module, and pass jaxrl.envs.make("module:function")'
            ) from error
        return named


def wrap(env: Any, settings: dict[str, Any]) -> HostEnv:
    """As `from_gymnasium`, whose other arguments are the `settings`."""
    if not (isinstance(env, gymnasium.Env | VectorEnv) or callable(env)):
        raise ValueError(f"env must be Gymnasium's, or a function, got {reprlib.repr(env)}")
    if isinstance(env, VectorEnv):
        return _from_vector(env, settings)
    if isinstance(env, gymnasium.Env):
        env = _faithful_copy(env)
    return _given(env, settings)


def _given(source: Any, settings: dict[str, Any], num_envs: int | None = None) -> Given:
    inner = source.unwrapped if isinstance(source, gymnasium.Env | VectorEnv) else source
    spec, name = getattr(inner, "spec", None), getattr(inner, "__name__", type(inner).__name__)
    return _class_named(spec.id if spec else name)(
        source=ByIdentity(source), num_envs=num_envs, **settings
    )


@functools.cache
def _class_named(name: str) -> type[Given]:
    """Messages name an environment by its class."""
    return type(name, (Given,), {})


def _settings(env: Hosted) -> dict[str, Any]:
    return {field.name: getattr(env, field.name) for field in dataclasses.fields(Hosted)}


def _from_vector(vector: Any, settings: dict[str, Any]) -> HostEnv:
    package = type(vector.unwrapped).__module__.partition(".")[0]
    if any(cls.__module__.startswith("envpool.") for cls in type(vector.unwrapped).__mro__):
        raise ValueError(
            "env must not be a pool of EnvPool's, whose seed is already fixed; pass "
            'jaxrl.envs.make("envpool/ID")'
        )
    try:
        if package == "ale_py":
            raise NoPartialReset(
                "env must not be ale-py's vector environment, which hides the game's own score; "
                'pass jaxrl.envs.make("gymnasium/ALE/ID")'
            )
        return _given(vector, settings)
    except NoPartialReset:
        # As from `gymnasium.make_vec("CartPole-v1")`, whose single environments will do.
        if vector is not vector.unwrapped or vector.spec is None or hasattr(vector, "env_fns"):
            raise
    registered = gymnasium.spec(vector.spec.id).kwargs
    options = _changed(vector.spec.kwargs, registered)
    named = _registered(vector.spec.id, options | settings)
    return _given(named, settings, vector.num_envs)


def _faithful_copy(env: Any) -> Any:
    """Box2D's and MuJoCo's are copied from their constructors' arguments, without later changes."""
    advice = "pass a function that makes it to jaxrl.from_gymnasium"
    try:
        copied = copy.deepcopy(env)
    except Exception as error:  # such as for a socket or a lock
        raise ValueError(f"env cannot be copied ({error}); {advice}") from error
    if isinstance(env.unwrapped, EzPickle) and not _play_alike(env, copy.deepcopy(copied)):
        raise ValueError(f"env plays otherwise than a copy of it, as after a change; {advice}")
    return copied


def _named_like(env: Any, settings: dict[str, Any]) -> Named:
    layers = list(hidden_state.layers_of(env))[:-1]
    limits = [x._max_episode_steps for x in layers if isinstance(x, wrappers.TimeLimit)]
    options = settings | {"max_episode_steps": min(limits, default=None)}
    options["wrappers"] = [
        _wrapper_table(x) for x in reversed(layers) if not isinstance(x, _FROM_MAKE)
    ]
    spec = env.unwrapped.spec
    if spec is None or spec.id not in gymnasium.registry:
        return _own(type(env.unwrapped), options)
    options |= _changed(spec.kwargs, gymnasium.spec(spec.id).kwargs)
    package = str(spec.entry_point).partition(".")[0]
    if package in ("gymnasium", "ale_py"):
        return _registered(spec.id, options)
    return _own(type(env.unwrapped), dict(spec.kwargs) | options)


def _changed(options: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in options.items()
        if key not in _NOT_OPTIONS
        and not (key in defaults and np.array_equal(defaults[key], value))
    }


def _registered(env_id: str, options: dict[str, Any]) -> Named:
    return build(registry.resolve(f"gymnasium/{env_id}", env_id, options)[1], options)


def _own(make: Any, options: dict[str, Any]) -> Named:
    options = {key: value for key, value in options.items() if key not in _NOT_OPTIONS}
    return build(resolve_own(_importable_name(make), make, options), options)


def _importable_name(found: Any) -> str:
    name = f"{found.__module__}:{getattr(found, '__qualname__', '<partial>')}"
    if "<" in name or "." in name.partition(":")[2] or name.startswith("__main__:"):
        raise ValueError(f"{name} could not be imported to resume")
    return name


def _wrapper_table(layer: Any) -> dict[str, Any]:
    cls = type(layer)
    is_known = vars(wrappers).get(cls.__name__) is cls
    options = {k: x for k, x in getattr(layer, "_saved_kwargs", {}).items() if x is not None}
    return {"name": cls.__name__ if is_known else _importable_name(cls)} | options


def _play_alike(first: Any, second: Any) -> bool:
    if (first.observation_space, first.action_space) != (
        second.observation_space,
        second.action_space,
    ):
        return False
    return _played(first) == _played(second)


def _hold_alike(first: Any, second: Any) -> bool:
    """An argument that only matters later shows among the attributes."""
    own = (hidden_state.own_layers(env) for env in (first, second))
    return len(set(map(hidden_state.checksum, own))) == 1


def _played(env: Any) -> list[Any]:
    """What `env` gives in one episode of random legal play, as far as `_COMPARED_STEPS`."""
    entries, space, seen = (
        Observations(env.observation_space).entries,
        copy.deepcopy(env.action_space),
        [],
    )
    with hidden_state.restoring_global_generators(), hidden_state.GlobalGenerators(0):
        hidden_state.seed_generators(hidden_state.own_layers(env), 0)
        space.seed(0)
        _, info = env.reset(seed=0)
        for _ in range(_COMPARED_STEPS):
            is_masked = "action_mask" in info and isinstance(space, gymnasium.spaces.Discrete)
            action = space.sample(np.asarray(info["action_mask"], np.int8) if is_masked else None)
            observation, reward, terminated, truncated, info = env.step(action)
            seen.append([float(reward), *(x.read(observation).tobytes() for x in entries)])
            if terminated or truncated:
                break
    return seen
