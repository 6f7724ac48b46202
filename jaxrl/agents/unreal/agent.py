"""UNREAL's settings, its policy and its actor-critic loss."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Finite, Fraction, NonNegative, Positive
from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, Weights
from jaxrl.agents.collect import Step, View
from jaxrl.agents.learning import Report, gradient_step, masked_mean
from jaxrl.agents.unreal.network import Network, Recall, RecurrentActorCritic
from jaxrl.agents.unreal.tasks import AuxiliaryTasks
from jaxrl.core.description import record, static
from jaxrl.core.per_env import per_env
from jaxrl.core.seeds import Seeds, stream
from jaxrl.networks.distributions import Categorical
from jaxrl.replay import Frame
from jaxrl.returns import lambda_returns
from jaxrl.simulation.statistics import is_valid
from jaxrl.statistics.metrics import Metrics
from jaxrl.statistics.moments import Moments


@record
class UNREALState(AgentState):
    replay: Any = per_env(axis=1)  # `None` with every task off


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNREAL(Algorithm):
    """A recurrent advantage actor-critic, with three auxiliary tasks on replayed frames.

    With the tasks off it is A2C. The network takes the previous action and reward, and rewards are
    clipped to ±1 for learning. An iteration is one rollout and one update, and replayed sequences
    are as long as a rollout. Evaluation samples from the policy: a greedy one gets stuck where it
    cannot see everything.

    Attributes:
        rollout_steps: Vector steps in an iteration.
        memory_size: The width of the GRU.
        gae_lambda: 0 for one-step advantages, up to 1 for whole returns.
        entropy_weight: That of the entropy bonus in the loss.
        value_weight: That of half the value's mean squared error.
        reward_prediction: Whether to predict if a reward is neutral, higher or lower, from the
            observations of the steps before its own.
        reward_prediction_weight: That of this task in the loss.
        reward_window: Those steps, with the predicted one.
        reward_baseline: The neutral reward.
        reward_tolerance: How far from that a reward is still neutral.
        value_replay: Whether to fit the value to the returns of replayed sequences.
        value_replay_weight: That of this task in the loss.
        pixel_control: Whether to learn dueling Q-values for changing each cell of the observation.
        pixel_control_weight: That of this task in the loss.
        pixel_control_gamma: Its discount.
        change_signal: `(observation, next_observation) -> float[...]`, that task's rewards. It
            gets observations as floats. By default, the change in each pixel of an image, or in
            each number of anything else.
        scale_tasks: Whether the tasks' weights mean the same for any observation and rollout. Pixel
            control is then a mean over cells and not a sum, and a reward window counts as one step
            of a rollout, as in the paper, and not as a whole one.
        capacity: Frames kept in replay.
        ready_at: Frames that must be stored before the tasks begin.
        batch_size: Sequences, and reward windows, replayed in each update.
    """

    max_grad_norm: Positive = 0.5
    rollout_steps: Count = static(20)
    memory_size: Count = static(64)
    gae_lambda: Fraction = 1.0
    entropy_weight: NonNegative = 0.01
    value_weight: NonNegative = 0.5
    reward_prediction: bool = static(True)
    reward_prediction_weight: NonNegative = 1.0
    reward_window: Count = static(4)
    reward_baseline: Finite = 0.0
    reward_tolerance: NonNegative = 0.005
    value_replay: bool = static(True)
    value_replay_weight: NonNegative = 1.0
    pixel_control: bool = static(True)
    pixel_control_weight: NonNegative = 0.05
    pixel_control_gamma: Fraction = 0.9
    change_signal: Callable[[Any, Any], jax.Array] | None = static(None)
    scale_tasks: bool = static(True)
    capacity: Count = static(32_768)
    ready_at: Count = static(2_000)
    batch_size: Count = static(32)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.num_actions  # raises for any other action space
        self.tasks.check()

    @property
    def rollout_length(self) -> int:
        return self.rollout_steps

    @property
    def split_sizes(self) -> dict[str, int]:
        return super().split_sizes if self.tasks.replays else {"num_envs": self.num_envs}

    @functools.cached_property
    def tasks(self) -> AuxiliaryTasks:
        return AuxiliaryTasks(self)

    @functools.cached_property
    def model(self) -> Network:
        window = (self.reward_window - 1) * self.reward_prediction
        sizes = self.num_actions, self.memory_size, self.tasks.change_shape, window
        model = self.make_model(RecurrentActorCritic(self.torso, *sizes))
        return Network(model, self.env.action_space)

    @property
    def initial_carry(self) -> Recall:
        return Recall(jnp.zeros(self.memory_size, jnp.float32), jnp.int32(0), jnp.float32(0))

    def observe_reward(self, carry: Recall, reward: jax.Array) -> Recall:
        return replace(carry, reward=jnp.asarray(reward, jnp.float32))

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> UNREALState:
        seeds = Seeds.of(key)
        params = self.model.init(stream(seeds.agent, "network"), self.initial_carry)
        return UNREALState(**vars(self.start(seeds, total_steps, params)), replay=self.tasks.init())

    def act(
        self, weights: Weights, key: jax.Array, carry: Recall, observation: Any, mask: Any
    ) -> tuple[Recall, jax.Array, dict[str, jax.Array]]:
        memory = self.model.remember(weights, carry, observation)
        logits, value = self.model.head(weights, "heads", memory)
        action = Categorical.of(logits, self.mask(mask)).sample(key)
        return Recall(memory, action, jnp.float32(0)), action, {"logits": logits, "value": value}

    def explore(
        self, state: UNREALState, key: jax.Array, carry: Recall, view: View
    ) -> tuple[Recall, jax.Array, Any]:
        return self.act(state, key, carry, view.observation, view.mask)

    def record(self, state: UNREALState, step: Step) -> tuple[UNREALState, Frame]:
        """Keeps frames whose signal is the memory before them, their mask and V(successor)."""

        def value(carry: Recall, observation: Any) -> Any:
            return self.model.head(state, "heads", self.model.remember(state, carry, observation))[
                1
            ]

        next_values = jax.vmap(value)(step.next_carry, step.next_observation)
        signal = step.carry.memory, self.mask(step.action_mask), next_values
        seen = replace(step, next_observation=None, valid=is_valid(step))
        frame = Frame.of(seen, step.carry.action, step.carry.reward, signal)
        return replace(state, replay=self.tasks.add(state.replay, step)), frame

    def loss(self, weights: Weights, frames: Frame) -> tuple[jax.Array, Report]:
        """The advantage actor-critic's, on a rollout."""
        memories, masks, next_values = frames.signal
        previous = frames.previous_action, frames.previous_reward
        resets = frames.done | ~frames.valid
        memories = self.model.unroll(weights, memories[0], frames.observation, *previous, resets)
        logits, values = self.model.head(weights, "heads", memories)
        policy, endings = Categorical.of(logits, masks), (frames.terminated, frames.truncated)
        returns = lambda_returns(frames.reward, *endings, next_values, self.gamma, self.gae_lambda)
        advantages = jax.lax.stop_gradient(returns - values)
        terms = {
            "policy_loss": -(policy.log_probability(frames.action) * advantages),
            "value_loss": 0.5 * jnp.square(returns - values),
            "entropy": policy.entropy(),
        }
        report = {name: masked_mean(term, frames.valid) for name, term in terms.items()}
        loss = report["policy_loss"] + self.value_weight * report["value_loss"]
        return loss - self.entropy_weight * report["entropy"], report

    def learn(self, key: jax.Array, state: UNREALState, rollout: Frame) -> tuple[Any, Metrics]:
        samples = self.tasks.sample(key, state.replay, state.envs)

        def loss(params: Any) -> tuple[jax.Array, Report]:
            weights = Weights(params, state.normalizer)
            total, report = self.loss(weights, rollout)
            for task, value in self.tasks.losses(weights, samples).items():
                total += self.tasks.weight(task) * value
                report[f"{task}_loss"] = value
            return total, report

        optimizer = self.make_optimizer(self.progress_before_rollout(state))
        params, optimizer_state, report = gradient_step(
            loss, optimizer, state.params, state.optimizer_state
        )
        counts = {f"{task}_loss": sample.valid.any() for task, sample in samples.items()}
        metrics: Metrics = {name: Moments.of(x, counts.get(name)) for name, x in report.items()}
        return replace(state, params=params, optimizer_state=optimizer_state), metrics
