"""A loss on batches as an update, for the `fit` of replay and of minibatches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import optax

from jaxrl._checks.shapes import SCALAR, check_shapes
from jaxrl.agents.learning import Learner, Report

Carry = TypeVar("Carry")
Update = Callable[[Carry, Any], tuple[Carry, Report]]
"""`update(carry, batch) -> (carry, report)`."""
BatchLoss = Callable[[Any, Any, Any], tuple[jax.Array, Report]]
"""`loss(params, state, batch) -> (value, report)`, with a mean or a value for each row."""


def descent(
    loss: BatchLoss, optimizer: optax.GradientTransformation, state: Any, norm: bool = False
) -> Update[Learner]:
    def update(learner: Learner, batch: Any) -> tuple[Learner, Report]:
        def checked(params: Any) -> tuple[jax.Array, Report]:
            value, report = loss(params, state, batch)
            check_shapes(jax.tree.leaves(batch)[0].shape[:1], SCALAR, loss=value)
            return value, report

        return learner.step(checked, optimizer, state.params, norm)

    return update


def learned_state(state: Any, learner: Learner) -> Any:
    params = learner.params(state.params)
    return replace(state, params=params, optimizer_state=learner.optimizer_state)
