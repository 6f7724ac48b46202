"""Wrappers that change what the agent sees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count
from jaxrl._trees import is_known
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.env import Outcome
from jaxrl.core.feedback import action_reward_vector
from jaxrl.wrappers.base import StatefulWrapper, Wrapped, Wrapper


@dataclasses.dataclass(frozen=True)
class Flatten(Wrapper):
    """One float32 vector: dict entries in the order of their names, `Discrete` ones one-hot."""

    @property
    def fully_observed(self) -> bool:
        return self.env.fully_observed

    @property
    def observation_space(self) -> spaces.Box:
        lows, highs = [], []
        for space in jax.tree.leaves(spaces.as_tree(self.env.observation_space)):
            if isinstance(space, spaces.Discrete):
                space = spaces.Box(0, 1, (*space.shape, space.n))
            lows.append(space.low)
            highs.append(space.high)
        arrays = _arrays_for(lows, highs)
        return spaces.Box(_join(lows, arrays), _join(highs, arrays))

    def observe(self, state: Any) -> Any:
        def expand(space: spaces.Space, leaf: jax.Array) -> Any:
            return spaces.encode(space, leaf) if isinstance(space, spaces.Discrete) else leaf

        space = spaces.as_tree(self.env.observation_space)
        return _join(jax.tree.map(expand, space, self.env.observe(state)))


def _join(tree: Any, arrays: Any = jnp) -> Any:
    leaves = jax.tree.leaves(tree)
    return arrays.concatenate([arrays.ravel(leaf).astype(np.float32) for leaf in leaves])


def _arrays_for(*bounds: Any) -> Any:
    """NumPy, which keeps bounds readable under `jit`, unless they come from traced options."""
    return np if is_known(*bounds) else jnp


@dataclasses.dataclass(frozen=True)
class FrameStack(StatefulWrapper):
    """The last `num_frames` observations, oldest first, joined along each leaf's last axis.

    So images stay channels-last, and a scalar becomes a vector. An episode starts with copies of
    its first observation. The state holds the inner states, which are often far smaller.
    """

    num_frames: Count = static(4)

    @property
    def fully_observed(self) -> bool:
        return self.env.fully_observed

    @property
    def observation_space(self) -> spaces.Space:
        def stacked(space: Any) -> spaces.Space:
            if isinstance(space, spaces.Discrete):
                *leading, last = space.shape or (1,)
                return spaces.Discrete(space.n, (*leading, last * self.num_frames))
            arrays = _arrays_for(space.low, space.high)
            low, high = (arrays.tile(x, self.num_frames) for x in (space.low, space.high))
            return spaces.Box(low, high, dtype=space.dtype)

        return spaces.map_leaves(stacked, self.env.observation_space)

    def reset(self, key: jax.Array) -> Wrapped:
        inner = self.env.reset(key)
        copies = jax.tree.map(lambda leaf: jnp.stack([leaf] * self.num_frames)[1:], inner)
        return Wrapped(inner, copies)

    def step(self, key: jax.Array, state: Wrapped, action: Any) -> tuple[Wrapped, Outcome]:
        inner, outcome = self.env.step(key, state.inner, action)
        return Wrapped(inner, jax.tree.map(lambda leaf: leaf[1:], self._history(state))), outcome

    def observe(self, state: Wrapped) -> Any:
        frames = jax.vmap(self.env.observe, axis_size=self.num_frames)(self._history(state))
        return jax.tree.map(
            lambda leaf: leaf if leaf.ndim == 1 else jnp.concatenate(list(leaf), -1), frames
        )

    def _history(self, state: Wrapped) -> Any:
        return jax.tree.map(
            lambda older, newest: jnp.concatenate([older, jnp.asarray(newest)[None]]),
            state.memory,
            state.inner,
        )


@dataclasses.dataclass(frozen=True)
class PreviousActionReward(StatefulWrapper):
    """Observes `{"observation": ..., "previous": vector}`.

    The vector is the previous action, one-hot if it is discrete, then the previous reward clipped
    to ±1. An episode starts from action 0 and reward 0.
    """

    @property
    def fully_observed(self) -> bool:
        return self.env.fully_observed

    @property
    def observation_space(self) -> spaces.Dict:
        vector = jax.eval_shape(lambda: self._vector(self.action_space.zeros(), 0.0))
        bound = 1 if isinstance(self.action_space, spaces.Discrete) else np.inf
        previous = spaces.Box(-bound, bound, vector.shape)
        return spaces.Dict(observation=self.env.observation_space, previous=previous)

    def reset(self, key: jax.Array) -> Wrapped:
        memory = self.action_space.zeros(), jnp.zeros((), jnp.float32)
        return Wrapped(self.env.reset(key), memory)

    def step(self, key: jax.Array, state: Wrapped, action: Any) -> tuple[Wrapped, Outcome]:
        inner, outcome = self.env.step(key, state.inner, action)
        memory = self.action_space.cast(action, "action"), jnp.asarray(outcome.reward, jnp.float32)
        return Wrapped(inner, memory), outcome

    def observe(self, state: Wrapped) -> dict[str, Any]:
        return {
            "observation": self.env.observe(state.inner),
            "previous": self._vector(*state.memory),
        }

    def _vector(self, action: Any, reward: Any) -> jax.Array:
        return action_reward_vector(self.action_space, action, reward)
