"""A suite's `reset` and `step`, without the parts of its state that no step reads.

A compiler cannot drop those, since they are results. In MJX they are most of what a reset computes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

Reset = Callable[[jax.Array], Any]
Step = Callable[[Any, Any], Any]


def lean(
    reset: Reset, step: Step, action: Any, is_wanted: Callable[[str], bool]
) -> tuple[Reset, Step]:
    """`reset(key)` and `step(state, action)`, for a state that has `None` at the other leaves.

    Args:
        reset: It takes a raw key, uint32[2].
        action: An example of one.
        is_wanted: Whether a leaf stays even if no step reads it, by a path such as `data.qpos`.
    """
    traced_reset, state = jax.make_jaxpr(reset, return_shape=True)(jax.random.PRNGKey(0))
    traced_step = jax.make_jaxpr(step)(state, action)
    named, structure = jax.tree.flatten_with_path(state)
    kept = [is_wanted(jax.tree_util.keystr(path, simple=True, separator=".")) for path, _ in named]
    while True:
        is_read = dce_jaxpr(traced_step.jaxpr, kept)[1][: len(kept)]
        before, kept = kept, [x or y for x, y in zip(kept, is_read, strict=True)]
        if kept == before:
            break

    def as_state(leaves: Sequence[Any]) -> Any:
        rest = iter(leaves)
        return jax.tree.unflatten(structure, [next(rest) if is_kept else None for is_kept in kept])

    lean_reset = _pruned(traced_reset, [True], kept)
    lean_step = _pruned(traced_step, [*kept, True], kept)
    return (
        jax.jit(lambda key: as_state(lean_reset(key))),
        jax.jit(lambda state, action: as_state(lean_step(*jax.tree.leaves(state), action))),
    )


def _pruned(traced: ClosedJaxpr, inputs: list[bool], outputs: list[bool]) -> Callable[..., Any]:
    jaxpr, _ = dce_jaxpr(traced.jaxpr, outputs, instantiate=inputs)
    function: Callable[..., Any] = jaxpr_as_fun(ClosedJaxpr(jaxpr, traced.consts))
    return function
