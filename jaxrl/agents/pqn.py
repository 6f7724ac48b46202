"""Parallelised Q-learning (Gallici and others, 2024)."""

import dataclasses
from dataclasses import replace
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, Positive
from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, Weights
from jaxrl.agents.collect import Step, View
from jaxrl.agents.experience import Minibatches, on_policy
from jaxrl.agents.learning import Model, Report, masked_mean, over_batch
from jaxrl.agents.memory import Memory
from jaxrl.core.description import static
from jaxrl.core.env import Env
from jaxrl.core.seeds import Seeds, stream
from jaxrl.exploration import epsilon_greedy, greedy, linear_schedule
from jaxrl.losses import action_value, td_target
from jaxrl.networks.heads import QNetwork
from jaxrl.returns import lambda_returns
from jaxrl.statistics.counter import Clock
from jaxrl.statistics.metrics import Metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQN(Algorithm):
    """Q(λ) on fresh rollouts, with neither replay nor a target network.

    LayerNorm in the network is what keeps it stable; the default networks have it.

    Attributes:
        rollout_steps: Vector steps in an iteration.
        epochs: Passes over each rollout.
        batch_size: Transitions in each update. It must divide the rollout.
        td_lambda: 0 for one-step targets, up to 1 for whole returns.
        epsilon_start: The chance of a uniform action at the start. Each instance has its own coin.
        epsilon_end: That chance once it has fallen, linearly.
        epsilon_fraction: The fraction of the run over which it falls.
        dueling: Whether Q is split into a state value and advantages.
        reward_scale: Multiplies rewards for learning, and so Q. Logged returns are not scaled.
        memory: `"gru"` or `"lstm"` puts that cell after `network`. Or a cell of your own, as a
            `flax.linen.RNNCellBase` or its `package.module:Class`. A minibatch is then whole
            sequences of `rollout_steps`, which is as far back as a gradient reaches.
        memory_size: The cell's width.
    """

    learning_rate_decay: Fraction = 0.95
    rollout_steps: Count = static(16)
    epochs: Count = static(2)
    batch_size: Count = static(256)
    td_lambda: Fraction = 0.9
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Fraction = 0.1
    dueling: bool = static(False)
    reward_scale: Positive = 1.0
    memory: Any = static("none")
    memory_size: Count = static(64)

    holds_normalizer: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.num_actions, self.minibatches  # each raises for settings that it cannot take

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        return super().default_network(env).clone(layer_norm=True)

    @property
    def rollout_length(self) -> int:
        return self.rollout_steps

    @property
    def minibatches(self) -> Minibatches:
        length = 1 if self.cell is None else self.rollout_steps
        return Minibatches(
            self.envs.num_rows * self.rollout_steps, self.batch_size, self.epochs, length
        )

    @property
    def split_sizes(self) -> dict[str, int]:
        return {"num_envs": self.num_envs} | self.minibatches.split_sizes

    @property
    def cell(self) -> Any:
        return Memory.cell(self.memory, self.memory_size)

    @property
    def recall(self) -> Memory:
        return Memory(self.model)

    @property
    def initial_carry(self) -> Any:
        return self.recall.initial_carry

    @property
    def model(self) -> Model:
        return self.make_model(QNetwork(self.torso, self.num_actions, self.dueling, self.cell))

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

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> AgentState:
        seeds = Seeds.of(key)
        return self.start(seeds, total_steps, self.recall.init(stream(seeds.agent, "network")))

    def exploration_rate(self, clock: Clock) -> jax.Array:
        """float32[]: the chance of a uniform action."""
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
        loss = masked_mean(0.5 * jnp.square(chosen - target), step.valid)
        return loss, {"mean_q": masked_mean(chosen, step.valid)}

    def learn(self, key: jax.Array, state: AgentState, rollout: Step) -> tuple[AgentState, Metrics]:
        def value(observation: Any, mask: Any, carry: Any = None) -> jax.Array:
            seen = self.recall.step(state, carry, observation)[1]
            return td_target(0.0, 1.0, self.q_values(state, seen), mask)

        targets = lambda_returns(
            rollout.reward * self.reward_scale,
            rollout.terminated,
            rollout.truncated,
            self.minibatches.successor_values(self, state, value, rollout),
            self.gamma,
            self.td_lambda,
        )
        optimizer = self.make_optimizer(self.progress_before_rollout(state))
        state, metrics = self.minibatches.fit(key, state, self.loss, optimizer, (rollout, targets))
        return state, metrics | {
            "epsilon": self.exploration_rate(state.clock.rewind(self.num_envs))
        }
