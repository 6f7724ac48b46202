"""A recurrent actor-critic with UNREAL's auxiliary tasks (Jaderberg and others, 2016)."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl import losses
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, Weights
from jaxrl.agents.optimization import Report, descend, mean_share
from jaxrl.agents.recurrent import Recall, RecurrentAgent
from jaxrl.agents.storage import Storage
from jaxrl.core import devices, spaces
from jaxrl.core.description import record, select, static
from jaxrl.core.fields import Count, Finite, Fraction, NonNegative
from jaxrl.core.hashing import branch, fold
from jaxrl.core.metrics import Metrics
from jaxrl.core.moments import Moments
from jaxrl.core.seeds import Seeds
from jaxrl.networks.heads import RecurrentActorCritic
from jaxrl.replay import Frame, RewardBalanced, Sample, Sequence
from jaxrl.simulation.rollouts import initial_carry

_MAX_CHANGE_CELLS = 21  # along a side, so 84 pixels make cells of 4


@record
class UNREALState(AgentState):
    carry: Recall  # one row for each environment
    replay: Any  # `None` with every task off


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNREAL(RecurrentAgent):
    """A recurrent advantage actor-critic, with three auxiliary tasks on replayed frames.

    With the tasks off it is A2C. The network takes the previous action and reward, and rewards are
    clipped to ±1 for learning. An iteration is one rollout and one update, and replayed sequences
    are as long as a rollout.

    Attributes:
        reward_prediction: Whether to predict a reward's class from the observations of the
            `reward_window - 1` steps before its own. `reward_baseline` and `reward_tolerance` say
            what is neutral.
        value_replay: Whether to fit the value to the returns of replayed sequences.
        pixel_control: Whether to learn which actions change the observation most, with the
            discount `pixel_control_gamma`.
        change_signal: `(observation, next_observation) -> float[...]`, that task's rewards. It
            gets observations as floats. By default, the change in each pixel of an image, or in
            each number of anything else.
        capacity: Frames kept in replay.
        ready_at: Frames that must be stored before the tasks begin.
        batch_size: Sequences, and reward windows, replayed in each update.
    """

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
    capacity: Count = static(32_768)
    ready_at: Count = static(2_000)
    batch_size: Count = static(32)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.change_signal is not None and not callable(self.change_signal):
            raise ValueError(f"change_signal must be a function, got {self.change_signal!r}")
        if self.reward_window < 2:
            raise ValueError(f"reward_window must be at least 2, got {self.reward_window}")
        if self._replays:
            least = max(self.rollout_steps, self.reward_window) * self.envs.num_rows
            if self.capacity < least:
                raise ValueError(
                    f"capacity must be at least {least}, a rollout and a reward window for each "
                    f"environment, got {self.capacity}"
                )
            _ = self._buffer  # checks `ready_at`

    @property
    def split_sizes(self) -> dict[str, int]:
        return super().split_sizes | ({"batch_size": self.batch_size} if self._replays else {})

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> UNREALState:
        start = self.initial_carry
        more = start.memory, self._previous(start.action, start.reward)
        state = self._start(key, total_steps, self._model, self._optimizer(), *more)
        mask = jnp.zeros(self._num_actions, bool)  # a stored frame's signal is its successor's mask
        example = jax.eval_shape(
            Frame.of, self._storage.example(), start.action, start.reward, mask
        )
        return UNREALState(
            **vars(state),
            carry=initial_carry(self.policy(state), self.envs.num_rows),
            replay=self._buffer.init(example) if self._replays else None,
        )

    def step(self, state: UNREALState) -> tuple[UNREALState, Metrics]:
        key, acting_key, replay_key = branch(state.key, 3)
        optimizer, first_memory = self._optimizer(state.clock.progress), state.carry.memory
        weights = Weights(state.params, state.normalizer)
        state, (frames, steps) = jax.lax.scan(
            functools.partial(self._collect, weights),
            replace(state, key=key),
            fold(acting_key, jnp.arange(self.rollout_steps)),
        )
        state, acting = self._monitor(state, steps)
        sequences, windows = self._sample(devices.own_key(replay_key), state.replay)

        def loss(params: Any) -> tuple[jax.Array, Report]:
            learned = replace(weights, params=params)
            total, report = self._actor_critic_loss(learned, first_memory, frames)
            tasks = self._sequence_losses(learned, sequences) | self._reward_loss(learned, windows)
            for task, value in tasks.items():
                total += getattr(self, f"{task}_weight") * value
            return total, report | {f"{task}_loss": value for task, value in tasks.items()}

        params, optimizer_state, report = descend(
            loss, optimizer, state.params, state.optimizer_state
        )
        metrics = acting | {name: Moments.of(x) for name, x in report.items()}
        samples = {
            "value_replay": sequences,
            "pixel_control": sequences,
            "reward_prediction": windows,
        }
        for task, sample in samples.items():
            if sample is not None and (name := f"{task}_loss") in report:
                metrics[name] = Moments.of(report[name], sample.valid.any())
        return replace(state, params=params, optimizer_state=optimizer_state), metrics

    def _collect(self, weights: Weights, state: UNREALState, key: jax.Array) -> tuple[Any, Any]:
        """One vector step, into replay: frames whose signal is `(mask, V(next))`, and the step."""
        keys, observations, masks = self._acting_inputs(key, state)
        act, before = jax.vmap(functools.partial(self.act, weights)), state.carry
        carry, actions, _ = act(keys, before, observations, masks)
        envs, step = self.envs.advance(state.envs, actions)
        state = self._account(state, envs, observations, step.valid)

        def value(carry: Recall, snapshot: Any) -> Any:
            features = self._features(weights, self.envs.look(snapshot)[0])
            return self._call(weights, "heads", self._remember(weights, carry, features))[1]

        carry = self.observe_reward(carry, step.reward)
        signal = masks, jax.vmap(value)(carry, step.next_observation)
        seen = replace(step, observation=observations, next_observation=None)
        replay = state.replay
        if replay is not None:
            packed = self._storage.pack(step)
            stored = Frame.of(packed, before.action, before.reward, step.next_action_mask)
            replay = self._buffer.add(replay, stored, valid=step.valid)
        carry = select(step.done | ~step.valid, initial_carry(self.policy(state), len(keys)), carry)
        frame = Frame.of(seen, before.action, before.reward, signal)
        return replace(state, carry=carry, replay=replay), (frame, step)

    def _sequence_losses(self, weights: Weights, sample: Sample | None) -> Report:
        """Value replay and pixel control, for each step, on sequences that start with no memory."""
        if sample is None:
            return {}
        frames, valid = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (sample.items, sample.valid))

        def joined(first: Any, rest: Any) -> Any:
            return jax.tree.map(lambda x, y: jnp.concatenate([x[:1], y]), first, rest)

        stored = joined(frames.observation, frames.next_observation)
        observations = self._storage.observations(stored, joined(valid, valid))
        actions = joined(frames.previous_action, frames.action)
        rewards = joined(frames.previous_reward, frames.reward)
        blank = jnp.zeros((valid.shape[1], self.memory_size), jnp.float32)
        never = jnp.zeros_like(actions, bool)
        memories = self._unroll(weights, blank, observations, actions, rewards, never)

        def value_replay(memories: jax.Array, _: Any, steps: Frame) -> jax.Array:
            values = self._call(weights, "heads", memories)[1]
            flags = steps.terminated, steps.valid
            return losses.value_replay_loss(values, steps.reward, *flags, self.gamma)

        def pixel_control(memories: jax.Array, seen: Any, steps: Frame) -> jax.Array:
            before = jax.tree.map(lambda leaf: leaf[:-1], seen)
            after = jax.tree.map(lambda leaf: leaf[1:], seen)
            return losses.pixel_control_loss(
                self._call(weights, "change_values", memories),
                steps.action,
                jax.vmap(self._change)(before, after),
                steps.terminated,
                steps.valid,
                self.pixel_control_gamma,
                self._mask(steps.signal),
            )

        report, mean, lengths = {}, mean_share(valid), jnp.maximum(valid.sum(axis=0), 1)
        for task in (value_replay, pixel_control):
            if getattr(self, task.__name__):
                totals = jax.vmap(task, 1)(memories, observations, replace(frames, valid=valid))
                report[task.__name__] = mean(totals / lengths)
        return report

    def _reward_loss(self, weights: Weights, sample: Sample | None) -> Report:
        if sample is None:
            return {}
        earlier = jax.tree.map(lambda leaf: leaf[:, :-1], (sample.items.observation, sample.valid))
        features = self._feature_grid(weights, self._storage.observations(*earlier))
        logits = self._call(weights, "reward_logits", features)
        classes = self._buffer.reward_class(sample.items.reward[:, -1])
        loss = mean_share(sample.valid[:, -1])(losses.reward_prediction_loss(logits, classes))
        return {"reward_prediction": loss}

    def _sample(self, key: jax.Array, replay: Any) -> tuple[Sample | None, Sample | None]:
        """Sequences and reward windows, from one ring, for the tasks that are on."""
        size, (sequence_key, window_key) = self.batch_size // devices.count(), branch(key, 2)
        sequences = windows = None
        if self.value_replay or self.pixel_control:
            buffer = self._buffer
            reader = Sequence(
                buffer.capacity,
                buffer.num_envs,
                ready_at=buffer.ready_at,
                length=self.rollout_steps,
            )
            sequences = reader.sample(sequence_key, replay, size)
        if self.reward_prediction:
            windows = self._buffer.sample(window_key, replay, size)
        return sequences, windows

    def _change(self, observation: Any, successor: Any) -> jax.Array:
        before, after = (
            spaces.encode(self.env.observation_space, x) for x in (observation, successor)
        )
        if self.change_signal is not None:
            return jnp.asarray(self.change_signal(before, after), jnp.float32)
        if getattr(before, "ndim", None) == 3:
            return losses.pixel_change(
                before, after, -(-max(before.shape[:2]) // _MAX_CHANGE_CELLS)
            )
        return jnp.abs(ravel_pytree(after)[0] - ravel_pytree(before)[0])

    @property
    def _replays(self) -> bool:
        return self.reward_prediction or self.value_replay or self.pixel_control

    @functools.cached_property
    def _storage(self) -> Storage:
        return Storage.choose(self.envs, "auto")

    @property
    def _buffer(self) -> RewardBalanced:
        return RewardBalanced(
            self.capacity,
            self.envs.num_rows,
            ready_at=-(-self.ready_at // devices.count()),
            length=self.reward_window,
            baseline=self.reward_baseline,
            tolerance=self.reward_tolerance,
        )

    @property
    def _model(self) -> RecurrentActorCritic:
        def change() -> jax.Array:
            return self._change(
                self.env.observation_space.zeros(), self.env.observation_space.zeros()
            )

        shape = jax.eval_shape(change).shape if self.pixel_control else None
        window = (self.reward_window - 1) * self.reward_prediction
        return RecurrentActorCritic(self._torso, self._num_actions, self.memory_size, shape, window)
