"""A function that `jax.vmap` replaces with another, written for the whole batch.

`jax.custom_batching.custom_vmap` does that too, but `jax.grad` fails on it outside a `vmap`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir


def with_batch_form(
    single: Callable[..., jax.Array], batched: Callable[..., jax.Array], *arguments: Any
) -> jax.Array:
    """`single(*arguments)`, and under `jax.vmap`, `batched(axes, *arguments)`.

    `axes` has 0 for each leaf that is mapped and `None` for the others, and the result is mapped on
    its first axis. A derivative that is taken inside the `vmap` is that of `single`. Neither
    function may close over a traced array.
    """
    leaves, structure = jax.tree.flatten(arguments)

    def whole(axes: list[int | None], leaves: list[Any]) -> jax.Array:
        return batched(jax.tree.unflatten(structure, axes), *jax.tree.unflatten(structure, leaves))

    traced = jax.make_jaxpr(lambda *leaves: single(*jax.tree.unflatten(structure, leaves)))(*leaves)
    result: jax.Array = _call.bind(*leaves, single=traced, batched=whole)
    return result


def _evaluate(*arrays: Any, single: Any, **_: Any) -> Any:
    return jaxpr_as_fun(single)(*arrays)[0]


def _map(arrays: Any, axes: Any, *, batched: Any, **_: Any) -> tuple[Any, int]:
    moved = [jnp.moveaxis(x, axis, 0) if axis else x for x, axis in zip(arrays, axes, strict=True)]
    return batched([None if axis is None else 0 for axis in axes], moved), 0


def _differentiate(arrays: Any, tangents: Any, *, single: Any, **_: Any) -> Any:
    changing = {n: x for n, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

    def evaluate(changed: dict[int, Any]) -> Any:
        return _evaluate(*(changed.get(n, x) for n, x in enumerate(arrays)), single=single)

    return jax.jvp(evaluate, ({n: arrays[n] for n in changing},), (changing,))


_call = Primitive("with_batch_form")
_call.def_impl(_evaluate)
_call.def_abstract_eval(lambda *_, single, batched: single.out_avals[0])
mlir.register_lowering(_call, mlir.lower_fun(_evaluate, multiple_results=False))
batching.primitive_batchers[_call] = _map
ad.primitive_jvps[_call] = _differentiate
