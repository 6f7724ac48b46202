"""UNREAL's network, and what its policy carries."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.initializers import orthogonal

from jaxrl.core.description import record


@record
class Carry:
    """What the policy carries from one step to the next."""

    memory: jax.Array  # float32[memory_size]
    action: jax.Array  # int32[]
    reward: jax.Array  # float32[]


class RecurrentActorCritic(nn.Module):
    """UNREAL's network for one instance: features, a GRU, and a head for each task.

    Attributes:
        change_shape: The shape of the change signal, or `None` without pixel control.
        reward_window: The observations that predict a reward, or 0 without that task.
    """

    torso: nn.Module
    cell: nn.RNNCellBase
    num_actions: int
    change_shape: tuple[int, ...] | None
    reward_window: int

    def setup(self) -> None:
        self.policy = nn.Dense(self.num_actions, kernel_init=orthogonal(0.01))
        self.value = nn.Dense(1)
        self.reward = nn.Dense(3)
        self.change = nn.Dense(math.prod(self.change_shape or ()) * (self.num_actions + 1))

    def __call__(self, observation: Any, memory: jax.Array, previous: jax.Array) -> None:
        """Touches every layer that is in use, for `init`."""
        features = self.features(observation)
        self.heads(self.remember(memory, features, previous)[1])
        if self.change_shape is not None:
            self.change_values(memory)
        if self.reward_window:
            self.reward_logits(jnp.stack([features] * self.reward_window))

    def features(self, observation: Any) -> jax.Array:
        return jnp.ravel(self.torso(observation))

    def remember(self, memory: jax.Array, features: jax.Array, previous: jax.Array) -> Any:
        """A step of the cell, which also gets the vector of the previous action and reward."""
        return self.cell(memory, jnp.concatenate([features, previous]))

    def heads(self, memory: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The policy's logits and the value."""
        return self.policy(memory), self.value(memory)[..., 0]

    def change_values(self, memory: jax.Array) -> jax.Array:
        """Dueling Q-values of the change signal, `[..., *change_shape, actions]`."""
        shape = (*memory.shape[:-1], *(self.change_shape or ()), self.num_actions + 1)
        outputs = self.change(memory).reshape(shape)
        advantages = outputs[..., 1:]
        return outputs[..., :1] + advantages - advantages.mean(axis=-1, keepdims=True)

    def reward_logits(self, features: jax.Array) -> jax.Array:
        """From `[..., reward_window, features]`, without memory."""
        return self.reward(jax.lax.collapse(features, features.ndim - 2))
