"""Targets and losses on plain arrays. In a shape, `...` is any batch, the same in all arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxrl._checks.fields import Count, check
from jaxrl._checks.shapes import SCALAR, check_axes, check_shapes, shape_of
from jaxrl._compute.choices import max_of, sum_of
from jaxrl._trees import is_known
from jaxrl.core.masks import greedy, legal
from jaxrl.returns import lambda_returns

__all__ = [
    "action_value",
    "clipped_policy_loss",
    "pixel_change",
    "pixel_control_loss",
    "quantile_loss",
    "reward_prediction_loss",
    "td_loss",
    "td_target",
    "value_replay_loss",
]


def action_value(q_values: jax.Array, action: jax.Array) -> jax.Array:
    """float[...]: the entry of `q_values`, [..., actions], at `action`."""
    shape = check_axes("q_values", q_values, "...", "actions")
    check_shapes(shape[:-1], action=action)
    # A masked sum, because the gradient of a gather is a scatter, which is slow everywhere.
    chosen = jnp.arange(shape[-1]) == jnp.asarray(action)[..., None]
    return sum_of(jnp.where(chosen, q_values, 0))


def td_target(
    reward: ArrayLike,
    discount: ArrayLike,
    next_q_values: jax.Array,
    next_mask: jax.Array | None = None,
    *,
    selector: jax.Array | None = None,
) -> jax.Array:
    """`reward + discount * Q(next, best legal action)`, without a gradient.

    Args:
        reward: float[...], or a scalar.
        discount: Likewise: `gamma`, or 0 where the episode terminated. A truncation keeps `gamma`.
        next_q_values: float[..., actions], usually from the target network.
        next_mask: bool[..., actions]. With no legal action, every action counts as legal.
        selector: Values that choose the action in place of `next_q_values`. The online network's
            give double Q-learning.
    """
    shape = check_axes("next_q_values", next_q_values, "...", "actions")
    check_shapes(shape[:-1], SCALAR, reward=reward, discount=discount)
    check_shapes(shape, shape[-1:], next_mask=next_mask)
    check_shapes(shape, selector=selector)
    next_q_values, discount = jnp.asarray(next_q_values), jnp.asarray(discount)
    if selector is None:
        best = max_of(jnp.where(legal(next_mask, shape), next_q_values, -jnp.inf))
    else:
        best = action_value(next_q_values, greedy(selector, next_mask))
    future = jnp.where(discount == 0, 0, discount * best)
    return jax.lax.stop_gradient(jnp.asarray(reward) + future)


def td_loss(
    q_values: jax.Array, action: jax.Array, target: jax.Array, delta: ArrayLike = 0.0
) -> jax.Array:
    """float[...]: half the squared error of `q_values[..., action]` against `target`.

    With a `delta` above 0 it is Huber's loss, which grows only linearly beyond that error.
    """
    chosen = action_value(jnp.asarray(q_values), action)
    check_shapes(chosen.shape, target=target)
    check_shapes(chosen.shape, SCALAR, delta=delta)
    if is_known(delta) and np.any(np.asarray(delta) < 0):
        raise ValueError(f"delta must be at least 0, got {delta}")
    target = jnp.asarray(target, chosen.dtype)
    error = jax.lax.stop_gradient(jnp.abs(chosen - target))
    limit = jnp.where(delta == 0, 2 * error, delta).astype(chosen.dtype)
    loss: jax.Array = optax.huber_loss(chosen, target, delta=limit)
    return loss


def quantile_loss(quantiles: jax.Array, targets: jax.Array, delta: ArrayLike = 0.0) -> jax.Array:
    """float[...]: the quantile regression loss, as a mean over all pairs of its two arguments.

    Args:
        quantiles: float[..., n]: estimates at the levels `(i + 0.5) / n`.
        targets: float[..., m]: equally likely returns. No gradient reaches them.
        delta: 0 for the pinball loss. Above 0, errors below it count as their square over twice it.
    """
    *batch, count = check_axes("quantiles", quantiles, "...", "n")
    check_shapes((*batch, check_axes("targets", targets, "...", "m")[-1]), targets=targets)
    check_shapes(SCALAR, delta=delta)
    if is_known(delta) and np.any(np.asarray(delta) < 0):
        raise ValueError(f"delta must be at least 0, got {delta}")
    errors = jax.lax.stop_gradient(targets)[..., None, :] - jnp.asarray(quantiles)[..., None]
    levels = (jnp.arange(count, dtype=errors.dtype)[:, None] + 0.5) / count
    size, limit = jnp.abs(errors), jnp.asarray(delta, errors.dtype)
    smooth = 0.5 * jnp.square(errors) / jnp.where(limit > 0, limit, 1)
    losses = jnp.where(size < limit, smooth, size - 0.5 * limit)
    return (jnp.where(errors < 0, 1 - levels, levels) * losses).mean(axis=(-2, -1))


def clipped_policy_loss(
    log_ratios: jax.Array, advantages: jax.Array, clip_range: ArrayLike
) -> jax.Array:
    """float[...]: PPO's surrogate loss, from the log of new over old action probabilities."""
    shape = shape_of("log_ratios", log_ratios)
    check_shapes(shape, advantages=advantages)
    check_shapes(shape, SCALAR, clip_range=clip_range)
    ratios, reach = jnp.exp(log_ratios), jnp.float32(clip_range)
    return -jnp.minimum(ratios * advantages, jnp.clip(ratios, 1 - reach, 1 + reach) * advantages)


def reward_prediction_loss(logits: jax.Array, reward_class: jax.Array) -> jax.Array:
    """float[...]: the cross-entropy of `logits`, [..., 3]: neutral, higher, lower."""
    batch = shape_of("logits", logits)[:-1]
    check_shapes((*batch, 3), logits=logits)
    check_shapes(batch, reward_class=reward_class)
    return -action_value(jax.nn.log_softmax(logits), reward_class)


def value_replay_loss(
    values: jax.Array,
    rewards: jax.Array,
    terminated: jax.Array,
    valid: jax.Array,
    gamma: ArrayLike,
) -> jax.Array:
    """float[]: half the summed squared error of one replayed window's values against its returns.

    The returns bootstrap from the successor of the last valid step, unless that step terminated.

    Args:
        values: float[length + 1]: of the first observation, then of each step's successor.
        rewards: [length], as `jaxrl.replay.Sequence` samples them.
        terminated: Likewise.
        valid: Likewise.
    """
    [length] = check_axes("rewards", rewards, "length")
    check_shapes((length + 1,), values=values)
    check_shapes((length,), terminated=terminated, valid=valid)
    return _window_loss(values[:-1], values[1:], rewards, terminated, valid, gamma)


def pixel_control_loss(
    q_values: jax.Array,
    actions: jax.Array,
    changes: jax.Array,
    terminated: jax.Array,
    valid: jax.Array,
    gamma: ArrayLike = 0.9,
    next_masks: jax.Array | None = None,
) -> jax.Array:
    """float[]: half the summed squared n-step Q error of one window, with `changes` as rewards.

    Args:
        q_values: float[length + 1, *cells, actions]: of the first observation, then of each step's
            successor.
        changes: float[length, *cells], such as `pixel_change` gives.
        actions: [length].
        terminated: Likewise.
        valid: Likewise.
        next_masks: bool[length, actions]: the legal actions at each successor.
    """
    length, *cells = check_axes("changes", changes, "length", "...")
    num_actions = check_axes("q_values", q_values, "length + 1", "...", "actions")[-1]
    check_shapes((length + 1, *cells, num_actions), q_values=q_values)
    check_shapes((length,), actions=actions, terminated=terminated, valid=valid)
    check_shapes((length, num_actions), next_masks=next_masks)
    cell_axes = range(1, changes.ndim)

    def over_cells(steps: jax.Array) -> jax.Array:
        return jnp.broadcast_to(jnp.expand_dims(steps, cell_axes), changes.shape)

    allowed = jnp.expand_dims(legal(next_masks, (length, num_actions)), cell_axes)
    chosen = action_value(q_values[:-1], over_cells(actions))
    best = jnp.where(allowed, q_values[1:], -jnp.inf).max(axis=-1)
    return _window_loss(chosen, best, changes, over_cells(terminated), over_cells(valid), gamma)


def pixel_change(
    observation: jax.Array, next_observation: jax.Array, cell_size: int = 1
) -> jax.Array:
    """float32[height // cell_size, width // cell_size]: how much each cell of an image changed.

    It is the absolute difference, averaged over the cell and its channels. Rows and columns that
    do not fill a cell are cropped evenly from both sides.
    """
    shape = check_axes("observation", observation, "height", "width", "channels")
    check_shapes(shape, next_observation=next_observation)
    if check("cell_size", Count, cell_size) > min(shape[:2]):
        raise ValueError(f"cell_size must fit in an image of shape {shape}, got {cell_size}")
    change = jnp.abs(jnp.float32(next_observation) - jnp.float32(observation)).mean(axis=-1)
    (rows, top), (columns, left) = (divmod(side, cell_size) for side in change.shape)
    change = change[top // 2 :, left // 2 :][: rows * cell_size, : columns * cell_size]
    means: jax.Array = change.reshape(rows, cell_size, columns, cell_size).mean(axis=(1, 3))
    return means


def _window_loss(
    predictions: jax.Array,
    next_values: jax.Array,
    rewards: jax.Array,
    terminated: jax.Array,
    valid: jax.Array,
    gamma: ArrayLike,
) -> jax.Array:
    check_shapes(SCALAR, gamma=gamma)
    is_last = ~jnp.concatenate([valid[1:], jnp.zeros_like(valid[:1])])
    targets = lambda_returns(rewards, terminated, is_last, next_values, gamma)
    return 0.5 * jnp.square(jnp.where(valid, predictions - targets, 0)).sum()
