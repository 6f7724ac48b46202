"""DQN's update, for a training loop of your own. `jaxrl.DQN` runs its target and its loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_axes, check_leading, check_shapes
from jaxrl._compute import devices
from jaxrl._compute.platforms import map_network
from jaxrl._trees import select
from jaxrl.agents.parts.averages import masked_mean, zero_invalid
from jaxrl.agents.parts.gradients import Report, compute_updates
from jaxrl.core.masks import greedy
from jaxrl.core.transition import Transition
from jaxrl.losses import action_value, quantile_loss, td_loss, td_target
from jaxrl.replay import Batch

QFunction = Callable[[Any, Any], jax.Array]
"""`q_function(params, observation) -> float[actions]`, for one observation."""

_SEEN = ("observation", "next_observation", "next_action_mask")


def dqn_update(
    q_function: QFunction,
    optimizer: optax.GradientTransformation,
    params: Any,
    target_params: Any,
    optimizer_state: optax.OptState,
    batch: Transition,
    gamma: ArrayLike | None = None,
    *,
    double: bool = False,
    weights: ArrayLike | None = None,
    huber_delta: ArrayLike = 0.0,
) -> tuple[Any, optax.OptState, Report]:
    """One gradient step on half the mean squared TD error of the valid transitions of `batch`.

    With no valid one, the parameters and the optimiser's state stay as they are.

    Args:
        q_function: `(params, observation) -> float[actions]`, for one observation.
        batch: Transitions with one leading axis. Truncated ones bootstrap, and the target keeps to
            `next_action_mask` if there is one.
        gamma: The discount, for all transitions or for each. Leave it out if the batch has a
            `discount`, as one from an `EnvReplay` with a `gamma` has.
        double: Whether `params` choose the next action, which `target_params` then value.
        weights: Each transition's weight in the loss, or one for all. By default those of a batch
            from `EnvReplay`, or else 1.
        huber_delta: The TD error beyond which the loss grows only linearly; 0 for no limit.

    Returns:
        The new parameters, the new optimiser state, and `loss`, `mean_q` (of the actions taken)
        and `td_errors`, float[batch], which are 0 for invalid transitions.
    """
    batch = _as_batch(batch, gamma, weights)
    check_shapes(batch.reward.shape, SCALAR, huber_delta=huber_delta)
    target = q_target(q_function, target_params, batch, selector=params if double else None)
    observation, target = zero_invalid(batch.valid, (batch.observation, target))
    batch = replace(batch, observation=observation)

    def loss(params: Any) -> tuple[jax.Array, Report]:
        losses, report = q_loss(q_function, params, batch, target, huber_delta)
        return masked_mean(losses, batch.valid), report

    updates, next_state, report = compute_updates(loss, optimizer, params, optimizer_state)
    stepped = optax.apply_updates(params, updates), next_state
    if batch.valid is not None:  # momentum and weight decay would move them without a gradient
        has_data = devices.total(batch.valid.sum(dtype=jnp.int32)) > 0
        stepped = select(has_data, stepped, (params, optimizer_state))
    return *stepped, report


def q_target(
    q_function: QFunction, target_params: Any, batch: Batch, selector: Any = None
) -> jax.Array:
    """float32[batch], without a gradient. The parameters `selector` choose the next action."""

    def next_q_values(params: Any) -> jax.Array:
        values = jax.vmap(q_function, in_axes=(None, 0))(params, batch.next_observation)
        check_axes("q_function's results", values, "batch", "actions")
        return values

    return td_target(
        batch.reward,
        batch.discount,
        next_q_values(target_params),
        batch.next_action_mask,
        selector=None if selector is None else next_q_values(selector),
    )


def q_loss(
    q_function: QFunction, params: Any, batch: Batch, target: jax.Array, huber_delta: ArrayLike
) -> tuple[jax.Array, Report]:
    """float32[batch], and a report with `mean_q` and `td_errors`."""
    q_values = map_network(q_function, params, batch.observation)
    chosen = action_value(q_values, batch.action)
    report = {
        "mean_q": masked_mean(chosen, batch.valid),
        "td_errors": zero_invalid(batch.valid, target - chosen),
    }
    return td_loss(q_values, batch.action, target, huber_delta) * batch.weight, report


def quantile_target(
    q_function: QFunction, target_params: Any, batch: Batch, selector: Any = None
) -> jax.Array:
    """float32[batch, quantiles]: as `q_target`, from a function to [actions, quantiles]."""
    over_batch = jax.vmap(q_function, in_axes=(None, 0))
    quantiles = over_batch(target_params, batch.next_observation)
    choosing = quantiles if selector is None else over_batch(selector, batch.next_observation)
    best = _of_action(quantiles, greedy(choosing.mean(axis=-1), batch.next_action_mask))
    discount = batch.discount[:, None]
    future = jnp.where(discount == 0, 0, discount * best)
    return jax.lax.stop_gradient(batch.reward[:, None] + future)


def quantile_q_loss(
    q_function: QFunction, params: Any, batch: Batch, target: jax.Array, huber_delta: ArrayLike
) -> tuple[jax.Array, Report]:
    """As `q_loss`, likewise. Its `td_errors` are those of the means."""
    chosen = _of_action(map_network(q_function, params, batch.observation), batch.action)
    report = {
        "mean_q": masked_mean(chosen.mean(axis=-1), batch.valid),
        "td_errors": zero_invalid(batch.valid, (target - chosen).mean(axis=-1)),
    }
    return quantile_loss(chosen, target, huber_delta) * batch.weight, report


def _of_action(quantiles: jax.Array, action: jax.Array) -> jax.Array:
    return jax.vmap(action_value, (-1, None), -1)(quantiles, action)


def _as_batch(steps: Transition, gamma: ArrayLike | None, weights: ArrayLike | None) -> Batch:
    """With its shapes checked, and a discount and a weight for each transition."""
    size = check_axes("batch.reward", steps.reward, "batch")
    check_shapes(
        size, **{f"batch.{x}": getattr(steps, x) for x in ("action", "terminated", "valid")}
    )
    check_shapes(size, SCALAR, gamma=gamma, weights=weights)
    check_leading(size, **{f"batch.{x}": getattr(steps, x) for x in _SEEN})
    discount: Any
    discount, weight = (steps.discount, steps.weight) if isinstance(steps, Batch) else (None, None)
    if gamma is None and discount is None:
        raise ValueError("gamma must be given, since the batch has no discount")
    if gamma is not None and discount is not None and gamma is not discount:
        raise ValueError("gamma must be left out, since the batch has a discount of its own")
    if gamma is not None:
        discount = gamma
    if weights is None:
        weights = 1.0 if weight is None else weight
    return Batch(
        steps.observation,
        steps.action,
        jnp.asarray(steps.reward),
        steps.terminated,
        None,  # type: ignore[arg-type]
        steps.next_observation,
        next_action_mask=steps.next_action_mask,
        valid=steps.valid,
        discount=jnp.where(steps.terminated, 0, discount),
        weight=jnp.asarray(weights),
    )
