"""The item that recurrent agents with auxiliary tasks keep."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.shapes import check_alike, check_shapes, shape_of
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.feedback import action_reward_vector
from jaxrl.core.transition import Transition


@record
class Frame:
    """A step, and the action and reward before it. Both rewards are clipped to ±1."""

    observation: Any
    action: Any
    reward: jax.Array  # float32[]
    terminated: jax.Array  # bool[]
    truncated: jax.Array  # bool[]
    next_observation: Any
    previous_action: Any  # 0 at an episode's start
    previous_reward: jax.Array  # float32[]: 0 at an episode's start
    valid: Any = None  # bool[]; `None` means true
    signal: Any = None  # anything else that belongs to the step

    @staticmethod
    def of(
        transition: Transition, previous_action: Any, previous_reward: Any, signal: Any = None
    ) -> "Frame":
        """From one transition or a batch. What is previous has the shapes of what is in it."""
        batch = shape_of("transition.reward", transition.reward)
        flags = {f"transition.{x}": getattr(transition, x) for x in ("terminated", "truncated")}
        check_shapes(batch, previous_reward=previous_reward, **flags)
        check_alike("previous_action", previous_action, transition.action)

        def clip(reward: Any) -> jax.Array:
            return jnp.clip(jnp.asarray(reward, jnp.float32), -1, 1)

        return Frame(
            transition.observation,
            transition.action,
            clip(transition.reward),
            transition.terminated,
            transition.truncated,
            transition.next_observation,
            previous_action,
            clip(previous_reward),
            transition.valid,
            signal,
        )

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated

    def previous_vector(self, action_space: spaces.Space) -> jax.Array:
        """float32[actions + 1], for one frame: the previous action one-hot, then its reward."""
        spaces.require_shape(action_space, self.previous_action, "previous_action")
        return action_reward_vector(action_space, self.previous_action, self.previous_reward)
