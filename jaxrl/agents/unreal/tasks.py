"""UNREAL's auxiliary tasks, and the replay that they learn from."""

import dataclasses
import functools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl import losses
from jaxrl._checks.refusals import refuse
from jaxrl._compute import devices
from jaxrl._compute.hashing import branch
from jaxrl._trees import is_known
from jaxrl.agents.base import Weights
from jaxrl.agents.collect import Step
from jaxrl.agents.experience.storage import Storage
from jaxrl.agents.learning import Report, masked_mean
from jaxrl.core import spaces
from jaxrl.replay import Frame, RewardBalanced, Sample, Sequence, Uniform
from jaxrl.simulation.vector import VectorState

if TYPE_CHECKING:
    from jaxrl.agents.unreal.agent import UNREAL

_MAX_CHANGE_CELLS = 21  # along a side, so 84 pixels make cells of 4
_ON_SEQUENCES = ("value_replay", "pixel_control")


@dataclasses.dataclass(frozen=True)
class AuxiliaryTasks:
    """Value replay, pixel control and reward prediction, as far as `agent` has them on."""

    agent: "UNREAL"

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
            _ = self.buffer  # checks `ready_at`

    @property
    def replays(self) -> bool:
        return self.agent.reward_prediction or self.agent.value_replay or self.agent.pixel_control

    @property
    def buffer(self) -> RewardBalanced:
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
    def change_shape(self) -> tuple[int, ...] | None:
        """That of pixel control's rewards, if it is on."""
        if not self.agent.pixel_control:
            return None
        example = jax.eval_shape(self.agent.env.observation_space.zeros)
        shape: tuple[int, ...] = jax.eval_shape(lambda x: self._change(x, x), example).shape
        return shape

    def weight(self, task: str) -> Any:
        """That of a task's loss in the whole."""
        cells = math.prod(self.change_shape or ())
        shares = {"pixel_control": cells, "reward_prediction": self.agent.rollout_steps}
        divisor = shares.get(task, 1) if self.agent.scale_tasks else 1
        return getattr(self.agent, f"{task}_weight") / divisor

    def init(self) -> Any:
        """Empty replay, or `None`. A stored frame's signal is its successor's mask."""
        if not self.replays:
            return None
        start, mask = self.agent.initial_carry, jnp.zeros(self.agent.num_actions, bool)
        example = self._storage.example(), start.action, start.reward, mask
        return self.buffer.init(jax.eval_shape(Frame.of, *example))

    def add(self, replay: Any, step: Step) -> Any:
        if replay is None:
            return None
        previous = step.carry.action, step.carry.reward
        frame = Frame.of(self._storage.pack(step), *previous, step.next_action_mask)
        return self.buffer.add(replay, frame, valid=step.valid)

    def sample(self, key: jax.Array, replay: Any, envs: VectorState) -> dict[str, Sample]:
        """A batch for each task that is on. Those on sequences share one."""
        agent, samples = self.agent, {}
        sequence_key, window_key = branch(key, 2)
        size = agent.batch_size // devices.count()

        def draw(buffer: Uniform, key: jax.Array) -> Sample:
            sample = buffer.sample(key, replay, size)
            columns = jnp.broadcast_to(sample.env[:, None], sample.valid.shape)
            return replace(sample, items=self._storage.with_instances(sample.items, columns, envs))

        if tasks := [task for task in _ON_SEQUENCES if getattr(agent, task)]:
            sizes = agent.capacity, agent.envs.num_rows
            reader = Sequence(*sizes, ready_at=self.buffer.ready_at, length=agent.rollout_steps)
            samples = dict.fromkeys(tasks, draw(reader, sequence_key))
        if agent.reward_prediction:
            samples["reward_prediction"] = draw(self.buffer, window_key)
        return samples

    def losses(self, weights: Weights, samples: dict[str, Sample]) -> Report:
        tasks = [task for task in _ON_SEQUENCES if task in samples]
        found = self._sequence_losses(weights, samples[tasks[0]], tasks) if tasks else {}
        if "reward_prediction" in samples:
            found["reward_prediction"] = self._reward_loss(weights, samples["reward_prediction"])
        return found

    def _sequence_losses(self, weights: Weights, sample: Sample, tasks: list[str]) -> Report:
        """Means over steps, on sequences that start with no memory."""
        agent, model = self.agent, self.agent.model
        frames, valid = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (sample.items, sample.valid))

        def joined(first: Any, rest: Any) -> Any:
            return jax.tree.map(lambda x, y: jnp.concatenate([x[:1], y]), first, rest)

        stored = joined(frames.observation, frames.next_observation)
        observations = self._storage.observations(stored, joined(valid, valid))
        actions = joined(frames.previous_action, frames.action)
        rewards = joined(frames.previous_reward, frames.reward)
        empty = jnp.zeros((valid.shape[1], agent.memory_size), jnp.float32)
        never = jnp.zeros_like(actions, bool)
        memories = model.unroll(weights, empty, observations, actions, rewards, never)

        def value_replay(memories: jax.Array, _: Any, steps: Frame) -> jax.Array:
            values = model.head(weights, "heads", memories)[1]
            flags = steps.terminated, steps.valid
            return losses.value_replay_loss(values, steps.reward, *flags, agent.gamma)

        def pixel_control(memories: jax.Array, seen: Any, steps: Frame) -> jax.Array:
            before = jax.tree.map(lambda leaf: leaf[:-1], seen)
            after = jax.tree.map(lambda leaf: leaf[1:], seen)
            return losses.pixel_control_loss(
                model.head(weights, "change_values", memories),
                steps.action,
                jax.vmap(self._change)(before, after),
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
        model = self.agent.model
        earlier = jax.tree.map(lambda leaf: leaf[:, :-1], (sample.items.observation, sample.valid))
        features = model.features(weights, self._storage.observations(*earlier))
        logits = model.head(weights, "reward_logits", features)
        classes = self.buffer.reward_class(sample.items.reward[:, -1])
        return masked_mean(losses.reward_prediction_loss(logits, classes), sample.valid[:, -1])

    def _change(self, observation: Any, successor: Any) -> jax.Array:
        space, signal = self.agent.env.observation_space, self.agent.change_signal
        before, after = spaces.encode(space, observation), spaces.encode(space, successor)
        if signal is not None:
            return jnp.asarray(signal(before, after), jnp.float32)
        if getattr(before, "ndim", None) == 3:
            cell = -(-max(before.shape[:2]) // _MAX_CHANGE_CELLS)
            return losses.pixel_change(before, after, cell)
        return jnp.abs(ravel_pytree(after)[0] - ravel_pytree(before)[0])

    @functools.cached_property
    def _keeps_states(self) -> bool:
        return Storage.choose(self.agent.envs, "auto").keeps_states

    @property
    def _storage(self) -> Storage:
        return Storage(self.agent.envs, self._keeps_states)
