"""Deep Q-learning (Mnih and others, 2015)."""

import dataclasses
import functools
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, Natural, NonNegative, Positive
from jaxrl._checks.shapes import check_shapes
from jaxrl._compute.hashing import fold
from jaxrl.agents.algorithm import Algorithm, check_tau
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, Weights
from jaxrl.agents.collect import Step, View
from jaxrl.agents.experience import Batch, Replay
from jaxrl.agents.experience.replay import rekeyed
from jaxrl.agents.experience.storage import StorageMode
from jaxrl.agents.learning import Model, Report, over_batch, update_target
from jaxrl.core.description import record, static
from jaxrl.core.per_env import per_env
from jaxrl.core.seeds import Seeds, stream
from jaxrl.exploration import epsilon_greedy, greedy, linear_schedule
from jaxrl.losses import action_value, td_loss, td_target
from jaxrl.networks.heads import QNetwork
from jaxrl.replay import Prioritized, Uniform
from jaxrl.statistics.counter import Clock
from jaxrl.statistics.metrics import Metrics


@record
class DQNState(AgentState):
    target_params: Any
    vector_steps: jax.Array  # uint32[]: it only paces exploration and the target, so it may wrap
    exploration_key: jax.Array  # key[]: fixed, and folded with the time
    replay: Any = per_env(axis=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(Algorithm):
    """Deep Q-learning with a target network and circular replay.

    An iteration is `train_frequency` vector steps and then `gradient_steps` updates. Counts of
    steps are environment transitions.

    Attributes:
        capacity: Transitions kept in replay, rounded down to whole vector steps.
        learning_starts: Actions are uniform up to this step, and updates begin after it.
        batch_size: Transitions in each update.
        train_frequency: Vector steps in an iteration.
        gradient_steps: Updates in an iteration.
        tau: How far the target network moves towards the online one; 1 copies it.
        target_interval: Steps between those moves, rounded down to whole vector steps.
        epsilon_start: The chance of a uniform action at the start. Each instance has its own coin.
        epsilon_end: That chance once it has fallen, linearly.
        epsilon_fraction: The fraction of the run over which it falls.
        dueling: Whether Q is split into a state value and advantages.
        reward_scale: Multiplies rewards for learning, and so Q. Logged returns are not scaled.
        exploration_hold: Vector steps for which an instance keeps its ε coin and its random action.
            Above 1 it repeats that action, which reaches further: MountainCar needs that.
        huber_delta: The TD error beyond which the loss grows only linearly; 0 for a squared loss.
            A limit makes large rewards safer, but underrates rare, large errors: at 1, CartPole's
            falls count for so little that it is not learned.
        double: Whether the online network chooses the action that the target network values.
        n_step: Rewards summed in a target before it bootstraps, never across an ending.
        prioritized: Whether transitions are drawn by their last absolute TD error. Priorities
            change, and importance weights are normalised, once an iteration.
        priority_exponent: The α to which that error is raised.
        importance_start: The exponent β of importance weights rises from this to 1 over the run.
        storage: Whether replay keeps `"states"`, and observes them when it samples, or
            `"observations"`. Both learn the same; `"auto"` takes the smaller.
    """

    learning_rate_decay: Fraction = 0.95
    capacity: Count = static(100_000)
    learning_starts: Natural = 1_000
    batch_size: Count = static(128)
    train_frequency: Count = static(1)
    gradient_steps: Count = static(1)
    tau: Fraction = 1.0
    target_interval: Count = 1_000
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Fraction = 0.1
    dueling: bool = static(False)
    reward_scale: Positive = 1.0
    exploration_hold: Count = 1
    huber_delta: NonNegative = 0.0
    double: bool = static(False)
    n_step: Count = static(1)
    prioritized: bool = static(False)
    priority_exponent: Fraction = 0.6
    importance_start: Fraction = 0.4
    storage: StorageMode = static("auto")

    holds_normalizer: ClassVar[bool] = False
    _learning_branch: ClassVar[int] = 1  # stored runs go on with the batches of this stream

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tau(self.tau)
        _ = self.num_actions, self.replay  # each raises for settings that it cannot take

    @property
    def rollout_length(self) -> int:
        return self.train_frequency

    @property
    def buffer(self) -> Uniform:
        if self.prioritized:
            return Prioritized(self.capacity, self.envs.num_rows, exponent=self.priority_exponent)
        return Uniform(self.capacity, self.envs.num_rows)

    @functools.cached_property
    def replay(self) -> Replay:
        return Replay(
            self,
            self.buffer,
            batch_size=self.batch_size,
            gamma=self.gamma,
            gradient_steps=self.gradient_steps,
            learning_starts=self.learning_starts,
            n_step=self.n_step,
            importance_start=self.importance_start,
            storage=self.storage,
        )

    @property
    def model(self) -> Model:
        return self.make_model(QNetwork(self.torso, self.num_actions, self.dueling))

    def q_values(self, weights: Weights, observation: Any) -> jax.Array:
        """float32[actions], for one observation. The agent's state serves as `weights`."""
        q_values: jax.Array = self.model(weights, observation)
        return q_values

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: Any
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        q_values = self.q_values(weights, observation)
        return carry, greedy(q_values, self.mask(mask)), {"q_values": q_values}

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> DQNState:
        seeds = Seeds.of(key)
        params = self.model.init(stream(seeds.agent, "network"))
        return DQNState(
            **vars(self.start(seeds, total_steps, params)),
            target_params=jax.tree.map(jnp.copy, params),  # donation needs its own buffers
            vector_steps=jnp.uint32(0),
            exploration_key=stream(seeds.agent, "exploration"),
            replay=self.replay.init(),
        )

    def exploration_rate(self, clock: Clock) -> jax.Array:
        """float32[]: the chance of a uniform action, which is 1 during the warm-up."""
        schedule = self.epsilon_start, self.epsilon_end, self.epsilon_fraction
        is_warming_up = clock.steps.clipped() < jnp.uint32(self.learning_starts)
        return jnp.where(is_warming_up, 1, linear_schedule(*schedule, clock.progress))

    def explore(
        self, state: DQNState, key: jax.Array, carry: None, view: View
    ) -> tuple[None, jax.Array, None]:
        # Its own key follows the time, so that it can stay the same for `exploration_hold` steps.
        period = state.vector_steps // jnp.uint32(self.exploration_hold)
        key = fold(fold(state.exploration_key, period), view.row)
        q_values = self.q_values(state, view.observation)
        return (
            carry,
            epsilon_greedy(key, q_values, self.exploration_rate(state.clock), view.mask),
            None,
        )

    def record(self, state: DQNState, step: Step) -> tuple[DQNState, None]:
        vector_steps = state.vector_steps + 1
        is_due = (
            vector_steps % jnp.maximum(jnp.uint32(self.target_interval) // self.num_envs, 1) == 0
        )
        target_params = update_target(state.params, state.target_params, self.tau, is_due)
        state = replace(state, target_params=target_params, vector_steps=vector_steps)
        return self.replay.add(state, step), None

    def target(self, params: Any, state: DQNState, batch: Batch) -> jax.Array:
        """float32[batch]: what Q of each action taken should be. No gradient passes through it.

        `params` are the online network's, at this update.
        """

        def next_q_values(params: Any) -> jax.Array:
            weights = Weights(params, state.normalizer)
            return jax.vmap(self.q_values, (None, 0))(weights, batch.next_observation)

        return td_target(
            batch.reward * self.reward_scale,
            batch.discount,
            next_q_values(state.target_params),
            batch.next_action_mask,
            selector=next_q_values(params) if self.double else None,
        )

    def loss(
        self, params: Any, state: DQNState, batch: Batch, target: jax.Array
    ) -> tuple[jax.Array, Report]:
        """float32[batch], and a report whose `td_errors` set the priorities."""
        q_values = over_batch(self.q_values, Weights(params, state.normalizer), batch.observation)
        chosen = action_value(q_values, batch.action)
        report = {"mean_q": chosen.mean(), "td_errors": target - chosen}
        return td_loss(q_values, batch.action, target, self.huber_delta) * batch.weight, report

    def learn(self, key: jax.Array, state: DQNState, rollout: None) -> tuple[DQNState, Metrics]:
        # Targets that do not read the online network are worked out for several batches at once.
        is_fixed = type(self).target is DQN.target and not self.double

        def with_target(params: Any, batch: Batch) -> Batch:
            target = self.target(jax.lax.stop_gradient(params), state, batch)
            if type(self).loss is DQN.loss:  # a loss of one's own may take any target
                check_shapes(batch.reward.shape, target=target)
            return replace(batch, extras=jax.lax.stop_gradient(target))

        def loss(params: Any, state: DQNState, batch: Batch) -> tuple[jax.Array, Report]:
            if not is_fixed:
                target = with_target(params, rekeyed(batch, 0)).extras
                batch = replace(rekeyed(batch, 1), extras=target)
            return self.loss(params, state, batch, batch.extras)

        prepare = functools.partial(with_target, None) if is_fixed else None
        optimizer = self.make_optimizer(state.clock.progress)
        state, metrics = self.replay.fit(key, state, loss, optimizer, prepare)
        return state, metrics | {
            "epsilon": self.exploration_rate(state.clock.rewind(self.num_envs))
        }
