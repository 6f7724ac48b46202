"""Action distributions. Any leading axes are a batch."""

import math

import jax
import jax.numpy as jnp

from jaxrl._checks.shapes import SCALAR, check_axes, check_shapes, shape_of
from jaxrl._compute.choices import argmax, max_of, sum_of
from jaxrl._compute.hashing import hash_fractions
from jaxrl.core.description import record, static
from jaxrl.core.masks import legal

# Far enough down that its exponential is 0, and finite, so that `p * log(p)` is 0 and not NaN.
_IMPOSSIBLE = -1e30
_SHORTEST_WAIT = 2.0**-25  # half the spacing of the fractions, one of which is 0
_HALF_A_STEP = 2.0**-24  # of twice those fractions: it keeps them inside ±1


@record
class Categorical:
    log_probabilities: jax.Array  # float32[..., actions]

    @staticmethod
    def of(logits: jax.Array, mask: jax.Array | None = None) -> "Categorical":
        """Over the legal actions. With none, every action counts as legal."""
        shape = check_axes("logits", logits, "...", "actions")
        logits = jnp.where(legal(mask, shape), logits, _IMPOSSIBLE)
        shifted = logits - max_of(jax.lax.stop_gradient(logits))[..., None]
        return Categorical(shifted - jnp.log(sum_of(jnp.exp(shifted)))[..., None])

    def sample(self, key: jax.Array) -> jax.Array:
        # Each action waits an exponential time, at its probability as the rate. The first wins.
        [fractions] = hash_fractions(key, 1, self.log_probabilities.shape)
        waits = jnp.log(-jnp.log1p(-fractions) + _SHORTEST_WAIT) - self.log_probabilities
        return argmax(-waits)

    def mode(self) -> jax.Array:
        return argmax(self.log_probabilities)

    def log_probability(self, action: jax.Array) -> jax.Array:
        """Of one action for each sample. A distribution without a batch takes any number."""
        if batch := self.log_probabilities.shape[:-1]:
            check_shapes(batch, action=action)
        chosen = jnp.arange(self.log_probabilities.shape[-1]) == jnp.asarray(action)[..., None]
        return sum_of(jnp.where(chosen, self.log_probabilities, 0))

    def entropy(self) -> jax.Array:
        logs = self.log_probabilities
        return -sum_of(jnp.exp(logs) * jnp.maximum(logs, -100))


@record
class MultiCategorical:
    """An action of several independent parts, each with its own mask."""

    parts: Categorical  # over `[..., *shape, actions]`
    rank: int = static()  # the length of `shape`

    def sample(self, key: jax.Array) -> jax.Array:
        return self.parts.sample(key)

    def mode(self) -> jax.Array:
        return self.parts.mode()

    def log_probability(self, action: jax.Array) -> jax.Array:
        return self.parts.log_probability(action).sum(range(-self.rank, 0))

    def entropy(self) -> jax.Array:
        return self.parts.entropy().sum(range(-self.rank, 0))


@record
class Gaussian:
    """Independent along the last axis."""

    mean: jax.Array  # float32[..., size]
    log_std: jax.Array  # float32[..., size], or [size] or [] for all samples

    def sample(self, key: jax.Array) -> jax.Array:
        deviation = jnp.exp(_log_std(self))
        return self.mean + deviation * jax.random.normal(key, self.mean.shape, jnp.float32)

    def mode(self) -> jax.Array:
        return self.mean

    def log_probability(self, action: jax.Array) -> jax.Array:
        """Of one action for each sample. A distribution without a batch takes any number."""
        log_std = _log_std(self)
        batch = self.mean.shape[:-1] or shape_of("action", action)[:-1]
        check_shapes((*batch, self.mean.shape[-1]), action=action)
        distance = (action - self.mean) * jnp.exp(-log_std)
        return jnp.sum(-0.5 * distance**2 - log_std - 0.5 * math.log(2 * math.pi), axis=-1)

    def entropy(self) -> jax.Array:
        return jnp.sum(_log_std(self) + 0.5 * math.log(2 * math.pi * math.e), axis=-1)


@record
class SquashedGaussian:
    """The tanh of a Gaussian that is independent along the last axis, so within ±1."""

    mean: jax.Array  # float32[..., size]
    log_std: jax.Array  # float32[..., size]

    def sample(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A draw and its log density, both with gradients. Near ±1 a draw alone would not tell."""
        [fractions] = hash_fractions(key, 1, self.mean.shape)
        noise = math.sqrt(2) * jax.lax.erf_inv(2 * fractions - 1 + _HALF_A_STEP)
        raw = self.mean + jnp.exp(_log_std(self)) * noise
        log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))  # log(1 - tanh²), safely
        log_density = -0.5 * noise**2 - self.log_std - 0.5 * math.log(2 * math.pi) - log_slope
        return jnp.tanh(raw), log_density.sum(axis=-1)

    def mode(self) -> jax.Array:
        """The tanh of the mean, which is the median."""
        return jnp.tanh(self.mean)


def _log_std(gaussian: Gaussian | SquashedGaussian) -> jax.Array:
    """In the shape of the mean. A record cannot check its own fields, which JAX also rebuilds."""
    shape = check_axes("mean", gaussian.mean, "...", "size")
    check_shapes(shape, shape[-1:], SCALAR, log_std=gaussian.log_std)
    return jnp.broadcast_to(gaussian.log_std, shape)
