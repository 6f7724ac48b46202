"""A scan that stacks its outputs in few writes."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxrl._compute.layout import Layout
from jaxrl._trees import strengthen

Carry = TypeVar("Carry")

_SMALL_ROW = 8


def scan_packed(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    inputs: Any,
    seldom_read: Callable[[Any], Any] = lambda outputs: None,
) -> tuple[Carry, Any]:
    """`jax.lax.scan`, where the small outputs of a step are stacked by one write for each dtype.

    None of those is then dropped for being unused, so `step` should return only what is needed.
    The parts that `seldom_read` picks from its outputs stay apart, and cost nothing unless read.
    """
    if len(jax.tree.leaves(inputs)[0]) == 1:
        return jax.lax.scan(step, carry, inputs)
    traced = []

    def packing(carry: Carry, row: Any) -> tuple[Carry, Any]:
        carry, outputs = step(carry, row)
        leaves, structure = jax.tree.flatten(strengthen(outputs))
        indices = jax.tree.unflatten(structure, range(len(leaves)))
        apart = set(jax.tree.leaves(seldom_read(indices)))
        small = {
            index: leaf
            for index, leaf in enumerate(leaves)
            if math.prod(leaf.shape[1:]) <= _SMALL_ROW and index not in apart
        }
        traced.append((structure, layout := Layout.of(small)))
        large = {i: x for i, x in enumerate(leaves) if i not in small}
        return carry, (layout.pack(small, ()), large)

    carry, (vectors, large) = jax.lax.scan(packing, carry, inputs)
    structure, layout = traced[-1]
    leaves = layout.unpack(vectors, jax.tree.leaves(inputs)[0].shape[:1]) | large
    return carry, jax.tree.unflatten(structure, [leaves[i] for i in range(len(leaves))])
