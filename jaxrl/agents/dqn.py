"""Deep Q-learning (Mnih and others, 2015)."""

import dataclasses
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, Natural, NonNegative, Positive
from jaxrl._checks.shapes import check_shapes
from jaxrl._compute.hashing import fold
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, ValueMeaning, Weights
from jaxrl.agents.dqn_update import QFunction, q_loss, q_target, quantile_q_loss, quantile_target
from jaxrl.agents.offpolicy import OffPolicy, OffPolicyState, Update
from jaxrl.agents.parts.gradients import Report, update_target
from jaxrl.agents.parts.replay import Replay, rekeyed
from jaxrl.agents.parts.scheduling import value_at
from jaxrl.core.description import record, static
from jaxrl.core.seeds import Seeds, stream
from jaxrl.exploration import epsilon_greedy, greedy, linear_schedule
from jaxrl.networks.heads import QNetwork
from jaxrl.replay import Batch, Prioritized, Uniform
from jaxrl.simulation.rollouts import Step, View
from jaxrl.statistics.counter import Clock
from jaxrl.statistics.metrics import Metrics


@record
class DQNState(OffPolicyState):
    vector_steps: jax.Array  # uint32[]: it only paces exploration and the target, so it may wrap
    exploration_key: jax.Array  # key[]: fixed, and folded with the time


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(OffPolicy):
    """Deep Q-learning with a target network and circular replay.

    An iteration is `train_frequency` vector steps and then `gradient_steps` updates. Counts of
    steps are environment transitions.

    Attributes:
        gradient_steps: Updates in an iteration.
        tau: How far the target network moves towards the online one; 1 copies it.
        target_interval: Steps between the target's moves, rounded down to whole vector steps.
        epsilon_start: The chance of a uniform action at the start. Each instance has its own coin.
        epsilon_end: That chance once it has fallen, linearly.
        epsilon_fraction: The fraction of the run over which it falls.
        epsilon: In place of those three: a number, or a schedule of the environment steps.
        dueling: Whether Q is split into a state value and advantages.
        reward_scale: Multiplies rewards for learning, and so Q. Logged returns are not scaled.
        exploration_hold: Vector steps for which an instance keeps its ε coin and its random action.
            Above 1 it repeats that action, which reaches further: MountainCar needs that.
        huber_delta: The TD error beyond which the loss grows only linearly; 0 for a squared loss.
            A limit makes large rewards safer, but underrates rare, large errors: at 1, CartPole's
            falls count for so little that it is not learned.
        double: Whether the online network chooses the action that the target network values.
        prioritized: Whether transitions are drawn by their last absolute TD error. Priorities
            change, and importance weights are normalised, once an iteration.
        priority_exponent: The α to which that error is raised.
        importance_start: The exponent β of importance weights rises from this to 1 over the run.
        importance_exponent: In place of that line: a number, or a schedule.
        quantiles: Above 0, it learns so many quantiles of each action's return, and acts on their
            mean: QR-DQN (Dabney and others, 2018). A `huber_delta` of 0 is then the pinball loss.
    """

    learning_rate_decay: Fraction = 0.95
    capacity: Count = static(100_000)
    learning_starts: Natural = 1_000
    batch_size: Count = static(128)
    gradient_steps: Count = static(1)
    tau: Fraction = 1.0
    target_interval: Count = 1_000
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Fraction = 0.1
    epsilon: Fraction | None = None
    dueling: bool = static(False)
    reward_scale: Positive = 1.0
    exploration_hold: Count = 1
    huber_delta: NonNegative = 0.0
    double: bool = static(False)
    prioritized: bool = static(False)
    priority_exponent: Fraction = 0.6
    importance_start: Fraction = 0.4
    importance_exponent: Fraction | None = None
    quantiles: Natural = static(0)

    schedulable: ClassVar[Mapping[str, str | None]] = {"epsilon": None, "importance_exponent": None}
    explores_warm_up: ClassVar[bool] = True
    latest_metrics: ClassVar[tuple[str, ...]] = ("epsilon", "score")
    _learning_branch: ClassVar[int] = 1  # stored runs go on with the batches of this stream

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_discrete_action()

    def networks(self) -> QNetwork:
        return QNetwork(self.torso, self.num_actions, self.dueling, quantiles=self.quantiles)

    def updates(self) -> list[Update]:
        return [Update(None, self._loss_with_target)]

    @property
    def buffer(self) -> Uniform:
        if self.prioritized:
            return Prioritized(self.capacity, self.envs.num_rows, exponent=self.priority_exponent)
        return super().buffer

    @property
    def replay(self) -> Replay:
        start, exponent = self.importance_start, self.importance_exponent
        return replace(super().replay, importance_start=start, importance_exponent=exponent)

    @property
    def value_meaning(self) -> ValueMeaning:
        return replace(super().value_meaning, q_scale=self.reward_scale)

    def q_values(self, weights: Weights, observation: Any) -> jax.Array:
        """float32[actions], for one observation. The agent's state serves as `weights`."""
        outputs: jax.Array = self.model(weights, observation)
        return outputs.mean(axis=-1) if self.quantiles else outputs

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: Any
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        q_values = self.q_values(weights, observation)
        return carry, greedy(q_values, self.mask(mask)), {"q_values": q_values}

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> DQNState:
        return DQNState(
            **vars(super().init(key, total_steps)),
            vector_steps=jnp.uint32(0),
            exploration_key=stream(Seeds.of(key).agent, "exploration"),
        )

    def exploration_rate(self, clock: Clock) -> jax.Array:
        """float32[]: the chance of a uniform action, which is 1 during the warm-up."""
        schedule = self.epsilon_start, self.epsilon_end, self.epsilon_fraction
        rate = linear_schedule(*schedule, clock.progress)
        if self.epsilon is not None:
            rate = jnp.float32(value_at(self.epsilon, clock))
        warm_up = jnp.uint32(0 if self.offline else self.learning_starts)
        return jnp.where(clock.steps.clipped() < warm_up, 1, rate)

    def explore(
        self, state: DQNState, key: jax.Array, carry: None, view: View
    ) -> tuple[None, jax.Array, None]:
        # Its own key follows the time, so that it can stay the same for `exploration_hold` steps.
        period = state.vector_steps // jnp.uint32(self.exploration_hold)
        key = fold(fold(state.exploration_key, period), view.row)
        q_values, epsilon = (
            self.q_values(state, view.observation),
            self.exploration_rate(state.clock),
        )
        return carry, epsilon_greedy(key, q_values, epsilon, view.mask), None

    def record(self, state: DQNState, step: Step) -> tuple[DQNState, None]:
        vector_steps = state.vector_steps + 1
        period = jnp.maximum(jnp.uint32(self.target_interval) // self.num_envs, 1)
        is_due = vector_steps % period == 0
        target_params = update_target(state.params, state.target_params, self.tau, is_due)
        state = replace(state, target_params=target_params, vector_steps=vector_steps)
        return super().record(state, step)

    def move_targets(self, state: DQNState) -> DQNState:
        """Nothing: `record` moves the target network, every `target_interval` steps."""
        return state

    def target(self, params: Any, state: DQNState, batch: Batch) -> jax.Array:
        """float32[batch]: what Q of each action taken should be. No gradient passes through it.

        `params` are the online network's, at this update. With `quantiles` it has an axis of them.
        """
        scaled = replace(batch, reward=batch.reward * self.reward_scale)
        selector = params if self.double else None
        target = quantile_target if self.quantiles else q_target
        return target(self._q_function(state), state.target_params, scaled, selector)

    def loss(
        self, params: Any, state: DQNState, batch: Batch, target: jax.Array
    ) -> tuple[jax.Array, Report]:
        """float32[batch], and a report whose `td_errors` set the priorities."""
        loss = quantile_q_loss if self.quantiles else q_loss
        return loss(self._q_function(state), params, batch, target, self.huber_delta)

    def targets(self, state: DQNState, batch: Batch) -> Any:
        return None if self._target_reads_params else self._fixed_target(None, state, batch)

    def learn(self, key: jax.Array, state: DQNState, rollout: None) -> tuple[DQNState, Metrics]:
        state, metrics = super().learn(key, state, rollout)
        epsilon = self.exploration_rate(state.clock.rewind(self.num_envs))
        return state, metrics | {"epsilon": epsilon}

    def _q_function(self, state: DQNState) -> QFunction:
        outputs = self.model if self.quantiles else self.q_values
        return lambda params, seen: outputs(Weights(params, state.normalizer), seen)

    @property
    def _target_reads_params(self) -> bool:
        """If it cannot, the targets of several batches are worked out at once."""
        return self.double or type(self).target is not DQN.target

    def _fixed_target(self, params: Any, state: DQNState, batch: Batch) -> Any:
        target = self.target(jax.lax.stop_gradient(params), state, batch)
        if type(self).loss is DQN.loss:  # a loss of one's own may take any target
            check_shapes((*batch.reward.shape, *filter(None, [self.quantiles])), target=target)
        return jax.lax.stop_gradient(target)

    def _loss_with_target(
        self, params: Any, state: DQNState, batch: Batch
    ) -> tuple[jax.Array, Report]:
        if self._target_reads_params:
            target = self._fixed_target(params, state, rekeyed(batch, 0))
            batch = replace(rekeyed(batch, 1), target=target)
        return self.loss(params, state, batch, batch.target)
