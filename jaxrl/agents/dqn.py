"""Deep Q-learning."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, Weights
from jaxrl.agents.optimization import GradientAgent
from jaxrl.agents.storage import Storage, StorageMode
from jaxrl.core.counter import Clock
from jaxrl.core.description import record, static
from jaxrl.core.fields import Count, Fraction, Natural
from jaxrl.core.metrics import Metrics, merge_steps
from jaxrl.core.moments import Moments
from jaxrl.core.seeds import Seeds, instance_keys, stream
from jaxrl.core.transition import Transition
from jaxrl.exploration import epsilon_greedy, greedy, linear_schedule
from jaxrl.losses import action_value, td_loss, td_target
from jaxrl.networks.heads import QNetwork
from jaxrl.networks.normalizer import Normalizer
from jaxrl.replay import Uniform
from jaxrl.simulation.statistics import Monitor, is_valid
from jaxrl.simulation.vector import VectorState


def dqn_update(
    q_function: Callable[[Any, Any], jax.Array],
    optimizer: optax.GradientTransformation,
    params: Any,
    target_params: Any,
    optimizer_state: optax.OptState,
    batch: Transition,
    gamma: ArrayLike,
    *,
    double: bool = False,
    weights: ArrayLike = 1.0,
) -> tuple[Any, optax.OptState, dict[str, jax.Array]]:
    """One gradient step on the mean Huber loss of the valid rows of `batch`.

    Args:
        q_function: `(params, observation) -> float[actions]`, for one observation.
        batch: Transitions with one leading axis. Truncated ones bootstrap, and the target keeps to
            `next_action_mask` if there is one.
        gamma: The discount, for all rows or for each.
        double: Whether `params` choose the next action, which `target_params` then value.
        weights: Each row's weight in the loss.

    Returns:
        The new parameters, the new optimiser state, and `loss`, `mean_q` (of the actions taken)
        and `td_errors`, float[batch].
    """
    q_values = jax.vmap(q_function, in_axes=(None, 0))
    valid = is_valid(batch)
    target = td_target(
        batch.reward,
        jnp.where(batch.terminated, 0, gamma),
        q_values(target_params, batch.next_observation),
        batch.next_action_mask,
        selector=q_values(params, batch.next_observation) if double else None,
    )
    target = jnp.where(valid, target, 0)

    def mean(values: jax.Array) -> jax.Array:
        return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(dtype=jnp.float32), 1)

    def loss(params: Any) -> tuple[jax.Array, jax.Array]:
        values = q_values(params, batch.observation)
        losses = td_loss(values, batch.action, target)
        return mean(losses * weights), action_value(values, batch.action)

    (value, chosen), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    report = {"loss": value, "mean_q": mean(chosen), "td_errors": target - chosen}
    return optax.apply_updates(params, updates), optimizer_state, report


@record
class DQNState:
    params: Any
    target_params: Any
    optimizer_state: optax.OptState
    normalizer: Normalizer | None
    replay: Any
    envs: VectorState
    monitor: Monitor
    key: jax.Array  # key[]: exploration and sampling
    clock: Clock
    target_age: jax.Array  # int32[]: vector steps since the target network was last updated


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(GradientAgent):
    """DQN with a target network and circular replay. Counts of steps are environment transitions.

    An iteration is `train_frequency` vector steps and then `gradient_steps` updates.

    Attributes:
        capacity: Transitions kept in replay.
        learning_starts: Actions are uniform up to this step, and updates begin after it.
        batch_size: Transitions in each update.
        gamma: The discount.
        tau: How far the target network moves towards the online one; 1 copies it.
        target_interval: Steps between those moves, rounded down to whole vector steps.
        epsilon_start, epsilon_end, epsilon_fraction: The chance of a uniform action falls
            linearly over this fraction of the run.
        double: Whether the online network chooses the action that the target network values.
        dueling: Whether Q is split into a state value and advantages.
        storage: Whether replay keeps `"states"`, and observes them when it samples, or
            `"observations"`. Both learn the same; `"auto"` takes the smaller.
    """

    capacity: Count = static(100_000)
    learning_starts: Natural = 1_000
    batch_size: Count = static(128)
    train_frequency: Count = static(1)
    gradient_steps: Count = static(1)
    gamma: Fraction = 0.99
    tau: Fraction = 1.0
    target_interval: Count = 4_000
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Fraction = 0.1
    double: bool = static(False)
    dueling: bool = static(False)
    storage: StorageMode = static("auto")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_discrete_actions()
        kept = self.buffer.rows * self.buffer.num_envs
        if self.batch_size > kept:
            raise ValueError(
                f"batch_size must be at most the {kept} transitions that replay keeps "
                f"(capacity {self.capacity}), got {self.batch_size}"
            )

    @property
    def steps_per_iteration(self) -> int:
        return self.num_envs * self.train_frequency

    @property
    def buffer(self) -> Uniform:
        return Uniform(self.capacity, self.envs.num_rows)

    @property
    def _storage(self) -> Storage:
        return Storage(self.envs, self.storage)

    @property
    def _q_network(self) -> QNetwork:
        return QNetwork(self.torso, self._num_actions, self.dueling)

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> DQNState:
        seeds = Seeds.of(key)
        params = self._q_network.init(stream(seeds.agent, "network"), self._example_inputs())
        return DQNState(
            params=params,
            target_params=jax.tree.map(jnp.copy, params),  # a donated state shares no buffers
            optimizer_state=self._optimizer().init(params),
            normalizer=self._init_normalizer(),
            replay=self.buffer.init(self._storage.example()),
            envs=self.envs.reset(stream(seeds.env, "envs")),
            monitor=Monitor.start(self.envs.num_rows),
            key=stream(seeds.agent, "training"),
            clock=Clock.start(total_steps),
            target_age=jnp.int32(0),
        )

    def step(self, state: DQNState) -> tuple[DQNState, Metrics]:
        key, acting_key, learning_key = jax.random.split(state.key, 3)
        acting_keys = jax.random.split(acting_key, self.train_frequency)
        state, acting = jax.lax.scan(self._collect, replace(state, key=key), acting_keys)
        state, learning = self._learn(learning_key, state)
        return state, merge_steps(acting) | learning

    def q_values(self, params: Any, normalizer: Normalizer | None, observation: Any) -> jax.Array:
        """float32[actions], for one observation."""
        return jnp.asarray(self._q_network.apply(params, self._inputs(normalizer, observation)))

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: Any
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        q_values = self.q_values(weights.params, weights.normalizer, observation)
        return carry, greedy(q_values, self._mask(mask)), {"q_values": q_values}

    def _collect(self, state: DQNState, key: jax.Array) -> tuple[DQNState, Metrics]:
        """One vector step, into replay."""
        envs = self.envs
        epsilon = linear_schedule(
            self.epsilon_start, self.epsilon_end, self.epsilon_fraction, state.clock.progress
        )
        warming_up = state.clock.steps.clipped() < jnp.uint32(self.learning_starts)
        epsilon = jnp.where(warming_up, 1, epsilon)

        def explore(key: jax.Array, observation: Any, mask: jax.Array) -> jax.Array:
            q_values = self.q_values(state.params, state.normalizer, observation)
            return epsilon_greedy(key, q_values, epsilon, self._mask(mask))

        observations, keys = envs.observe(state.envs), instance_keys(key, envs.row_ids(state.envs))
        actions = jax.vmap(explore)(keys, observations, envs.action_mask(state.envs))
        env_state, transition = envs.advance(state.envs, actions)
        monitor, metrics = state.monitor.update(transition, self.env.action_space)

        target_age = state.target_age + 1
        due = target_age >= self.target_interval // self.num_envs
        target_params = jax.lax.cond(
            due,
            functools.partial(optax.incremental_update, step_size=jnp.float32(self.tau)),
            lambda _, target_params: target_params,
            state.params,
            state.target_params,
        )
        packed = self._storage.pack(transition)
        state = replace(
            state,
            target_params=target_params,
            target_age=jnp.where(due, 0, target_age),
            normalizer=self._update_normalizer(state.normalizer, observations, transition),
            replay=self.buffer.add(state.replay, packed, valid=transition.valid),
            envs=env_state,
            monitor=monitor,
            clock=state.clock.tick(self.num_envs),
        )
        return state, metrics | {"epsilon": epsilon}

    def _learn(self, key: jax.Array, state: DQNState) -> tuple[DQNState, Metrics]:
        """`gradient_steps` updates, once the warm-up is over."""

        def update(learner: tuple[Any, Any], key: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
            sample = self.buffer.sample(key, state.replay, self.batch_size)
            batch = self._storage.unpack(sample.items)
            params, optimizer_state, report = dqn_update(
                lambda params, observation: self.q_values(params, state.normalizer, observation),
                self._optimizer(state.clock.progress),
                learner[0],
                state.target_params,
                learner[1],
                replace(batch, next_action_mask=self._mask(batch.next_action_mask)),
                jnp.float32(self.gamma),
                double=self.double,
            )
            return (params, optimizer_state), {name: report[name] for name in ("loss", "mean_q")}

        def learn(learner: tuple[Any, Any]) -> Any:
            return jax.lax.scan(update, learner, jax.random.split(key, self.gradient_steps))

        def wait(learner: tuple[Any, Any]) -> Any:
            zeros = jnp.zeros(self.gradient_steps, jnp.float32)
            return learner, {"loss": zeros, "mean_q": zeros}

        # Replay stays out of the branches' results: under `vmap`, those are copied by a select.
        ready = state.clock.steps.clipped() > jnp.uint32(self.learning_starts)
        ready &= self.buffer.can_sample(state.replay)
        (params, optimizer_state), reports = jax.lax.cond(
            ready, learn, wait, (state.params, state.optimizer_state)
        )
        counted = jnp.broadcast_to(ready, self.gradient_steps)
        metrics: Metrics = {name: Moments.of(values, counted) for name, values in reports.items()}
        return replace(state, params=params, optimizer_state=optimizer_state), metrics
