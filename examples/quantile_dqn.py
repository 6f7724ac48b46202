"""Quantile-regression DQN (Dabney and others, 2018), on the base of agents with replay.

jaxrl train examples/quantile_dqn.toml
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl import agents, exploration
from jaxrl.networks import WithHead


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuantileDQN(jaxrl.OffPolicy):
    num_quantiles: int = jaxrl.static(16)
    capacity: int = jaxrl.static(100_000)
    batch_size: int = jaxrl.static(128)
    gradient_steps: int = jaxrl.static(1)
    learning_starts: int = 1_000
    tau: float = 0.05
    epsilon_end: float = 0.05
    huber_delta: float = 1.0

    def networks(self):
        return WithHead(self.torso, nn.Dense(self.num_actions * self.num_quantiles))

    def updates(self):
        return [agents.Update(None, self.loss)]

    def quantiles(self, weights, observation):
        return self.model(weights, observation).reshape(self.num_actions, self.num_quantiles)

    def act(self, weights, key, carry, observation, mask):
        q_values = self.quantiles(weights, observation).mean(axis=-1)
        return carry, exploration.greedy(q_values, self.mask(mask)), {"q_values": q_values}

    def explore(self, state, key, carry, view):
        epsilon = exploration.linear_schedule(1.0, self.epsilon_end, 0.1, state.clock.progress)
        q_values = self.quantiles(state, view.observation).mean(axis=-1)
        return carry, exploration.epsilon_greedy(key, q_values, epsilon, view.mask), None

    def loss(self, params, state, batch):
        def one(step):
            following = self.quantiles(state.target_weights, step.next_observation)
            best = exploration.greedy(following.mean(axis=-1), step.next_action_mask)
            targets = step.reward + step.discount * following[best]
            weights = agents.Weights(params, state.normalizer)
            quantiles = self.quantiles(weights, step.observation)[step.action]
            errors = targets - quantiles[:, None]
            levels = (jnp.arange(self.num_quantiles)[:, None] + 0.5) / self.num_quantiles
            asymmetry = jnp.abs(levels - (errors < 0))
            losses = asymmetry * optax.huber_loss(errors, delta=self.huber_delta)
            return losses.mean(axis=1).sum(), quantiles.mean()

        losses, q_values = jax.vmap(one)(batch)
        return losses, {"mean_q": q_values.mean()}
