"""Soft actor-critic (Haarnoja and others, 2018)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Finite, Natural, Positive
from jaxrl._checks.refusals import refuse
from jaxrl._checks.shapes import check_shapes
from jaxrl._trees import is_known
from jaxrl.agents.base import Weights
from jaxrl.agents.continuous import ContinuousOffPolicy, twin_error
from jaxrl.agents.offpolicy import OffPolicyState, Update
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.model import over_batch
from jaxrl.core.description import static
from jaxrl.losses import quantile_loss
from jaxrl.networks.distributions import SquashedGaussian
from jaxrl.networks.heads import SoftActorCritic
from jaxrl.replay import Batch
from jaxrl.simulation.rollouts import View

_LOG_STD_RANGE = (-5.0, 2.0)
_HUBER_DELTA = 1.0  # of the quantile loss, as in TQC's paper
_MOST_ENTROPY = 0.6836  # of the tanh of a Gaussian, a little under a uniform draw's ln 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(ContinuousOffPolicy):
    """Soft actor-critic, for a finite Box of floats: twin critics and a learned temperature.

    An iteration is `train_frequency` vector steps and then `gradient_steps` updates. Each update
    moves the actor, the critics and the temperature at once, from one gradient. The actor and each
    critic have a copy of `network`, whose `layer_norm` is how LayerNorm is turned off. Evaluation
    takes the squashed mean.

    Attributes:
        n_step: Rewards summed in a target before it bootstraps, never across the end of an episode.
            The entropy of the steps between is left out.
        initial_temperature: The entropy's first weight.
        target_entropy: What the temperature steers the entropy to, for each number in an action,
            on the box as scaled to ±1. No policy there has more than 0.68.
        quantiles: Above 0, each critic learns so many quantiles of the return: TQC (Kuznetsov and
            others, 2020). A target pools those of both, and the actor follows their mean.
        dropped_quantiles: The highest that a target leaves out, for each critic. That curbs
            overestimates in place of the lower critic.
    """

    initial_temperature: Positive = 0.1
    target_entropy: Finite = -1.0
    quantiles: Natural = static(0)
    dropped_quantiles: Natural = static(2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.quantiles <= self.dropped_quantiles:
            raise ValueError(
                f"dropped_quantiles must be below quantiles, {self.quantiles}, got "
                f"{self.dropped_quantiles}"
            )
        entropy = self.target_entropy
        if is_known(entropy) and np.any(np.asarray(entropy) > _MOST_ENTROPY):
            refuse(
                f"target_entropy must be at most {_MOST_ENTROPY}, the most that the policy can "
                f"have for each number in an action, got {entropy}; it is usually negative"
            )

    def networks(self) -> dict[str, Any]:
        action = np.zeros(self.actions.num_outputs, np.float32)
        module = SoftActorCritic(self.torso, len(action), self.critic_only, self.quantiles)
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
        """float32[2]: each critic's value of one action, as scaled to ±1. Or [2, quantiles]."""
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
        """float32[batch]: what both critics should give for each action taken.

        With `quantiles` it has a second axis, of the returns that are kept.
        """

        def soft_value(key: jax.Array, observation: Any) -> Any:
            action, log_density = self.distribution(state, observation).sample(key)
            q_values = self.q_values(state.target_weights, observation, action)
            kept = (
                -jax.lax.top_k(-q_values.ravel(), self._kept)[0]
                if self.quantiles
                else q_values.min()
            )
            return kept - jnp.exp(state.params["log_temperature"]) * log_density

        return self._backed_up(batch, jax.vmap(soft_value)(batch.key, batch.next_observation))

    def loss(self, params: Any, state: OffPolicyState, batch: Batch) -> tuple[jax.Array, Report]:
        """The sum of three, each of which reaches only its own parameters."""
        weights = Weights(params, state.normalizer)
        fixed, log_temperature = jax.lax.stop_gradient(weights), params["log_temperature"]
        temperature = jnp.exp(fixed.params["log_temperature"])

        taken = jax.vmap(self.actions.from_env)(batch.action)
        q_values = over_batch(self.q_values, weights, batch.observation, taken)
        policy = over_batch(self.distribution, weights, batch.observation)
        action, log_density = jax.vmap(lambda x, key: x.sample(key))(policy, batch.key)
        worth = jax.vmap(self.q_values, (None, 0, 0))(fixed, batch.observation, action)
        if self.quantiles:
            errors = jax.vmap(quantile_loss, (1, None, None))(q_values, batch.target, _HUBER_DELTA)
            critic_loss, worth = errors.mean(), worth.mean(axis=(1, 2))
        else:
            critic_loss, worth = twin_error(q_values, batch.target), worth.min(axis=1)
        entropy = -jax.lax.stop_gradient(log_density).mean()

        report = {
            "critic_loss": critic_loss,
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
            check_shapes((*batch.reward.shape, *filter(None, [self._kept])), target=target)
        return target

    @property
    def _kept(self) -> int:
        """The quantiles in a target, or 0 without any."""
        return self.quantiles and 2 * (self.quantiles - self.dropped_quantiles)
