"""The base for bringing in an environment of another JAX suite."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._trees import strengthen
from jaxrl.core import spaces
from jaxrl.core.env import Env, MultiPlayerEnv, Outcome
from jaxrl.core.seeds import as_key
from jaxrl.core.turns import TurnBasedEnv


@dataclasses.dataclass(frozen=True)
class Adapter(Env):
    """An environment of another suite. Write `action_space` and the four abstract methods.

    It builds the suite's object once and outside any trace, hands it the keys and the 32-bit mode
    that suites expect, and gives its results our dtypes. Make every field `static()`. The suite's
    object is none of them: it compares by identity, so it would compile anew each time.
    """

    @abc.abstractmethod
    def load(self) -> Any:
        """Builds the suite's object, which is then `suite_env`. Take it without any auto-reset."""

    @abc.abstractmethod
    def suite_reset(self, key: jax.Array) -> Any:
        """The first state: any pytree that holds what the other two methods need."""

    @abc.abstractmethod
    def suite_step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        """As `Env.step`. A step that is both terminated and truncated counts as terminated."""

    @abc.abstractmethod
    def suite_observe(self, state: Any) -> Any:
        """An array, or dicts of arrays."""

    @property
    def suite_env(self) -> Any:
        """What `load` gave."""
        return _load_once(self)

    @property
    def observation_space(self) -> spaces.Space:
        """By default, boxes without bounds in the shapes of `suite_observe`."""
        return _inferred_space(self)

    def reset(self, key: jax.Array) -> Any:
        with _in_32_bits():
            return strengthen(self.suite_reset(_raw(key)))

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        action = self._for_all(self.action_space).cast(action, "action")
        with _in_32_bits():
            # In new containers, because some suites write into the dicts that they are given.
            state, outcome = strengthen(self.suite_step(_raw(key), strengthen(state), action))
        paid = (self.num_players,) if isinstance(self, MultiPlayerEnv | TurnBasedEnv) else ()
        ending = paid if isinstance(self, MultiPlayerEnv) else ()
        reward = outcome.reward.astype(jnp.float32).reshape(paid)
        terminated = outcome.terminated.astype(bool).reshape(ending)
        truncated = outcome.truncated.astype(bool).reshape(ending) & ~terminated
        return state, Outcome(reward, terminated, truncated, outcome.info)

    def observe(self, state: Any) -> Any:
        with _in_32_bits():
            space = self._for_all(self.observation_space)
            return space.cast(self.suite_observe(state), "observation")

    def _for_all(self, space: spaces.Space) -> spaces.Space:
        return space.batched(self.num_players) if isinstance(self, MultiPlayerEnv) else space


@functools.cache
def _load_once(adapter: Adapter) -> Any:
    with eagerly():
        return adapter.load()


@functools.cache
def _inferred_space(adapter: Adapter) -> spaces.Space:
    def first_observation() -> Any:
        seen = adapter.suite_observe(adapter.suite_reset(jax.random.PRNGKey(0)))
        return jax.tree.map(lambda x: x[0], seen) if isinstance(adapter, MultiPlayerEnv) else seen

    with eagerly():
        return space_like(jax.eval_shape(first_observation))


def space_like(example: Any) -> spaces.Space:
    if isinstance(example, dict):
        return spaces.Dict({name: space_like(entry) for name, entry in example.items()})
    return box_like(example)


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


def _in_32_bits() -> contextlib.AbstractContextManager[Any]:
    """The suites mix default and fixed dtypes, which agree only outside 64-bit mode."""
    context: contextlib.AbstractContextManager[Any] = jax.enable_x64(False)
    return context


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Keeps tracers out of cached objects, when an environment is first made under `jit`."""
    with _in_32_bits(), jax.core.eval_context():
        yield


def _raw(key: jax.Array) -> jax.Array:
    """The suites take uint32 keys of the default kind, and Jumanji keeps one in its state."""
    key, size = as_key(key), jax.eval_shape(jax.random.PRNGKey, 0).shape
    words = jax.random.key_data(key)
    return words if words.shape == size else jax.random.bits(key, size, jnp.uint32)
