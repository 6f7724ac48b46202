"""An advantage actor-critic with memory: how it acts, and its loss."""

import abc
import dataclasses
import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Weights
from jaxrl.agents.optimization import GradientAgent, Report, mean_share
from jaxrl.core.description import record, static
from jaxrl.core.feedback import action_reward_vector
from jaxrl.core.fields import Count, Fraction, NonNegative, Positive
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.heads import RecurrentActorCritic
from jaxrl.replay import Frame
from jaxrl.returns import lambda_returns


@record
class Recall:
    """What the policy carries from one step to the next."""

    memory: jax.Array  # float32[memory_size]
    action: jax.Array  # int32[]
    reward: jax.Array  # float32[]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecurrentAgent(GradientAgent):
    """Evaluation samples from the policy: a greedy one gets stuck where it cannot see everything.

    Attributes:
        rollout_steps: Vector steps in an iteration.
        memory_size: The width of the GRU.
        gae_lambda: 0 for one-step advantages, up to 1 for whole returns.
        entropy_weight, value_weight: The weights of those two terms in the loss.
    """

    max_grad_norm: Positive = 0.5
    rollout_steps: Count = static(20)
    memory_size: Count = static(64)
    gae_lambda: Fraction = 1.0
    entropy_weight: NonNegative = 0.01
    value_weight: NonNegative = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self._num_actions  # raises for any other action space

    @property
    @abc.abstractmethod
    def _model(self) -> RecurrentActorCritic: ...

    @property
    def steps_per_iteration(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def initial_carry(self) -> Recall:
        return Recall(jnp.zeros(self.memory_size, jnp.float32), jnp.int32(0), jnp.float32(0))

    def observe_reward(self, carry: Recall, reward: jax.Array) -> Recall:
        return replace(carry, reward=jnp.asarray(reward, jnp.float32))

    def act(
        self, weights: Weights, key: jax.Array, carry: Recall, observation: Any, mask: Any
    ) -> tuple[Recall, jax.Array, dict[str, jax.Array]]:
        memory = self._remember(weights, carry, self._features(weights, observation))
        logits, value = self._call(weights, "heads", memory)
        action = Categorical.of(logits, self._mask(mask)).sample(key)
        return Recall(memory, action, jnp.float32(0)), action, {"value": value}

    def _actor_critic_loss(
        self, weights: Weights, memory: jax.Array, frames: Frame
    ) -> tuple[jax.Array, Report]:
        """Over frames, `[time, rows]`, with `(mask, V(next))` as signal, from `memory` on."""
        masks, next_values = frames.signal
        previous = frames.previous_action, frames.previous_reward
        forgets = frames.done | ~frames.valid
        memories = self._unroll(weights, memory, frames.observation, *previous, forgets)
        logits, values = self._call(weights, "heads", memories)
        policy, mean = Categorical.of(logits, self._mask(masks)), mean_share(frames.valid)
        endings = frames.terminated, frames.truncated
        errors = (
            lambda_returns(frames.reward, *endings, next_values, self.gamma, self.gae_lambda)
            - values
        )
        report = {
            "policy_loss": -mean(
                policy.log_probability(frames.action) * jax.lax.stop_gradient(errors)
            ),
            "value_loss": mean(0.5 * jnp.square(errors)),
            "entropy": mean(policy.entropy()),
        }
        loss = report["policy_loss"] + self.value_weight * report["value_loss"]
        return loss - self.entropy_weight * report["entropy"], report

    def _unroll(
        self, weights: Weights, memory: jax.Array, observations: Any, *previous: jax.Array
    ) -> jax.Array:
        """The memory after each observation. `previous` are actions, rewards and when to forget."""
        features = self._feature_grid(weights, observations)

        def step(memory: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            features, action, reward, forgets = inputs
            memory = jax.vmap(self._remember, (None, 0, 0))(
                weights, Recall(memory, action, reward), features
            )
            return jnp.where(forgets[:, None], 0, memory), memory

        return jax.lax.scan(step, memory, (features, *previous))[1]

    def _call(self, weights: Weights, method: str, *inputs: Any) -> Any:
        return self._apply(self._model, weights.params, *inputs, method=method)

    def _features(self, weights: Weights, observation: Any) -> Any:
        return self._call(weights, "features", self._inputs(weights.normalizer, observation))

    def _feature_grid(self, weights: Weights, observations: Any) -> Any:
        return jax.vmap(jax.vmap(functools.partial(self._features, weights)))(observations)

    def _remember(self, weights: Weights, carry: Recall, features: jax.Array) -> Any:
        previous = self._previous(carry.action, carry.reward)
        return self._call(weights, "remember", carry.memory, features, previous)

    def _previous(self, action: jax.Array, reward: jax.Array) -> jax.Array:
        return action_reward_vector(self.env.action_space, action, reward)
