"""Output layers that agents put on a feature network."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.initializers import orthogonal


class QNetwork(nn.Module):
    """Maps one observation to float32[num_actions].

    With `dueling`, the result is a state value plus advantages whose mean is 0.
    """

    torso: nn.Module
    num_actions: int
    dueling: bool = False

    @nn.compact
    def __call__(self, observation: Any) -> jax.Array:
        features = jnp.ravel(self.torso(observation))
        q_values = nn.Dense(self.num_actions, name="head")(features)
        if self.dueling:
            q_values += nn.Dense(1, name="value")(features) - q_values.mean()
        return q_values


class ActorCritic(nn.Module):
    """Maps one observation to policy outputs, log deviations (or `None`), and a value.

    The outputs are logits, or with `gaussian` the means of actions. Its own layers start
    orthogonal, with gains of √2, 0.01 for the policy's outputs and 1 for the value.
    """

    torso: nn.Module
    num_outputs: int
    gaussian: bool
    shared: bool
    policy_hidden: tuple[int, ...]
    value_hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, observation: Any) -> tuple[jax.Array, jax.Array | None, jax.Array]:
        def head(name: str, x: jax.Array, hidden: tuple[int, ...], size: int, gain: float) -> Any:
            for index, width in enumerate(hidden):
                x = nn.relu(
                    nn.Dense(width, kernel_init=orthogonal(2**0.5), name=f"{name}_{index}")(x)
                )
            return nn.Dense(size, kernel_init=orthogonal(gain), name=name)(x)

        features = value_features = jnp.ravel(self.torso(observation))
        if not self.shared:
            value_features = jnp.ravel(
                self.torso.clone(parent=self, name="value_torso")(observation)
            )
        size = (self.num_outputs,)
        log_std = (
            self.param("log_std", nn.initializers.zeros, size, jnp.float32)
            if self.gaussian
            else None
        )
        outputs = head("policy", features, self.policy_hidden, self.num_outputs, 0.01)
        return outputs, log_std, head("value", value_features, self.value_hidden, 1, 1.0)[0]


class RecurrentActorCritic(nn.Module):
    """UNREAL's network for one instance: features, a GRU, and a head for each task.

    Attributes:
        change_shape: The shape of the change signal, or `None` without pixel control.
        reward_window: The observations that predict a reward, or 0 without that task.
    """

    torso: nn.Module
    num_actions: int
    memory_size: int
    change_shape: tuple[int, ...] | None
    reward_window: int

    def setup(self) -> None:
        self.cell = nn.GRUCell(self.memory_size)
        self.policy = nn.Dense(self.num_actions, kernel_init=orthogonal(0.01))
        self.value = nn.Dense(1)
        self.reward = nn.Dense(3)
        self.change = nn.Dense(math.prod(self.change_shape or ()) * (self.num_actions + 1))

    def __call__(self, observation: Any, memory: jax.Array, previous: jax.Array) -> None:
        """Touches every layer that is in use, for `init`."""
        features = self.features(observation)
        self.heads(self.remember(memory, features, previous))
        if self.change_shape is not None:
            self.change_values(memory)
        if self.reward_window:
            self.reward_logits(jnp.stack([features] * self.reward_window))

    def features(self, observation: Any) -> jax.Array:
        return jnp.ravel(self.torso(observation))

    def remember(self, memory: jax.Array, features: jax.Array, previous: jax.Array) -> jax.Array:
        """The next memory, given the vector of the previous action and reward."""
        updated: jax.Array = self.cell(memory, jnp.concatenate([features, previous]))[0]
        return updated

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
