"""Proximal policy optimisation (Schulman and others, 2017)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, NonNegative, Positive
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, ValueMeaning, Weights, action_advice
from jaxrl.agents.onpolicy import OnPolicy
from jaxrl.agents.parts.averages import explained_variance, masked_means, standardize
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.model import Model, over_batch
from jaxrl.agents.parts.reward_normalizer import RewardNormalizer
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env
from jaxrl.core.seeds import Seeds
from jaxrl.losses import clipped_policy_loss
from jaxrl.networks import MLP
from jaxrl.networks.actions import Distribution, PolicyActions
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.heads import ActorCritic
from jaxrl.returns import lambda_returns
from jaxrl.simulation.rollouts import Step, View
from jaxrl.statistics.metrics import Metrics

_KL_MARGIN = 1.5


@record
class PPOState(AgentState):
    rewards: RewardNormalizer | None  # with `normalize_rewards`


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(OnPolicy):
    """Proximal policy optimisation, for Discrete actions with masks or a Box of floats.

    Continuous actions are Gaussian, and are clipped to the box on their way to the environment.
    A `Discrete` with a shape is several independent choices. Evaluation takes the most likely
    action.

    Attributes:
        gae_lambda: 0 for one-step advantages, up to 1 for whole returns.
        clip_range: How far an action's probability may move, as a ratio, and still pay.
        value_clip_range: How far a value may move from the one at acting time; 0 for no limit.
        normalize_advantages: Whether each minibatch's advantages are standardised.
        entropy_weight: That of the entropy bonus in the loss.
        entropy_decay: The share of `entropy_weight` that is gone by the end of the run, linearly.
        value_weight: That of the value's mean squared error.
        target_kl: An iteration's updates stop at the first minibatch whose approximate KL
            divergence is over 1.5 times this; 0 for never. The skipped updates are still computed.
        reward_scale: Multiplies rewards for learning. Logged returns are not scaled.
        scale_actions: Whether the Gaussian is over the box as scaled to ±1, so that every box
            learns alike, and not in the box's own units.
        shared_network: Whether the policy and the value share `network`, or have a copy each.
            If they share it, neither sees the entries of `critic_only`.
        policy_hidden: The widths of the ReLU layers in the policy's head.
        value_hidden: Likewise for the value's.
        normalize_rewards: Whether learning divides rewards by the running deviation of discounted
            returns, and clips them to ±10. Values are then in those units.
        state_dependent_std: Whether the Gaussian's deviation is an output of the network, and not
            one learned number for each part of the action.
    """

    max_grad_norm: Positive = 0.5
    gae_lambda: Fraction = 0.95
    clip_range: Positive = 0.2
    value_clip_range: NonNegative = 0.0
    normalize_advantages: bool = static(True)
    entropy_weight: NonNegative = 0.01
    entropy_decay: Fraction = 0.0
    value_weight: NonNegative = 0.5
    target_kl: NonNegative = 0.0
    reward_scale: Positive = 1.0
    scale_actions: bool = static(True)
    shared_network: bool = static(False)
    policy_hidden: tuple[Count, ...] = static(())
    value_hidden: tuple[Count, ...] = static(())
    normalize_rewards: bool = static(False)
    state_dependent_std: bool = static(False)

    schedulable: ClassVar[Mapping[str, str | None]] = {
        "clip_range": None,
        "entropy_weight": "entropy_decay",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.normalize_advantages and self.batch_size < 2:
            raise ValueError("batch_size must be at least 2 with normalize_advantages, got 1")
        space = self.env.action_space
        if not (self.actions.is_continuous or isinstance(space, spaces.Discrete)):
            raise ValueError(
                f"env has the action space {space}, and {type(self).__name__} needs a Discrete or "
                f"a Box of floats; {action_advice(space)}"
            )
        if self.state_dependent_std and not self.actions.is_continuous:
            raise ValueError(f"state_dependent_std needs continuous actions, and env has {space}")

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        network = super().default_network(env)
        if isinstance(network, MLP):
            network = MLP((64, 64), layer_norm=False, activation="tanh")
        return network.clone(orthogonal=True)

    @property
    def actions(self) -> PolicyActions:
        return PolicyActions(self.env.action_space, self.scale_actions)

    @property
    def value_meaning(self) -> ValueMeaning:
        if self.normalize_rewards:
            raise ValueError("search needs values in known units, and normalize_rewards hides them")
        return super().value_meaning

    def networks(self) -> Model:
        module = ActorCritic(
            self.torso,
            self.actions.num_outputs,
            gaussian=self.actions.is_continuous,
            shared=self.shared_network,
            policy_hidden=self.policy_hidden,
            value_hidden=self.value_hidden,
            state_dependent_std=self.state_dependent_std,
            critic_only=self.critic_only,
            cell=self.cell,
        )
        return self.make_model(module, critic=True)

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> PPOState:
        rewards = RewardNormalizer.empty(self.envs.num_rows) if self.normalize_rewards else None
        return PPOState(**vars(super().init(key, total_steps)), rewards=rewards)

    def predict(
        self, weights: Weights, observation: Any, mask: Any = None
    ) -> tuple[Distribution, jax.Array]:
        """The action distribution and the value, for one observation or `recall.step`'s result."""
        outputs, log_std, value = self.model(weights, observation)
        return self.actions.distribution(outputs, log_std, self.mask(mask)), value

    def act(
        self, weights: Weights, key: jax.Array, carry: Any, observation: Any, mask: Any
    ) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        carry, seen = self.recall.step(weights, carry, observation)
        distribution, value = self.predict(weights, seen, mask)
        extras = {"value": value / self.reward_scale}
        if isinstance(distribution, Categorical):
            extras["logits"] = distribution.log_probabilities
        return carry, self.actions.to_env(distribution.mode()), extras

    def explore(
        self, state: AgentState, key: jax.Array, carry: Any, view: View
    ) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        carry, seen = self.recall.step(state, carry, view.observation)
        distribution, value = self.predict(state, seen, view.mask)
        action = distribution.sample(key)  # learning needs it as drawn, before any clip
        log_probability = distribution.log_probability(action)
        extras = {"action": action, "log_probability": log_probability, "value": value}
        return carry, self.actions.to_env(action), extras

    def targets(self, state: AgentState, rollout: Step) -> jax.Array:
        """float32[time, rows]: λ-returns, from which `loss` takes the advantages."""
        following = self.next_values(state, rollout, lambda seen, _: self.predict(state, seen)[1])
        rewards, ends = rollout.reward * self.reward_scale, (rollout.terminated, rollout.truncated)
        return lambda_returns(rewards, *ends, following, self.gamma, self.gae_lambda)

    def loss(self, params: Any, state: AgentState, batch: Any) -> tuple[jax.Array, Report]:
        """The clipped objective with value and entropy terms, on a batch of `(step, return)`."""
        step, returns = batch
        old, valid = step.extras, True if step.valid is None else step.valid
        advantages = returns - old["value"]
        if self.normalize_advantages:
            advantages = standardize(advantages, step.valid)

        weights = Weights(params, state.normalizer)
        seen = self.recall.replay(weights, step, self.rollout_steps)
        policy, values = over_batch(self.predict, weights, seen, step.action_mask)
        log_probabilities = policy.log_probability(old["action"])
        log_ratios = jnp.where(valid, log_probabilities - old["log_probability"], 0)
        reach = jnp.where(self.value_clip_range > 0, jnp.float32(self.value_clip_range), jnp.inf)
        values = old["value"] + jnp.clip(values - old["value"], -reach, reach)
        terms = {
            "policy_loss": clipped_policy_loss(log_ratios, advantages, self.clip_range),
            "value_loss": jnp.square(values - returns),
            "entropy": policy.entropy(),
            "kl": jnp.expm1(log_ratios) - log_ratios,
            "clip_fraction": jnp.float32(jnp.abs(jnp.expm1(log_ratios)) > self.clip_range),
        }
        report = masked_means(terms, step.valid)
        loss = report["policy_loss"] + self.value_weight * report["value_loss"]
        left = 1 - self.entropy_decay * self.progress_before_rollout(state)
        return loss - left * self.entropy_weight * report["entropy"], report

    def learn(self, key: jax.Array, state: PPOState, rollout: Step) -> tuple[PPOState, Metrics]:
        def is_too_far(report: Report) -> jax.Array:
            return (report["kl"] > _KL_MARGIN * self.target_kl) & (self.target_kl > 0)

        rewards = rollout.reward
        if state.rewards is not None:
            normalizer, rewards = state.rewards(rollout, self.gamma)
            state = dataclasses.replace(state, rewards=normalizer)
        returns = self.targets(state, dataclasses.replace(rollout, reward=rewards))
        state, metrics = self.fit(key, state, rollout, returns, is_too_far)
        explained = explained_variance(rollout.extras["value"], returns, rollout.valid)
        return state, metrics | {"explained_variance": explained}

    def _drop_episodes(self, state: PPOState, rows: jax.Array) -> PPOState:
        return dataclasses.replace(state, rewards=state.rewards and state.rewards.dropping(rows))
