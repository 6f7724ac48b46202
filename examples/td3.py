"""TD3 (Fujimoto and others, 2018), on the base that has replay, the warm-up and the targets.

jaxrl train examples/td3.toml
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.agents import Update, Weights
from jaxrl.networks import Critic, Ensemble, WithHead


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3(jaxrl.OffPolicy):
    policy_delay: int = 2
    exploration_noise: float = 0.1  # deviations, on the action box as scaled to ±1
    target_noise: float = 0.2
    target_noise_clip: float = 0.5

    def networks(self):
        size = self.actions.num_outputs
        twins = self.make_model(Ensemble(Critic(self.torso)), critic=True, inputs=[jnp.zeros(size)])
        return {"actor": WithHead(self.torso, nn.Dense(size)), "critic": twins}

    def updates(self):
        actor = Update("actor", self.actor_loss, every=self.policy_delay)
        return [Update("critic", self.critic_loss), actor]

    def best_action(self, weights, observation):
        return jnp.tanh(self.models["actor"](weights, observation))

    def act(self, weights, key, carry, observation, mask):
        return carry, self.actions.to_env(self.best_action(weights, observation)), None

    def explore(self, state, key, carry, view):
        action = self.best_action(state, view.observation)
        action += self.exploration_noise * jax.random.normal(key, action.shape)
        return carry, self.actions.to_env(action), None

    def critic_loss(self, params, state, batch):
        critics, limit = self.models["critic"], self.target_noise_clip

        def errors(step):
            action = self.best_action(state.target_weights, step.next_observation)
            noise = self.target_noise * jax.random.normal(step.key, action.shape)
            action = jnp.clip(action + jnp.clip(noise, -limit, limit), -1, 1)
            future = critics(state.target_weights, step.next_observation, action).min()
            taken = self.actions.from_env(step.action)
            q_values = critics(Weights(params, state.normalizer), step.observation, taken)
            return q_values - (step.reward + step.discount * future)

        return jnp.square(jax.vmap(errors)(batch)).sum(axis=1), {}

    def actor_loss(self, params, state, batch):
        weights = Weights(params, state.normalizer)

        def value(observation):
            action = self.best_action(weights, observation)
            return self.models["critic"](weights, observation, action)[0]

        return -jax.vmap(value)(batch.observation), {}
