"""Value targets and losses on plain arrays. Any leading axes are a batch."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl.core.masks import greedy

__all__ = ["action_value", "td_loss", "td_target"]


def action_value(q_values: jax.Array, action: jax.Array) -> jax.Array:
    """float[...]: the entry of `q_values`, [..., actions], at `action`."""
    # A masked sum, because the gradient of a gather is a scatter, which is slow everywhere.
    chosen = jnp.arange(q_values.shape[-1]) == jnp.asarray(action)[..., None]
    return jnp.where(chosen, q_values, 0).sum(axis=-1)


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
        discount: `gamma`, or 0 where the episode terminated. A truncation keeps `gamma`.
        next_q_values: float[..., actions], usually from the target network.
        next_mask: bool[..., actions]. With no legal action, every action counts as legal.
        selector: Values that choose the action in place of `next_q_values`. The online network's
            give double Q-learning.
    """
    next_q_values, discount = jnp.asarray(next_q_values), jnp.asarray(discount)
    best = greedy(next_q_values if selector is None else selector, next_mask)
    future = jnp.where(discount == 0, 0, discount * action_value(next_q_values, best))
    return jax.lax.stop_gradient(jnp.asarray(reward) + future)


def td_loss(q_values: jax.Array, action: jax.Array, target: jax.Array) -> jax.Array:
    """float[...]: the Huber loss, with δ = 1, of `q_values[..., action]` against `target`."""
    chosen = action_value(jnp.asarray(q_values), action)
    chex.assert_equal_shape([chosen, jnp.asarray(target)], exception_type=ValueError)
    loss: jax.Array = optax.huber_loss(chosen, jnp.asarray(target, chosen.dtype))
    return loss
