"""What the adapters of all suites share."""

import abc
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env, Outcome
from jaxrl.core.seeds import as_key
from jaxrl.core.trees import strengthen
from jaxrl.envs.adapters import drawing

# Each option's annotation and default.
Options = dict[str, tuple[Any, Any]]


@record
class AdapterState:
    inner: Any  # the suite's own state
    observation: Any = None  # kept only where `inner` does not determine it


@dataclasses.dataclass(frozen=True)
class Loaded:
    """A suite's environment, and its spaces in our terms."""

    env: Any
    observation_space: spaces.Space
    action_space: spaces.Space


@dataclasses.dataclass(frozen=True)
class Adapter(Env):
    """An environment of another suite.

    Its fields are the suite's options, all static, since a suite may use any of them as a shape.
    The suite's object is not a field: it compares by identity, so it would compile anew each time.
    """

    name: ClassVar[str]  # such as "pgx/2048"
    suite_id: ClassVar[str]  # such as "2048"

    @classmethod
    def specialize(cls, name: str, suite_id: str) -> type["Adapter"]:
        """The subclass for one environment of the suite."""
        with _eagerly():
            options = cls._options(suite_id)
        fields = [(key, kind, static(default)) for key, (kind, default) in options.items()]
        namespace = {"name": name, "suite_id": suite_id, "__doc__": cls.__doc__}
        return dataclasses.make_dataclass(
            name, fields, bases=(cls,), namespace=namespace, frozen=True, kw_only=True
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._load()

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class is made on demand, so a pickle holds its name."""
        return _remake, (self.name, dataclasses.asdict(self))

    def _load(self) -> Loaded:
        return _build_once(type(self), **dataclasses.asdict(self))

    @property
    def suite_env(self) -> Any:
        """The suite's own object, whose methods take `state.inner`."""
        return self._load().env

    @property
    def observation_space(self) -> spaces.Space:
        return self._load().observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._load().action_space

    def reset(self, key: jax.Array) -> AdapterState:
        with _in_32_bits():
            return strengthen(self._reset(_raw(key)))

    def step(
        self, key: jax.Array, state: AdapterState, action: Any
    ) -> tuple[AdapterState, Outcome]:
        action = self.action_space.cast(action, "action")
        with _in_32_bits():
            state, outcome = strengthen(self._step(_raw(key), state, action))
        reward = outcome.reward.astype(jnp.float32).reshape(())
        terminated = outcome.terminated.astype(bool).reshape(())
        truncated = outcome.truncated.astype(bool).reshape(()) & ~terminated
        return state, Outcome(reward, terminated, truncated, outcome.info)

    def observe(self, state: AdapterState) -> Any:
        with _in_32_bits():
            return self.observation_space.cast(self._observe(state), "observation")

    def render(self, state: AdapterState) -> jax.Array:
        grids = [leaf for leaf in jax.tree.leaves(self.observe(state)) if leaf.ndim == 3]
        return drawing.draw_planes(grids[0]) if len(grids) == 1 else super().render(state)

    @classmethod
    @abc.abstractmethod
    def ids(cls) -> list[str]:
        """The suite's names for its environments."""

    @classmethod
    def registrar(cls, suite_id: str) -> str | None:
        """The module that registers `suite_id`, if the suite itself does not."""
        return None

    @classmethod
    @abc.abstractmethod
    def _options(cls, suite_id: str) -> Options: ...

    @classmethod
    @abc.abstractmethod
    def _build(cls, options: dict[str, Any]) -> Loaded: ...

    @abc.abstractmethod
    def _reset(self, key: jax.Array) -> AdapterState: ...

    @abc.abstractmethod
    def _step(
        self, key: jax.Array, state: AdapterState, action: Any
    ) -> tuple[AdapterState, Outcome]: ...

    @abc.abstractmethod
    def _observe(self, state: AdapterState) -> Any: ...


def _remake(name: str, options: dict[str, Any]) -> Env:
    from jaxrl.envs.registry import make

    return make(name, **options)


def constructor_options(constructor: Callable[..., Any], given: Mapping[str, Any] = {}) -> Options:
    """The arguments of `constructor` that a config file can set. `given` replaces defaults."""
    options: Options = {}
    for name, parameter in inspect.signature(constructor).parameters.items():
        default = given.get(name, parameter.default)
        if type(default) in (bool, int, float, str):
            is_float = type(default) is int and parameter.annotation in (float, "float")
            options[name] = (float if is_float else type(default), default)
        elif default is None and parameter.annotation == int | None:
            options[name] = (int | None, None)
    return options


def box_like(example: Any, low: Any = None, high: Any = None) -> spaces.Box:
    """A box with the shape and dtype of `example`. Bounds that do not fit it are left open.

    Suites declare some shapes and dtypes that their observations do not have.
    """
    dtype = np.dtype(example.dtype)
    if dtype.kind == "b":
        return spaces.Box(False, True, example.shape, dtype)
    widest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def fit(bound: Any, otherwise: Any) -> Any:
        if bound is not None:
            with contextlib.suppress(ValueError):
                return np.clip(np.broadcast_to(np.asarray(bound, float), example.shape), *widest)
        return otherwise

    return spaces.Box(fit(low, widest[0]), fit(high, widest[1]), example.shape, dtype)


@functools.cache
def _build_once(adapter: type[Adapter], /, **options: Any) -> Loaded:
    try:
        with _eagerly():
            return adapter._build(options)
    except NotImplementedError as error:
        raise ValueError(f"name {adapter.name!r} is not supported: {error}") from None
    except Exception as error:  # a suite may refuse an option with anything
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise ValueError(f"name {adapter.name!r} fails with {options} ({cause})") from error


def _in_32_bits() -> contextlib.AbstractContextManager[Any]:
    """The suites mix default and fixed dtypes, which agree only outside 64-bit mode."""
    context: contextlib.AbstractContextManager[Any] = jax.enable_x64(False)
    return context


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    """Keeps tracers out of cached objects, when an environment is first made under `jit`."""
    with _in_32_bits(), jax.core.eval_context():
        yield


def _raw(key: jax.Array) -> jax.Array:
    """The suites take uint32 keys of the default kind, and Jumanji keeps one in its state."""
    key, size = as_key(key), jax.eval_shape(jax.random.PRNGKey, 0).shape
    words = jax.random.key_data(key)
    return words if words.shape == size else jax.random.bits(key, size, jnp.uint32)
