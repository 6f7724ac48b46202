"""The gradient step that agents share."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.base import Agent
from jaxrl.core.description import static
from jaxrl.core.fields import Fraction, NonNegative, Positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class GradientAgent(Agent):
    """An agent that learns by gradient descent.

    Attributes:
        learning_rate: Adam's.
        learning_rate_decay: The share of the learning rate that is gone, linearly, by the end of
            the run: 0 keeps it constant and 1 takes it to zero.
        max_grad_norm: Gradients are scaled down to this global norm.
        optimizer: An Optax optimiser to use in place of Adam and `learning_rate`. The clip and the
            decay still apply.
    """

    learning_rate: NonNegative = 1e-3
    learning_rate_decay: Fraction = 0.0
    max_grad_norm: Positive = 10.0
    optimizer: optax.GradientTransformation | None = static(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise ValueError(f"optimizer must be an Optax optimiser, got {self.optimizer!r}")

    def _optimizer(self, progress: Any = 0.0) -> optax.GradientTransformation:
        def float32(value: Any) -> jax.Array:
            return jnp.asarray(value, jnp.float32)

        return optax.chain(
            optax.clip_by_global_norm(float32(self.max_grad_norm)),
            self.optimizer or optax.adam(float32(self.learning_rate)),
            optax.scale(float32(1 - self.learning_rate_decay * progress)),
        )
