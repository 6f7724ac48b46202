"""Runs a recurrent network over sequences, as the acting loop ran it."""

from collections.abc import Callable
from typing import Any

import jax

from jaxrl._checks.shapes import check_alike, check_axes, check_leading
from jaxrl._trees import select


def unroll(
    cell: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    inputs: Any,
    resets: jax.Array,
    initial: Any,
) -> Any:
    """The outputs, `[time, rows]`, of `cell(carry, input) -> (carry, output)` for one instance.

    Args:
        carry: The one before the first step, with a row for each sequence.
        inputs: Any pytree of `[time, rows, ...]`.
        resets: bool[time, rows]: the steps after which the carry becomes `initial`, which has no
            row axis.
    """
    shape = check_axes("resets", resets, "time", "rows")
    check_leading(shape, inputs=inputs)
    check_alike("carry", carry, initial, shape[1:])
    fresh = jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, resets.shape[1:]), initial)

    def step(carry: Any, row: tuple[Any, jax.Array]) -> tuple[Any, Any]:
        carry, output = jax.vmap(cell)(carry, row[0])
        return select(row[1], fresh, carry), output

    return jax.lax.scan(step, carry, (inputs, resets))[1]
