"""Parallelised Q-learning (Gallici and others, 2024)."""

import dataclasses
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, Positive
from jaxrl.agents.base import AgentState, ValueMeaning, Weights
from jaxrl.agents.onpolicy import OnPolicy
from jaxrl.agents.parts.averages import masked_means
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.minibatches import on_policy
from jaxrl.agents.parts.model import over_batch
from jaxrl.agents.parts.scheduling import value_at
from jaxrl.core.description import static
from jaxrl.core.env import Env
from jaxrl.exploration import epsilon_greedy, greedy, linear_schedule
from jaxrl.losses import action_value, td_target
from jaxrl.networks.heads import QNetwork
from jaxrl.returns import lambda_returns
from jaxrl.simulation.rollouts import Step, View
from jaxrl.statistics.counter import Clock
from jaxrl.statistics.metrics import Metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQN(OnPolicy):
    """Q(λ) on fresh rollouts, with neither replay nor a target network.

    LayerNorm in the network is what keeps it stable; the default networks have it.

    Attributes:
        td_lambda: 0 for one-step targets, up to 1 for whole returns.
        epsilon_start: The chance of a uniform action at the start. Each instance has its own coin.
        epsilon_end: That chance once it has fallen, linearly.
        epsilon_fraction: The fraction of the run over which it falls.
        epsilon: In place of those three: a number, or a schedule of the environment steps.
        dueling: Whether Q is split into a state value and advantages.
        reward_scale: Multiplies rewards for learning, and so Q. Logged returns are not scaled.
    """

    learning_rate_decay: Fraction = 0.95
    rollout_steps: Count = static(16)
    epochs: Count = static(2)
    td_lambda: Fraction = 0.9
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Fraction = 0.1
    epsilon: Fraction | None = None
    dueling: bool = static(False)
    reward_scale: Positive = 1.0

    schedulable: ClassVar[Mapping[str, str | None]] = {"epsilon": None}
    holds_normalizer: ClassVar[bool] = False
    latest_metrics: ClassVar[tuple[str, ...]] = ("epsilon", "score")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_discrete_action()

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        return super().default_network(env).clone(layer_norm=True)

    @property
    def value_meaning(self) -> ValueMeaning:
        return replace(super().value_meaning, q_scale=self.reward_scale)

    def networks(self) -> QNetwork:
        return QNetwork(self.torso, self.num_actions, self.dueling, self.cell)

    def q_values(self, weights: Weights, observation: Any) -> jax.Array:
        """float32[actions], for one observation, or with memory for what `recall.step` gives.

        The agent's state serves as `weights`.
        """
        q_values: jax.Array = self.model(weights, observation)
        return q_values

    def act(
        self, weights: Weights, key: jax.Array, carry: Any, observation: Any, mask: Any
    ) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        carry, seen = self.recall.step(weights, carry, observation)
        q_values = self.q_values(weights, seen)
        return carry, greedy(q_values, self.mask(mask)), {"q_values": q_values}

    def exploration_rate(self, clock: Clock) -> jax.Array:
        """float32[]: the chance of a uniform action."""
        if self.epsilon is not None:
            return jnp.asarray(value_at(self.epsilon, clock), jnp.float32)
        schedule = self.epsilon_start, self.epsilon_end, self.epsilon_fraction
        return linear_schedule(*schedule, clock.progress)

    def explore(
        self, state: AgentState, key: jax.Array, carry: Any, view: View
    ) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        carry, seen = self.recall.step(state, carry, view.observation)
        q_values = self.q_values(state, seen)
        action = epsilon_greedy(key, q_values, self.exploration_rate(state.clock), view.mask)
        return carry, action, {"value": td_target(0.0, 1.0, q_values, view.mask)}

    def record(self, state: AgentState, step: Step) -> tuple[AgentState, Step]:
        return state, replace(on_policy(self, step), action_mask=None)

    def loss(self, params: Any, state: AgentState, batch: Any) -> tuple[jax.Array, Report]:
        """Half the mean squared error, on a batch of `(step, target)`."""
        step, target = batch
        weights = Weights(params, state.normalizer)
        seen = self.recall.replay(weights, step, self.rollout_steps)
        q_values = over_batch(self.q_values, weights, seen)
        chosen = action_value(q_values, step.action)
        terms = {"loss": 0.5 * jnp.square(chosen - target), "mean_q": chosen}
        report = masked_means(terms, step.valid)
        return report.pop("loss"), report

    def targets(self, state: AgentState, rollout: Step) -> jax.Array:
        """float32[time, rows]: λ-returns of the best legal actions' values."""

        def best_value(seen: Any, mask: Any) -> jax.Array:
            return td_target(0.0, 1.0, self.q_values(state, seen), mask)

        following = self.next_values(state, rollout, best_value)
        rewards, ends = rollout.reward * self.reward_scale, (rollout.terminated, rollout.truncated)
        return lambda_returns(rewards, *ends, following, self.gamma, self.td_lambda)

    def learn(self, key: jax.Array, state: AgentState, rollout: Step) -> tuple[AgentState, Metrics]:
        state, metrics = super().learn(key, state, rollout)
        epsilon = self.exploration_rate(state.clock.rewind(self.num_envs))
        return state, metrics | {"epsilon": epsilon}
