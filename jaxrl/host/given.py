"""Gymnasium environments that come as Python objects."""

import contextlib
import dataclasses
import functools
import reprlib
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.host import HOST_OPERATIONAL_KEYS, Facts, HostEnv
from jaxrl.host import describing
from jaxrl.host.env import Hosted
from jaxrl.host.makers import Maker, VectorMaker, copy_of, takes
from jaxrl.host.named import ByIdentity, Named, resolve_own
from jaxrl.host.probing import NoPartialReset

_PASS_A_FUNCTION = "pass a function that makes it to jaxrl.from_gymnasium"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Given(Hosted):
    """An environment, a vector environment, or a function that makes one environment.

    Attributes:
        num_envs: That of a vector environment for which a named one stands in.
    """

    source: ByIdentity = static(repr=False)
    num_envs: int | None = static(None)

    def as_table(self) -> dict[str, Any]:
        try:
            return self._as_named().as_table()
        except ValueError as error:
            raise ValueError(
                f"this environment cannot be written in a config ({error}); put a function that "
                'makes it in a module, and give the agent jaxrl.envs.make("module:function"). A '
                "trained state fits that agent too"
            ) from error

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
            return Maker(functools.partial(copy_of, source), task_is_unwrapped=True)
        return Maker(source, takes_render_mode=takes(source, "render_mode"))

    def _as_named(self) -> Named:
        source, settings = self.source.value, {x: getattr(self, x) for x in HOST_OPERATIONAL_KEYS}
        if isinstance(source, Named):
            return source
        if isinstance(source, gymnasium.Env):
            makers: Any = [functools.partial(copy_of, source)]
        elif isinstance(source, SyncVectorEnv | AsyncVectorEnv):
            makers, settings["subprocesses"] = source.env_fns, isinstance(source, AsyncVectorEnv)
        elif isinstance(source, VectorEnv):
            raise ValueError("it is a wrapped vector environment, or one of a class of its own")
        else:
            return resolve_own(describing.importable_name(source), source).from_options(settings)
        with contextlib.closing(makers[0]()) as first:
            named = describing.named_like(first, settings)
        for make in makers:
            with contextlib.closing(make()) as original:
                describing.require_alike(original, named)
        return named


def wrap(env: Any, settings: dict[str, Any]) -> HostEnv:
    """As `from_gymnasium`, whose other arguments are the `settings`."""
    if isinstance(env, VectorEnv):
        return _from_vector(env, settings)
    if not isinstance(env, gymnasium.Env):
        if not callable(env):
            raise ValueError(f"env must be Gymnasium's, or a function, got {reprlib.repr(env)}")
        return _given(env, settings)
    try:
        copied = copy_of(env)
    except Exception as error:  # such as for a socket or a lock
        raise ValueError(f"env cannot be copied ({error}); {_PASS_A_FUNCTION}") from error
    given = _given(copied, settings)
    if _plays_otherwise(copy_of(copied), env):
        raise ValueError(
            "env plays otherwise than a copy of it, as Box2D's and MuJoCo's do after a change, or "
            f"one that reads a global; {_PASS_A_FUNCTION}"
        )
    return given


def _plays_otherwise(copied: Any, env: Any) -> bool:
    with contextlib.closing(copied), contextlib.suppress(Exception):  # training names such a fault
        return not describing.play_alike(copied, env) and describing.play_alike(env, env)
    return False


def _given(source: Any, settings: dict[str, Any], num_envs: int | None = None) -> Given:
    inner = source.unwrapped if isinstance(source, gymnasium.Env | VectorEnv) else source
    spec, name = getattr(inner, "spec", None), getattr(inner, "__name__", type(inner).__name__)
    cls = _class_named(spec.id if spec else name)
    return cls(source=ByIdentity(source), num_envs=num_envs, **settings)


@functools.cache
def _class_named(name: str) -> type[Given]:
    """Messages name an environment by its class."""
    return type(name, (Given,), {})


def _from_vector(vector: Any, settings: dict[str, Any]) -> HostEnv:
    packages = {cls.__module__.partition(".")[0] for cls in type(vector.unwrapped).__mro__}
    if "envpool" in packages:
        raise ValueError(
            "env must not be a pool of EnvPool's, whose seed is already fixed; pass "
            'jaxrl.envs.make("envpool/ID")'
        )
    try:
        if "ale_py" in packages:
            raise NoPartialReset(
                "env must not be ale-py's vector environment, which hides the game's own score; "
                'pass jaxrl.envs.make("gymnasium/ALE/ID")'
            )
        return _given(vector, settings)
    except NoPartialReset:
        # As from `gymnasium.make_vec("CartPole-v1")`, whose single environments will do.
        if vector is not vector.unwrapped or vector.spec is None or hasattr(vector, "env_fns"):
            raise
    return _given(describing.named_by_id(vector.spec, settings), settings, vector.num_envs)
