"""Soft actor-critic (Haarnoja and others, 2018)."""

import dataclasses
import functools
from dataclasses import replace
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count, Finite, Fraction, Natural, Positive
from jaxrl._checks.refusals import refuse
from jaxrl._checks.shapes import check_shapes
from jaxrl._compute.hashing import branch, hash_fractions
from jaxrl._trees import is_known
from jaxrl.agents.algorithm import Algorithm, check_tau
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, Weights, action_advice
from jaxrl.agents.collect import Step, View
from jaxrl.agents.experience import Batch, Replay
from jaxrl.agents.learning import Model, Report, over_batch, update_target
from jaxrl.core.description import record, static
from jaxrl.core.env import Env
from jaxrl.core.per_env import per_env
from jaxrl.core.seeds import Seeds, stream
from jaxrl.networks import MLP
from jaxrl.networks.actions import PolicyActions
from jaxrl.networks.distributions import SquashedGaussian
from jaxrl.networks.heads import SoftActorCritic
from jaxrl.replay import Uniform
from jaxrl.statistics.metrics import Metrics

_LOG_STD_RANGE = (-5.0, 2.0)
_MOST_ENTROPY = 0.6836  # of the tanh of a Gaussian, a little under a uniform draw's ln 2


@record
class SACState(AgentState):
    target_params: Any
    replay: Any = per_env(axis=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(Algorithm):
    """Soft actor-critic, for a finite Box of floats: twin critics and a learned temperature.

    An iteration is `train_frequency` vector steps and then `gradient_steps` updates. Each update
    moves the actor, the critics and the temperature at once, from one gradient. The actor and each
    critic have a copy of `network`, whose `layer_norm` is how LayerNorm is turned off. Evaluation
    takes the squashed mean.

    Attributes:
        capacity: Transitions kept in replay, rounded down to whole vector steps.
        learning_starts: Actions are uniform up to this step, and updates begin after it.
        batch_size: Transitions in each update.
        train_frequency: Vector steps in an iteration.
        gradient_steps: Updates in an iteration. Their targets all use the weights from before it.
        tau: How far the target critics move towards the online ones, for each update.
        n_step: Rewards summed in a target before it bootstraps, never across an ending. The entropy
            of the steps between is left out.
        reward_scale: Multiplies rewards for learning, and so Q. Logged returns are not scaled.
        initial_temperature: The entropy's first weight.
        target_entropy: What the temperature steers the entropy to, for each number in an action,
            on the box as scaled to ±1. No policy there has more than 0.68.
    """

    max_grad_norm: Positive = 1000.0
    capacity: Count = static(1_000_000)
    learning_starts: Natural = 5_000
    batch_size: Count = static(256)
    train_frequency: Count = static(1)
    gradient_steps: Count = static(4)
    tau: Fraction = 0.01
    n_step: Count = static(1)
    reward_scale: Positive = 1.0
    initial_temperature: Positive = 0.1
    target_entropy: Finite = -1.0

    holds_normalizer: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.actions.is_continuous and self.actions.is_bounded):
            space = self.env.action_space
            raise ValueError(
                f"env has the action space {space}, and {type(self).__name__} needs a Box of "
                f"floats with finite bounds; {action_advice(space)}"
            )
        check_tau(self.tau)
        entropy = self.target_entropy
        if is_known(entropy) and np.any(np.asarray(entropy) > _MOST_ENTROPY):
            refuse(
                f"target_entropy must be at most {_MOST_ENTROPY}, the most that the policy can "
                f"have for each number in an action, got {entropy}; it is usually negative"
            )
        _ = self.replay  # raises for settings that it cannot take

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        network = super().default_network(env)
        return MLP((256, 256)) if isinstance(network, MLP) else network

    @property
    def rollout_length(self) -> int:
        return self.train_frequency

    @property
    def actions(self) -> PolicyActions:
        return PolicyActions(self.env.action_space)

    @functools.cached_property
    def replay(self) -> Replay:
        return Replay(
            self,
            Uniform(self.capacity, self.envs.num_rows),
            batch_size=self.batch_size,
            gamma=self.gamma,
            gradient_steps=self.gradient_steps,
            learning_starts=self.learning_starts,
            n_step=self.n_step,
        )

    @property
    def model(self) -> Model:
        module = SoftActorCritic(self.torso, self.actions.num_outputs, self.critic_only)
        return self.make_model(module, critic=True)

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> SACState:
        seeds, action = Seeds.of(key), jnp.zeros(self.actions.num_outputs, jnp.float32)
        params = {
            "networks": self.model.init(stream(seeds.agent, "network"), action),
            "log_temperature": jnp.log(jnp.float32(self.initial_temperature)),
        }
        return SACState(
            **vars(self.start(seeds, total_steps, params)),
            target_params=jax.tree.map(jnp.copy, params),  # donation needs its own buffers
            replay=self.replay.init(),
        )

    def distribution(self, weights: Weights, observation: Any) -> SquashedGaussian:
        """Over the box as scaled to ±1, for one observation."""
        networks = Weights(weights.params["networks"], weights.normalizer)
        (mean, raw), (low, high) = (
            self.model(networks, observation, method="policy"),
            _LOG_STD_RANGE,
        )
        return SquashedGaussian(mean, low + (high - low) * jax.nn.sigmoid(raw + 1))

    def q_values(self, weights: Weights, observation: Any, action: jax.Array) -> Any:
        """float32[2]: each critic's value of one action, as scaled to ±1."""
        networks = Weights(weights.params["networks"], weights.normalizer)
        return self.model(networks, observation, action, method="q_values")

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: None
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        return carry, self.actions.to_env(self.distribution(weights, observation).mode()), {}

    def explore(
        self, state: SACState, key: jax.Array, carry: None, view: View
    ) -> tuple[None, jax.Array, None]:
        policy_key, uniform_key = branch(key, 2)
        action, _ = self.distribution(state, view.observation).sample(policy_key)
        [fractions] = hash_fractions(uniform_key, 1, action.shape)
        is_warming_up = state.clock.steps.clipped() < jnp.uint32(self.learning_starts)
        return carry, self.actions.to_env(jnp.where(is_warming_up, 2 * fractions - 1, action)), None

    def record(self, state: SACState, step: Step) -> tuple[SACState, None]:
        return self.replay.add(state, step), None

    def target(self, state: SACState, batch: Batch) -> jax.Array:
        """float32[batch]: what both critics should give for each action taken."""

        def soft_value(key: jax.Array, observation: Any) -> Any:
            action, log_density = self.distribution(state, observation).sample(key)
            q_values = self.q_values(
                Weights(state.target_params, state.normalizer), observation, action
            )
            return q_values.min() - jnp.exp(state.params["log_temperature"]) * log_density

        future = batch.discount * jax.vmap(soft_value)(batch.key, batch.next_observation)
        return batch.reward * self.reward_scale + jnp.where(batch.terminated, 0, future)

    def loss(self, params: Any, state: SACState, batch: Batch) -> tuple[jax.Array, Report]:
        """The sum of three, each of which reaches only its own parameters. `extras` are targets."""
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
            "critic_loss": 0.5 * jnp.square(q_values - batch.extras[:, None]).sum(axis=1).mean(),
            "actor_loss": (temperature * log_density - worth).mean(),
            "mean_q": q_values.mean(),
            "entropy": entropy,
            "temperature": temperature,
        }
        # Its value is 0, since only its gradient means anything.
        excess = entropy - self.target_entropy * self.actions.num_outputs
        steering = (log_temperature - fixed.params["log_temperature"]) * excess
        return report["critic_loss"] + report["actor_loss"] + steering, report

    def learn(self, key: jax.Array, state: SACState, rollout: None) -> tuple[SACState, Metrics]:
        def with_target(batch: Batch) -> Batch:
            target = self.target(state, batch)
            if type(self).loss is SAC.loss:  # a loss of one's own may take any target
                check_shapes(batch.reward.shape, target=target)
            return replace(batch, extras=target)

        optimizer = self.make_optimizer(state.clock.progress)
        learned, metrics = self.replay.fit(key, state, self.loss, optimizer, with_target)
        tau = 1 - (1 - self.tau) ** self.gradient_steps
        target_params = update_target(learned.params, state.target_params, tau)
        return replace(learned, target_params=target_params), metrics
