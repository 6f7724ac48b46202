"""DQN's update as one function, for a training loop of your own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_axes, check_leading, check_shapes
from jaxrl._compute import devices
from jaxrl._trees import select
from jaxrl.agents.learning import Report, masked_mean, zero_invalid
from jaxrl.core.transition import Transition
from jaxrl.losses import action_value, td_loss, td_target

_SEEN = ("observation", "next_observation", "next_action_mask")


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
    huber_delta: ArrayLike = 0.0,
) -> tuple[Any, optax.OptState, Report]:
    """One gradient step on half the mean squared TD error of the valid rows of `batch`.

    With no valid row, the parameters and the optimiser's state stay as they are.

    Args:
        q_function: `(params, observation) -> float[actions]`, for one observation.
        batch: Transitions with one leading axis. Truncated ones bootstrap, and the target keeps to
            `next_action_mask` if there is one.
        gamma: The discount, for all rows or for each.
        double: Whether `params` choose the next action, which `target_params` then value.
        weights: Each row's weight in the loss, or one for all.
        huber_delta: The TD error beyond which the loss grows only linearly; 0 for no limit.

    Returns:
        The new parameters, the new optimiser state, and `loss`, `mean_q` (of the actions taken)
        and `td_errors`, float[batch], which are 0 in invalid rows.
    """
    rows = check_axes("batch.reward", batch.reward, "batch")
    flat = {f"batch.{x}": getattr(batch, x) for x in ("action", "terminated", "valid")}
    check_shapes(rows, **flat)
    check_shapes(rows, SCALAR, gamma=gamma, weights=weights, huber_delta=huber_delta)
    check_leading(rows, **{f"batch.{x}": getattr(batch, x) for x in _SEEN})

    def q_values(params: Any, observations: Any) -> jax.Array:
        values = jax.vmap(q_function, in_axes=(None, 0))(params, observations)
        check_axes("q_function's results", values, "batch", "actions")
        return values

    target = td_target(
        batch.reward,
        jnp.where(batch.terminated, 0, gamma),
        q_values(target_params, batch.next_observation),
        batch.next_action_mask,
        selector=q_values(params, batch.next_observation) if double else None,
    )
    observation, target = zero_invalid(batch.valid, (batch.observation, target))

    def loss(params: Any) -> tuple[jax.Array, jax.Array]:
        values = q_values(params, observation)
        losses = td_loss(values, batch.action, target, huber_delta) * jnp.asarray(weights)
        return masked_mean(losses, batch.valid), action_value(values, batch.action)

    # Unlike `gradient_step`, it trains all of `params`, whatever their names.
    (value, chosen), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    report = {"loss": value, "mean_q": masked_mean(chosen, batch.valid)}
    gradients, report = devices.mean((gradients, report))
    updates, next_state = optimizer.update(gradients, optimizer_state, params)
    stepped = optax.apply_updates(params, updates), next_state
    if batch.valid is not None:  # momentum and weight decay would move them without a gradient
        has_rows = devices.total(batch.valid.sum(dtype=jnp.int32)) > 0
        stepped = select(has_rows, stepped, (params, optimizer_state))
    return *stepped, report | {"td_errors": zero_invalid(batch.valid, target - chosen)}
