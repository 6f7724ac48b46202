"""UNREAL's auxiliary tasks, and the replay that they learn from."""

import dataclasses
import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import losses
from jaxrl._checks.refusals import refuse
from jaxrl._compute import devices
from jaxrl._compute.hashing import branch
from jaxrl._trees import is_known
from jaxrl.agents.base import Weights
from jaxrl.agents.parts.averages import masked_mean
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.unreal.settings import UNREALSettings
from jaxrl.replay import Frame, RewardBalanced, Sample, Sequence, Uniform
from jaxrl.replay.storage import Storage
from jaxrl.simulation.rollouts import Step
from jaxrl.simulation.vector import VectorState

_ON_SEQUENCES = ("value_replay", "pixel_control")


@dataclasses.dataclass(frozen=True)
class AuxiliaryTasks:
    """Value replay, pixel control and reward prediction, as far as `agent` has them on."""

    agent: UNREALSettings

    def check(self) -> None:
        """Raises `ValueError` for settings that the tasks cannot take."""
        agent = self.agent
        if agent.change_signal is not None and not callable(agent.change_signal):
            raise ValueError(f"change_signal must be a function, got {agent.change_signal!r}")
        if agent.reward_window < 2:
            raise ValueError(f"reward_window must be at least 2, got {agent.reward_window}")
        if agent.reward_prediction and is_known(agent.reward_baseline, agent.reward_tolerance):
            distance, reach = np.abs(agent.reward_baseline), agent.reward_tolerance
            if np.any((distance - reach > 1) | (reach - distance >= 1)):
                refuse(
                    "reward_baseline and reward_tolerance must leave some rewards neutral and some "
                    f"not, of those from -1 to 1, got {agent.reward_baseline} and {reach}"
                )
        if self.replays:
            least = max(agent.rollout_steps, agent.reward_window) * agent.envs.num_rows
            if agent.capacity < least:
                raise ValueError(
                    f"capacity must be at least {least}, a rollout and a reward window for each "
                    f"environment, got {agent.capacity}"
                )
            self.make_buffer()  # which checks `ready_at`

    @property
    def replays(self) -> bool:
        return self.agent.reward_prediction or self.agent.value_replay or self.agent.pixel_control

    def make_buffer(self) -> RewardBalanced:
        agent = self.agent
        return RewardBalanced(
            agent.capacity,
            agent.envs.num_rows,
            ready_at=-(-agent.ready_at // devices.count()),
            length=agent.reward_window,
            baseline=agent.reward_baseline,
            tolerance=agent.reward_tolerance,
        )

    @property
    def weights(self) -> dict[str, Any]:
        """That of each task's loss in the whole."""
        agent = self.agent
        return {
            "value_replay": agent.value_replay_weight,
            "pixel_control": agent.pixel_control_weight / math.prod(agent.change_shape or ()),
            "reward_prediction": agent.reward_prediction_weight / agent.rollout_steps,
        }

    def init(self) -> Any:
        """Empty replay, or `None`. A stored frame's signal is its successor's mask."""
        if not self.replays:
            return None
        start, mask = self.agent.initial_carry, jnp.zeros(self.agent.num_actions, bool)
        example = self._storage.example(), start.action, start.reward, mask
        return self.make_buffer().init(jax.eval_shape(Frame.of, *example))

    def add(self, replay: Any, step: Step) -> Any:
        if replay is None:
            return None
        previous = step.carry.action, step.carry.reward
        frame = Frame.of(self._storage.pack(step.as_states()), *previous, step.next_action_mask)
        return self.make_buffer().add(replay, frame, valid=step.valid)

    def sample(self, key: jax.Array, replay: Any, envs: VectorState) -> dict[str, Sample]:
        """A batch for each task that is on. Those on sequences share one."""
        agent, samples = self.agent, {}
        sequence_key, window_key = branch(key, 2)
        size = agent.batch_size // devices.count()

        def draw(buffer: Uniform, key: jax.Array) -> Sample:
            sample = buffer.sample(key, replay, size)
            columns = jnp.broadcast_to(sample.env[:, None], sample.valid.shape)
            return replace(
                sample, items=self._storage.with_instances(sample.items, columns, envs.env_id)
            )

        is_on = agent.value_replay, agent.pixel_control
        if tasks := list(itertools.compress(_ON_SEQUENCES, is_on)):
            sizes = agent.capacity, agent.envs.num_rows
            reader = Sequence(
                *sizes, ready_at=self.make_buffer().ready_at, length=agent.rollout_steps
            )
            samples = dict.fromkeys(tasks, draw(reader, sequence_key))
        if agent.reward_prediction:
            samples["reward_prediction"] = draw(self.make_buffer(), window_key)
        return samples

    def losses(self, weights: Weights, samples: dict[str, Sample]) -> Report:
        tasks = [task for task in _ON_SEQUENCES if task in samples]
        found = self._sequence_losses(weights, samples[tasks[0]], tasks) if tasks else {}
        if "reward_prediction" in samples:
            found["reward_prediction"] = self._reward_loss(weights, samples["reward_prediction"])
        return found

    def _sequence_losses(self, weights: Weights, sample: Sample, tasks: list[str]) -> Report:
        """Means over steps, on sequences that start with no memory."""
        agent = self.agent
        frames, valid = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (sample.items, sample.valid))

        def joined(first: Any, rest: Any) -> Any:
            return jax.tree.map(lambda x, y: jnp.concatenate([x[:1], y]), first, rest)

        stored = joined(frames.observation, frames.next_observation)
        observations = self._storage.observations(stored, joined(valid, valid))
        actions = joined(frames.previous_action, frames.action)
        rewards = joined(frames.previous_reward, frames.reward)
        empty = jnp.zeros((valid.shape[1], agent.memory_size), jnp.float32)
        never, feedback = jnp.zeros_like(actions, bool), agent.feedback(actions, rewards)
        memories = agent.recall.unroll(weights, empty, observations, never, feedback).features

        def value_replay(memories: jax.Array, _: Any, steps: Frame) -> jax.Array:
            values = agent.head(weights, "heads", memories)[1]
            flags = steps.terminated, steps.valid
            return losses.value_replay_loss(values, steps.reward, *flags, agent.gamma)

        def pixel_control(memories: jax.Array, seen: Any, steps: Frame) -> jax.Array:
            before = jax.tree.map(lambda leaf: leaf[:-1], seen)
            after = jax.tree.map(lambda leaf: leaf[1:], seen)
            return losses.pixel_control_loss(
                agent.head(weights, "change_values", memories),
                steps.action,
                jax.vmap(agent.change)(before, after),
                steps.terminated,
                steps.valid,
                agent.pixel_control_gamma,
                agent.mask(steps.signal),
            )

        report, lengths = {}, jnp.maximum(valid.sum(axis=0), 1)
        for name, task in zip(_ON_SEQUENCES, (value_replay, pixel_control), strict=True):
            if name in tasks:
                totals = jax.vmap(task, 1)(memories, observations, frames)
                report[name] = masked_mean(jnp.broadcast_to(totals / lengths, valid.shape), valid)
        return report

    def _reward_loss(self, weights: Weights, sample: Sample) -> jax.Array:
        agent = self.agent
        earlier = jax.tree.map(lambda leaf: leaf[:, :-1], (sample.items.observation, sample.valid))
        one = functools.partial(agent.recall.features, weights)
        features = jax.vmap(jax.vmap(one))(self._storage.observations(*earlier))
        logits = agent.head(weights, "reward_logits", features)
        classes = self.make_buffer().reward_class(sample.items.reward[:, -1])
        return masked_mean(losses.reward_prediction_loss(logits, classes), sample.valid[:, -1])

    @property
    def _storage(self) -> Storage:
        return Storage.choose(self.agent.envs)
