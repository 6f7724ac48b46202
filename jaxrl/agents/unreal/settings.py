"""UNREAL's settings and the network that they describe, which its agent and its tasks share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl import losses
from jaxrl._checks.fields import Count, Finite, Fraction, NonNegative, Positive
from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.base import Weights
from jaxrl.agents.parts.memory import Memory
from jaxrl.agents.unreal.network import RecurrentActorCritic
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.feedback import action_reward_vector

_MAX_CHANGE_CELLS = 21  # along a side, so 84 pixels make cells of 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNREALSettings(Algorithm):
    """The settings of `UNREAL`.

    Attributes:
        rollout_steps: Vector steps in an iteration.
        memory_size: The width of the GRU.
        gae_lambda: 0 for one-step advantages, up to 1 for whole returns.
        entropy_weight: That of the entropy bonus in the loss.
        value_weight: That of half the value's mean squared error.
        reward_prediction: Whether to predict if a reward is neutral, higher or lower, from the
            observations of the steps before its own.
        reward_prediction_weight: That of this task in the loss, where a window counts as one step
            of a rollout, as in the paper.
        reward_window: Those steps, with the predicted one.
        reward_baseline: The neutral reward.
        reward_tolerance: How far from that a reward is still neutral.
        value_replay: Whether to fit the value to the returns of replayed sequences.
        value_replay_weight: That of this task in the loss.
        pixel_control: Whether to learn dueling Q-values for changing each cell of the observation.
        pixel_control_weight: That of this task in the loss, as a mean over cells.
        pixel_control_gamma: Its discount.
        change_signal: `(observation, next_observation) -> float[...]`, that task's rewards. It
            gets observations as floats. By default, the change in each pixel of an image, or in
            each number of anything else.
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
    capacity: Count = static(32_768)
    ready_at: Count = static(2_000)
    batch_size: Count = static(32)

    @functools.cached_property
    def recall(self) -> Memory:
        """The network, whose cell also takes `feedback`."""
        module = RecurrentActorCritic(
            self.torso,
            nn.GRUCell(self.memory_size),
            self.num_actions,
            self.change_shape,
            reward_window=self.reward_window - 1 if self.reward_prediction else 0,
        )
        feedback = np.zeros(self.num_actions + 1, np.float32)
        return Memory(self.make_model(module, inputs=[feedback]))

    def feedback(self, action: jax.Array, reward: jax.Array) -> jax.Array:
        """float32[..., actions + 1]: previous actions and rewards, as the cell takes them."""
        one = functools.partial(action_reward_vector, self.env.action_space)
        vectors: jax.Array = jnp.vectorize(one, signature="(),()->(n)")(action, reward)
        return vectors

    def head(self, weights: Weights, name: str, inputs: jax.Array) -> Any:
        """The network's method of that name."""
        return self.recall.model.apply(weights.params, inputs, method=name)

    @property
    def change_shape(self) -> tuple[int, ...] | None:
        """That of pixel control's rewards, if it is on."""
        if not self.pixel_control:
            return None
        example = jax.eval_shape(self.env.observation_space.zeros)
        shape: tuple[int, ...] = jax.eval_shape(lambda x: self.change(x, x), example).shape
        return shape

    def change(self, observation: Any, successor: Any) -> jax.Array:
        """Pixel control's rewards for one step."""
        space, signal = self.env.observation_space, self.change_signal
        before, after = spaces.encode(space, observation), spaces.encode(space, successor)
        if signal is not None:
            return jnp.asarray(signal(before, after), jnp.float32)
        if isinstance(before, jax.Array) and before.ndim == 3:
            cell = -(-max(before.shape[:2]) // _MAX_CHANGE_CELLS)
            return losses.pixel_change(before, after, cell)
        return jnp.abs(ravel_pytree(after)[0] - ravel_pytree(before)[0])
