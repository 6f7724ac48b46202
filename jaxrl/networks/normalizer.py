"""Running normalisation of observations."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.description import record
from jaxrl.statistics.moments import Moments, merge_devices

_VARIANCE_FLOOR = 1e-8
_CLIP = 10.0


@record
class Normalizer:
    """The mean and variance of every number in the observations seen so far."""

    moments: tuple[Moments, ...]  # one for each leaf of an observation

    @staticmethod
    def empty(example: Any) -> "Normalizer":
        return Normalizer(tuple(Moments.empty(leaf.shape) for leaf in jax.tree.leaves(example)))

    def update(self, observations: Any, valid: jax.Array) -> "Normalizer":
        """Takes in the samples of a batch at which `valid` is true."""
        new = merge_devices([Moments.of(leaf, valid) for leaf in jax.tree.leaves(observations)])
        return Normalizer(tuple(map(Moments.merge, self.moments, new)))

    def __call__(self, observation: Any) -> Any:
        """Standardises and clips to ±10. Before any update it only clips."""
        leaves, structure = jax.tree.flatten(observation)
        scaled = []
        for seen, leaf in zip(self.moments, leaves, strict=True):
            count = seen.count.to_float()
            variance = jnp.where(count > 0, seen.squares[0] / jnp.maximum(count, 1), 1)
            standard = (leaf - seen.center[0]) * jax.lax.rsqrt(variance + _VARIANCE_FLOOR)
            scaled.append(jnp.clip(standard, -_CLIP, _CLIP))
        return jax.tree.unflatten(structure, scaled)
