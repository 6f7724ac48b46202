"""Statistics of a batch, over the valid samples of all devices."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.shapes import SCALAR, check_shapes, shape_of
from jaxrl._compute import devices
from jaxrl._trees import select
from jaxrl.statistics.moments import Moments, merge_devices


def masked_mean(values: jax.Array, valid: jax.Array | None) -> jax.Array:
    """The mean of `values` where `valid`, or of all, for a loss or its report.

    On several devices it weighs this device's rows so that their average is the mean of all rows.
    """
    valid = _for_each(values, valid)
    if valid is None:
        return jnp.divide(values.sum(), jnp.float32(max(values.size, 1)))
    count = jnp.maximum(devices.total(valid.sum(dtype=jnp.float32)), 1) / devices.count()
    return jnp.where(valid, values, 0).sum() / count


def masked_means(terms: dict[str, jax.Array], valid: jax.Array | None) -> dict[str, jax.Array]:
    """The `masked_mean` of each of `terms`, which have one shape, in a single reduction."""
    means = jax.vmap(masked_mean, (0, None))(jnp.stack(list(terms.values())), valid)
    return dict(zip(terms, means, strict=True))


def standardize(values: jax.Array, valid: jax.Array | None = None) -> jax.Array:
    """`values` with a mean of 0 and a deviation of 1 over all devices' valid rows, and else 0.

    No gradient passes through that mean and deviation.
    """
    valid = _for_each(values, valid)
    moments = merge_devices(Moments.of(jax.lax.stop_gradient(values), valid))
    standard: jax.Array = zero_invalid(valid, (values - moments.mean) / (moments.std + 1e-8))
    return standard


def _for_each(values: jax.Array, valid: jax.Array | None) -> jax.Array | None:
    """`valid`, which has the shape of `values` or is one flag for all, in that shape."""
    shape = shape_of("values", values)
    check_shapes(shape, SCALAR, valid=valid)
    return None if valid is None else jnp.broadcast_to(valid, shape)


def explained_variance(values: jax.Array, returns: jax.Array, valid: jax.Array | None) -> Moments:
    """As a metric: 1 − Var(returns − values) / Var(returns), or no value if returns do not vary."""
    error, whole = merge_devices([Moments.of(x, valid) for x in (returns - values, returns)])
    return Moments.of(1 - jnp.square(error.std / whole.std), whole.std > 0)


def zero_invalid(valid: jax.Array | None, inputs: Any) -> Any:
    """Zeros for the invalid rows of a network's inputs, where a NaN would reach the gradient."""
    return inputs if valid is None else select(valid, inputs, jax.tree.map(jnp.zeros_like, inputs))
