"""Lays recorded transitions out as the vector steps that a buffer takes."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.shapes import check_leading, check_shapes, shape_of
from jaxrl._trees import is_known, rows_differ
from jaxrl.core import spaces
from jaxrl.core.transition import Transition

_MASKS = ("action_mask", "next_action_mask")


def in_order(
    steps: Transition, observations: spaces.Space, actions: spaces.Space, mask: Any
) -> Transition:
    """As `[steps]` in replay's dtypes, with `valid`. A rollout goes instance by instance.

    Args:
        mask: The shape and dtype of one, or `None`. Without masks, every action counts as legal.

    Raises:
        ValueError: It names the field that does not fit the spaces.
    """
    if not isinstance(steps, Transition):
        raise ValueError(f"transitions must be a jaxrl.Transition, got {type(steps).__name__}")
    shape = shape_of("reward", steps.reward)
    if len(shape) not in (1, 2) or 0 in shape:
        raise ValueError(f"reward must have shape [steps] or [time, instances], got {shape}")
    valid = np.ones(shape, bool) if steps.valid is None else steps.valid
    check_shapes(shape, terminated=steps.terminated, truncated=steps.truncated, valid=valid)
    fields = {"observation": observations, "next_observation": observations, "action": actions}
    if mask is not None:
        recorded = [name for name in _MASKS if getattr(steps, name) is not None]
        fields |= dict.fromkeys(recorded, spaces.Box(False, True, mask.shape, bool))
    check_leading(shape, **{name: getattr(steps, name) for name in fields})

    def flat(leaf: Any) -> jax.Array:
        array = jnp.asarray(leaf)
        return jax.lax.collapse(array.swapaxes(0, 1), 0, 2) if len(shape) == 2 else array

    count = int(np.prod(shape))
    found = {
        name: space.batched(count).cast(jax.tree.map(flat, getattr(steps, name)), name)
        for name, space in fields.items()
    }
    if mask is not None:
        found = dict.fromkeys(_MASKS, jnp.ones((count, *mask.shape), bool)) | found
    found["reward"] = flat(steps.reward).astype(jnp.float32)
    if is_known(steps, actions.low, actions.high):
        given = {name: getattr(steps, name) for name in (*fields, "reward")}
        _check_values(given, actions, np.asarray(valid, bool))
    flags = {name: flat(getattr(steps, name)).astype(bool) for name in ("terminated", "truncated")}
    return Transition(**found, **flags, valid=flat(valid).astype(bool))


def as_rows(steps: Transition, columns: int) -> tuple[Transition, jax.Array]:
    """`in_order`'s result as `[rows, columns]`, with a stretch of it in each column.

    Returns:
        The steps, of which those that fill a column up are invalid, and where windows must stop:
        at an episode's end, a column's end, and wherever the next step does not start where this
        one led.
    """
    count = len(steps.reward)
    starts = np.arange(columns + 1) * count // columns
    places = starts[:-1] + np.arange(-(-count // columns))[:, None]
    following = jax.tree.map(lambda leaf: jnp.roll(leaf, -1, axis=0), steps.observation)
    breaks = steps.done | rows_differ(steps.next_observation, following, count)
    laid, breaks = jax.tree.map(lambda leaf: leaf[np.minimum(places, count - 1)], (steps, breaks))
    laid = replace(laid, valid=laid.valid & (places < starts[1:]))
    return laid, breaks | (places == starts[1:] - 1)


def _check_values(fields: dict[str, Any], actions: spaces.Space, valid: np.ndarray) -> None:
    def require(name: str, holds: np.ndarray, wish: str) -> None:
        is_bad = valid & ~holds.reshape(*valid.shape, -1).all(axis=-1)
        if is_bad.any():
            raise ValueError(f"{name} must be {wish}, and is not at {np.argwhere(is_bad)[0]}")

    if not valid.any():
        raise ValueError("valid is False for every step, which leaves nothing to learn from")
    for name, field in fields.items():
        for leaf in jax.tree.leaves(field):
            require(name, np.isfinite(leaf), "finite")
    action = np.asarray(fields["action"])
    require("action", (action >= actions.low) & (action <= actions.high), f"in {actions}")
