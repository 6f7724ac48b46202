"""Turns a policy's outputs into a distribution over an action space, and its draws into actions."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._trees import is_known
from jaxrl.core import spaces
from jaxrl.networks.distributions import Categorical, Gaussian, MultiCategorical

Distribution = Categorical | MultiCategorical | Gaussian

_UNBOUNDED = 1e30  # some suites write the largest float for infinity
_LOWEST_LOG_STD = -10.0
_HIGHEST_LOG_STD = 10.0
_HIGHEST_SCALED_LOG_STD = 1.0  # already wider than the box


@dataclasses.dataclass(frozen=True)
class PolicyActions:
    """For a `Discrete` of any shape, or a `Box` of floats.

    Attributes:
        scaled: Whether the Gaussian is over the box as scaled to ±1, and not in its own units.
    """

    space: spaces.Space
    scaled: bool = True

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.space, spaces.Box) and jnp.issubdtype(self.space.dtype, jnp.floating)

    @property
    def num_outputs(self) -> int:
        """Logits, or the means of a Gaussian."""
        return math.prod(self.space.shape) * int(getattr(self.space, "n", 1))

    def distribution(self, outputs: jax.Array, log_std: Any, mask: Any) -> Distribution:
        """For one instance. `log_std` counts for a `Box`, and `mask` for a `Discrete`."""
        if not self.is_continuous:
            parts = Categorical.of(outputs.reshape(*self.space.shape, -1), mask)
            return MultiCategorical(parts, len(self.space.shape)) if self.space.shape else parts
        is_scaled = jnp.ravel(jnp.logical_and(*self._has_bounds())) & self.scaled
        highest = jnp.where(is_scaled, jnp.float32(_HIGHEST_SCALED_LOG_STD), _HIGHEST_LOG_STD)
        # Mirrored at the limit, because a clip would leave no gradient to come back by.
        log_std = jnp.where(log_std > highest, 2 * highest - log_std, log_std)
        return Gaussian(outputs, jnp.maximum(log_std, _LOWEST_LOG_STD))

    def to_env(self, draw: jax.Array) -> jax.Array:
        """The action for a draw from the distribution, clipped to the box."""
        if not self.is_continuous:
            return draw
        low, high, action = self.space.low, self.space.high, draw.reshape(self.space.shape)
        if self.scaled:
            has_low, has_high = self._has_bounds()
            # With one bound, ±1 is the nearest stretch of that width on its allowed side.
            first = jnp.where(has_low, low, jnp.where(has_high, high - 2, -1))
            last = jnp.where(has_high, high, first + 2)
            action = (first + last) / 2 + action * ((last - first) / 2)
        return jnp.clip(action, low, high).astype(self.space.dtype)

    def from_env(self, action: jax.Array) -> jax.Array:
        """The inverse of `to_env`, for a scaled box that `is_bounded`."""
        low, high = self.space.low, self.space.high
        width = jnp.where(high > low, high - low, 1)
        return jnp.ravel((2 * action - low - high) / width).astype(jnp.float32)

    @property
    def is_bounded(self) -> bool:
        """Traced bounds are taken to be finite."""
        bounds = self._has_bounds()
        return not is_known(bounds) or bool(np.all(bounds[0]) and np.all(bounds[1]))

    def _has_bounds(self) -> tuple[Any, Any]:
        return self.space.low > -_UNBOUNDED, self.space.high < _UNBOUNDED
