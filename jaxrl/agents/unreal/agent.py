"""UNREAL's policy and its actor-critic loss."""

import dataclasses
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, ValueMeaning, Weights
from jaxrl.agents.parts.averages import masked_means
from jaxrl.agents.parts.gradients import Report, gradient_step
from jaxrl.agents.unreal.network import Carry
from jaxrl.agents.unreal.settings import UNREALSettings
from jaxrl.agents.unreal.tasks import AuxiliaryTasks
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env
from jaxrl.core.seeds import Seeds, stream
from jaxrl.networks.distributions import Categorical
from jaxrl.replay import Frame
from jaxrl.returns import lambda_returns
from jaxrl.simulation.rollouts import Step, View
from jaxrl.simulation.statistics import is_valid
from jaxrl.statistics.metrics import Metrics
from jaxrl.statistics.moments import Moments


@record
class UNREALState(AgentState):
    replay: Any = per_env(axis=1)  # `None` with every task off


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNREAL(UNREALSettings):
    """A recurrent advantage actor-critic, with three auxiliary tasks on replayed frames.

    With the tasks off it is A2C. The network takes the previous action and reward, and rewards are
    clipped to ±1 for learning. An iteration is one rollout and one update, and replayed sequences
    are as long as a rollout. Evaluation samples from the policy: a greedy one gets stuck where it
    cannot see everything.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_discrete_action()
        self.tasks.check()

    @property
    def rollout_length(self) -> int:
        return self.rollout_steps

    @property
    def split_sizes(self) -> dict[str, int]:
        return super().split_sizes | ({"batch_size": self.batch_size} if self.tasks.replays else {})

    @property
    def tasks(self) -> AuxiliaryTasks:
        return AuxiliaryTasks(self)

    @property
    def value_meaning(self) -> ValueMeaning:
        return ValueMeaning(self.gamma, clips_rewards=True)

    @property
    def initial_carry(self) -> Carry:
        return Carry(jnp.zeros(self.memory_size, jnp.float32), jnp.int32(0), jnp.float32(0))

    def observe_reward(self, carry: Carry, reward: jax.Array) -> Carry:
        return replace(carry, reward=jnp.asarray(reward, jnp.float32))

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> UNREALState:
        seeds = Seeds.of(key)
        params = self.recall.init(stream(seeds.agent, "network"))
        return UNREALState(**vars(self.start(seeds, total_steps, params)), replay=self.tasks.init())

    def act(
        self, weights: Weights, key: jax.Array, carry: Carry, observation: Any, mask: Any
    ) -> tuple[Carry, jax.Array, dict[str, jax.Array]]:
        memory = self._remember(weights, carry, observation)
        logits, value = self.head(weights, "heads", memory)
        action = Categorical.of(logits, self.mask(mask)).sample(key)
        return Carry(memory, action, jnp.float32(0)), action, {"logits": logits, "value": value}

    def explore(
        self, state: UNREALState, key: jax.Array, carry: Carry, view: View
    ) -> tuple[Carry, jax.Array, Any]:
        return self.act(state, key, carry, view.observation, view.mask)

    def record(self, state: UNREALState, step: Step) -> tuple[UNREALState, Frame]:
        """Keeps frames whose signal is the memory before them, their mask and V(successor)."""

        def value(carry: Carry, observation: Any) -> Any:
            return self.head(state, "heads", self._remember(state, carry, observation))[1]

        next_values = jax.vmap(value)(step.next_carry, step.next_observation)
        signal = step.carry.memory, self.mask(step.action_mask), next_values
        seen = replace(step, next_observation=None, valid=is_valid(step))
        frame = Frame.of(seen, step.carry.action, step.carry.reward, signal)
        return replace(state, replay=self.tasks.add(state.replay, step)), frame

    def loss(self, weights: Weights, frames: Frame) -> tuple[jax.Array, Report]:
        """The advantage actor-critic's, on a rollout."""
        memories, masks, next_values = frames.signal
        feedback = self.feedback(frames.previous_action, frames.previous_reward)
        resets = frames.done | ~frames.valid
        recalled = self.recall.unroll(weights, memories[0], frames.observation, resets, feedback)
        logits, values = self.head(weights, "heads", recalled.features)
        policy, ends = Categorical.of(logits, masks), (frames.terminated, frames.truncated)
        returns = lambda_returns(frames.reward, *ends, next_values, self.gamma, self.gae_lambda)
        advantages = jax.lax.stop_gradient(returns - values)
        terms = {
            "policy_loss": -(policy.log_probability(frames.action) * advantages),
            "value_loss": 0.5 * jnp.square(returns - values),
            "entropy": policy.entropy(),
        }
        report = masked_means(terms, frames.valid)
        loss = report["policy_loss"] + self.value_weight * report["value_loss"]
        return loss - self.entropy_weight * report["entropy"], report

    def learn(self, key: jax.Array, state: UNREALState, rollout: Frame) -> tuple[Any, Metrics]:
        samples = self.tasks.sample(key, state.replay, state.envs)

        def loss(params: Any) -> tuple[jax.Array, Report]:
            weights = Weights(params, state.normalizer)
            total, report = self.loss(weights, rollout)
            for task, value in self.tasks.losses(weights, samples).items():
                total += self.tasks.weights[task] * value
                report[f"{task}_loss"] = value
            return total, report

        optimizer = self.make_optimizer(self.progress_before_rollout(state))
        params, optimizer_state, report = gradient_step(
            loss, optimizer, state.params, state.optimizer_state
        )
        counts = {f"{task}_loss": sample.valid.any() for task, sample in samples.items()}
        metrics: Metrics = {name: Moments.of(x, counts.get(name)) for name, x in report.items()}
        return replace(state, params=params, optimizer_state=optimizer_state), metrics

    def _drop_episodes(self, state: UNREALState, rows: jax.Array) -> UNREALState:
        if (replay := state.replay) is None:
            return state
        ring, run = replay.ring.break_off(rows, keep=True), jnp.where(rows, 0, replay.run)
        return replace(state, replay=replace(replay, ring=ring, run=run))

    def _remember(self, weights: Weights, carry: Carry, observation: Any) -> Any:
        """The memory after one observation."""
        feedback = self.feedback(carry.action, carry.reward)
        return self.recall.step(weights, carry.memory, observation, feedback)[0]
