"""Output layers that agents put on a feature network."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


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
