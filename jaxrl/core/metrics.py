"""How the reports of single steps add up to a row of a log."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.moments import Moments

Metrics = dict[str, Moments | jax.Array]
"""What a step reports. A log row holds the mean of merged `Moments`, and the last of an array."""


def merge(earlier: Metrics, later: Metrics) -> Metrics:
    def merge_one(first: Any, second: Any) -> Any:
        return first.merge(second) if isinstance(second, Moments) else second

    return {name: merge_one(earlier[name], later[name]) for name in later}


def merge_steps(stacked: Metrics) -> Metrics:
    """Merges the metrics that `lax.scan` stacked."""
    return {
        name: value.merge_axis() if isinstance(value, Moments) else value[-1]
        for name, value in stacked.items()
    }


def cleared(metrics: Metrics) -> Metrics:
    """Empties the moments and keeps the latest values."""
    return {
        name: jax.tree.map(jnp.zeros_like, value) if isinstance(value, Moments) else value
        for name, value in metrics.items()
    }


def as_row(metrics: Metrics) -> dict[str, jax.Array]:
    """Plain arrays, NaN where there was nothing to average.

    It adds `episodes` and `episode_return_std` to a row that has `episode_return`.
    """
    row = {name: x.mean if isinstance(x, Moments) else x for name, x in metrics.items()}
    returns = metrics.get("episode_return")
    if isinstance(returns, Moments):
        row |= {"episodes": returns.count.clipped(), "episode_return_std": returns.std}
    return row
