"""Soft actor-critic (Haarnoja and others, 2018)."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Finite, Positive
from jaxrl._checks.refusals import refuse
from jaxrl._checks.shapes import check_shapes
from jaxrl._trees import is_known
from jaxrl.agents.base import Weights, action_advice
from jaxrl.agents.offpolicy import OffPolicy, OffPolicyState, Update
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.model import over_batch
from jaxrl.core.env import Env
from jaxrl.networks import MLP
from jaxrl.networks.distributions import SquashedGaussian
from jaxrl.networks.heads import SoftActorCritic
from jaxrl.replay import Batch
from jaxrl.simulation.rollouts import View

_LOG_STD_RANGE = (-5.0, 2.0)
_MOST_ENTROPY = 0.6836  # of the tanh of a Gaussian, a little under a uniform draw's ln 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft actor-critic, for a finite Box of floats: twin critics and a learned temperature.

    An iteration is `train_frequency` vector steps and then `gradient_steps` updates. Each update
    moves the actor, the critics and the temperature at once, from one gradient. The actor and each
    critic have a copy of `network`, whose `layer_norm` is how LayerNorm is turned off. Evaluation
    takes the squashed mean.

    Attributes:
        gradient_steps: Updates in an iteration. Their targets all use the weights from before it.
        n_step: Rewards summed in a target before it bootstraps, never across the end of an episode.
            The entropy of the steps between is left out.
        reward_scale: Multiplies rewards for learning, and so Q. Logged returns are not scaled.
        initial_temperature: The entropy's first weight.
        target_entropy: What the temperature steers the entropy to, for each number in an action,
            on the box as scaled to ±1. No policy there has more than 0.68.
    """

    max_grad_norm: Positive = 1000.0
    reward_scale: Positive = 1.0
    initial_temperature: Positive = 0.1
    target_entropy: Finite = -1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.actions.is_continuous and self.actions.is_bounded):
            space = self.env.action_space
            raise ValueError(
                f"env has the action space {space}, and {type(self).__name__} needs a Box of "
                f"floats with finite bounds; {action_advice(space)}"
            )
        entropy = self.target_entropy
        if is_known(entropy) and np.any(np.asarray(entropy) > _MOST_ENTROPY):
            refuse(
                f"target_entropy must be at most {_MOST_ENTROPY}, the most that the policy can "
                f"have for each number in an action, got {entropy}; it is usually negative"
            )

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        network = super().default_network(env)
        return MLP((256, 256)) if isinstance(network, MLP) else network

    def networks(self) -> dict[str, Any]:
        module = SoftActorCritic(self.torso, self.actions.num_outputs, self.critic_only)
        action = np.zeros(self.actions.num_outputs, np.float32)
        return {
            "networks": self.make_model(module, critic=True, inputs=[action]),
            "log_temperature": jnp.log(jnp.float32(self.initial_temperature)),
        }

    def updates(self) -> list[Update]:
        return [Update(None, self.loss)]

    def distribution(self, weights: Weights, observation: Any) -> SquashedGaussian:
        """Over the box as scaled to ±1, for one observation."""
        mean, raw = self.models["networks"](weights, observation, method="policy")
        low, high = _LOG_STD_RANGE
        return SquashedGaussian(mean, low + (high - low) * jax.nn.sigmoid(raw + 1))

    def q_values(self, weights: Weights, observation: Any, action: jax.Array) -> Any:
        """float32[2]: each critic's value of one action, as scaled to ±1."""
        return self.models["networks"](weights, observation, action, method="q_values")

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: None
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        return carry, self.actions.to_env(self.distribution(weights, observation).mode()), {}

    def explore(
        self, state: OffPolicyState, key: jax.Array, carry: None, view: View
    ) -> tuple[None, jax.Array, None]:
        action, _ = self.distribution(state, view.observation).sample(key)
        return carry, self.actions.to_env(action), None

    def target(self, state: OffPolicyState, batch: Batch) -> jax.Array:
        """float32[batch]: what both critics should give for each action taken."""

        def soft_value(key: jax.Array, observation: Any) -> Any:
            action, log_density = self.distribution(state, observation).sample(key)
            q_values = self.q_values(state.target_weights, observation, action)
            return q_values.min() - jnp.exp(state.params["log_temperature"]) * log_density

        future = batch.discount * jax.vmap(soft_value)(batch.key, batch.next_observation)
        return batch.reward * self.reward_scale + jnp.where(batch.terminated, 0, future)

    def loss(self, params: Any, state: OffPolicyState, batch: Batch) -> tuple[jax.Array, Report]:
        """The sum of three, each of which reaches only its own parameters."""
        weights = Weights(params, state.normalizer)
        fixed, log_temperature = jax.lax.stop_gradient(weights), params["log_temperature"]
        temperature = jnp.exp(fixed.params["log_temperature"])

        taken = jax.vmap(self.actions.from_env)(batch.action)
        q_values = over_batch(self.q_values, weights, batch.observation, taken)
        policy = over_batch(self.distribution, weights, batch.observation)
        action, log_density = jax.vmap(lambda x, key: x.sample(key))(policy, batch.key)
        worth = jax.vmap(self.q_values, (None, 0, 0))(fixed, batch.observation, action).min(axis=1)
        entropy = -jax.lax.stop_gradient(log_density).mean()

        report = {
            "critic_loss": 0.5 * jnp.square(q_values - batch.target[:, None]).sum(axis=1).mean(),
            "actor_loss": (temperature * log_density - worth).mean(),
            "mean_q": q_values.mean(),
            "entropy": entropy,
            "temperature": temperature,
        }
        # Its value is 0, since only its gradient means anything.
        excess = entropy - self.target_entropy * self.actions.num_outputs
        steering = (log_temperature - fixed.params["log_temperature"]) * excess
        return report["critic_loss"] + report["actor_loss"] + steering, report

    def targets(self, state: OffPolicyState, batch: Batch) -> jax.Array:
        target = self.target(state, batch)
        if type(self).loss is SAC.loss:  # a loss of one's own may take any target
            check_shapes(batch.reward.shape, target=target)
        return target
