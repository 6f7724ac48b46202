"""Twin delayed deep deterministic policy gradients (Fujimoto and others, 2018)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count, NonNegative
from jaxrl.agents.base import Weights
from jaxrl.agents.continuous import ContinuousOffPolicy, twin_error
from jaxrl.agents.offpolicy import OffPolicyState, Update
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.model import over_batch
from jaxrl.networks.heads import Critic, Ensemble, WithHead, small_output_layer
from jaxrl.replay import Batch
from jaxrl.simulation.rollouts import View


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3(ContinuousOffPolicy):
    """A deterministic actor and twin critics, for a finite Box of floats.

    An iteration is `train_frequency` vector steps and then `gradient_steps` batches. The actor and
    each critic have a copy of `network`. Noise is on the box as scaled to ±1, and evaluation has
    none.

    Attributes:
        policy_delay: The actor is updated on one batch in so many.
        exploration_noise: The deviation of the Gaussian that is added to actions in training.
        target_noise: Likewise for the next action in a target, which smooths Q over actions.
        target_noise_clip: The most that this noise moves that action.
    """

    policy_delay: Count = 2
    exploration_noise: NonNegative = 0.1
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5

    schedulable: ClassVar[Mapping[str, str | None]] = {
        "exploration_noise": None,
        "target_noise": None,
    }

    def networks(self) -> dict[str, Any]:
        size = self.actions.num_outputs
        critics: nn.Module = Ensemble(Critic(self.torso))
        return {
            "actor": WithHead(self.torso, small_output_layer(size)),
            "critic": self.make_model(critics, critic=True, inputs=[np.zeros(size, np.float32)]),
        }

    def updates(self) -> list[Update]:
        actor = Update("actor", self.actor_loss, every=self.policy_delay)
        return [Update("critic", self.critic_loss), actor]

    def best_action(self, weights: Weights, observation: Any) -> jax.Array:
        """Within ±1, for one observation."""
        return jnp.tanh(self.models["actor"](weights, observation))

    def q_values(self, weights: Weights, observation: Any, action: jax.Array) -> Any:
        """float32[2]: each critic's value of one action, as scaled to ±1."""
        return self.models["critic"](weights, observation, action)

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: None
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        return carry, self.actions.to_env(self.best_action(weights, observation)), {}

    def explore(
        self, state: OffPolicyState, key: jax.Array, carry: None, view: View
    ) -> tuple[None, jax.Array, None]:
        action = self.best_action(state, view.observation)
        noise = self.exploration_noise * jax.random.normal(key, action.shape, jnp.float32)
        return carry, self.actions.to_env(action + noise), None

    def targets(self, state: OffPolicyState, batch: Batch) -> jax.Array:
        """float32[batch]: by the lower target critic, near the target actor's next action."""

        def value(key: jax.Array, observation: Any) -> Any:
            action = self.best_action(state.target_weights, observation)
            noise = self.target_noise * jax.random.normal(key, action.shape, jnp.float32)
            action += jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
            return self.q_values(state.target_weights, observation, jnp.clip(action, -1, 1)).min()

        return self._backed_up(batch, jax.vmap(value)(batch.key, batch.next_observation))

    def critic_loss(
        self, params: Any, state: OffPolicyState, batch: Batch
    ) -> tuple[jax.Array, Report]:
        """Half the squared errors of both critics."""
        weights, taken = Weights(params, state.normalizer), jax.vmap(self.actions.from_env)
        q_values = over_batch(self.q_values, weights, batch.observation, taken(batch.action))
        return twin_error(q_values, batch.target), {"mean_q": q_values.mean()}

    def actor_loss(
        self, params: Any, state: OffPolicyState, batch: Batch
    ) -> tuple[jax.Array, Report]:
        """Minus the first critic's value of the actor's action."""
        weights = Weights(params, state.normalizer)
        actions = over_batch(self.best_action, weights, batch.observation)
        return -jax.vmap(self.q_values, (None, 0, 0))(weights, batch.observation, actions)[:, 0], {}
