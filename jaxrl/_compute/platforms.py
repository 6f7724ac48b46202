"""Forms of one computation that differ by platform. Their results agree up to rounding."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np

from jaxrl._trees import select

Carry = TypeVar("Carry")
T = TypeVar("T")

_SLICES = 8

DETERMINISTIC = {
    "xla_gpu_deterministic_ops": True,
    # It cuts a CPU's loops by the number of cores, whatever the pool, and the pieces round apart.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
"""The compiler options under which a program gives the same bits each time, on any cores."""

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
"""By default XLA leaves half of each register unused on a CPU that has AVX-512."""


def for_brief_use(options: dict[str, Any] | None) -> dict[str, Any]:
    """`options`, for a program that runs for little of a run, such as its start.

    On a CPU it then compiles in half the time, and runs up to a fifth slower. `XLA_FLAGS` prevails.
    """
    quick: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jaxlib.version.__version__.startswith("0.10."):  # later ones have one kind of emitter
        quick["xla_cpu_use_fusion_emitters"] = False
    flags = os.environ.get("XLA_FLAGS", "")
    unset = {name: x for name, x in quick.items() if name not in flags}
    return (options or {}) | (unset if default_platform() == "cpu" else {})


def default_platform() -> str:
    """That of the default device, which need not be the default backend's."""
    return str(next(iter(jax.device_put(0).devices())).platform)


def short_scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, inputs: Any
) -> tuple[Carry, Any]:
    """`jax.lax.scan` over a few steps, unrolled on an accelerator.

    There every turn of a loop costs launches of its own, and cuts the program's command buffer in
    two. On a CPU a turn costs nothing, and each copy of `step` takes time to compile.
    """
    scan = functools.partial(jax.lax.scan, step)
    result: tuple[Carry, Any] = jax.lax.platform_dependent(
        carry, inputs, cpu=scan, default=functools.partial(scan, unroll=True)
    )
    return result


def only_if(
    condition: jax.Array, step: Callable[[Carry], tuple[Carry, T]], carry: Carry
) -> tuple[Carry, T]:
    """`step(carry)` if `condition` holds, and else `carry` with zeros for the other result.

    A CPU branches. A GPU would wait for the host to read the condition, so an accelerator takes the
    step either way, and selects.
    """
    step = jax.jit(step)  # traced once for both forms

    def skip(carry: Carry) -> tuple[Carry, T]:
        return carry, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, carry)[1])

    result: tuple[Carry, T] = jax.lax.platform_dependent(
        carry,
        cpu=lambda carry: jax.lax.cond(condition, step, skip, carry),
        default=lambda carry: select(condition, step(carry), skip(carry)),
    )
    return result


def running_sums(terms: jax.Array, factors: jax.Array, reverse: bool = False) -> jax.Array:
    """`sums[t] = terms[t] + factors[t] * sums[t - 1]` along the first axis, or with `t + 1`.

    Nothing passes a factor of 0, not even a NaN. A CPU goes step by step. An accelerator would
    launch kernels for each step, so it doubles the reach of all sums at once.
    """
    sums: jax.Array = jax.lax.platform_dependent(
        terms,
        factors,
        cpu=functools.partial(sums_by_steps, reverse=reverse),
        default=functools.partial(sums_by_doubling, reverse=reverse),
    )
    return sums


def _extend(terms: jax.Array, factors: jax.Array, earlier: jax.Array) -> jax.Array:
    return terms + factors * jnp.where((factors == 0) & ~jnp.isfinite(earlier), 0, earlier)


def sums_by_steps(terms: jax.Array, factors: jax.Array, reverse: bool) -> jax.Array:
    def step(earlier: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = _extend(*row, earlier)
        return total, total

    first = jnp.zeros_like(terms, shape=terms.shape[1:])
    return jax.lax.scan(step, first, (terms, factors), reverse=reverse)[1]


def sums_by_doubling(terms: jax.Array, factors: jax.Array, reverse: bool) -> jax.Array:
    def delayed(values: jax.Array, reach: int) -> jax.Array:
        edges = (-reach, reach, 0) if reverse else (reach, -reach, 0)
        padding = [edges] + [(0, 0, 0)] * (values.ndim - 1)
        return jax.lax.pad(values, jnp.zeros((), values.dtype), padding)

    for level in range(max(len(terms) - 1, 0).bit_length()):
        terms = _extend(terms, factors, delayed(terms, 2**level))
        factors = factors * delayed(factors, 2**level)
    return terms


def kept_whole(values: T) -> T:
    """Keeps a CPU's compiler from cutting `values` into the pieces that each reader needs."""
    stored: T = jax.lax.platform_dependent(
        values, cpu=jax.lax.optimization_barrier, default=lambda same: same
    )
    return stored


def narrow_product(features: jax.Array, kernel: jax.Array, *_: Any, **options: Any) -> jax.Array:
    """`features @ kernel`, as the `dot_general` of a `flax.linen.Dense` with few outputs.

    On a CPU, the kernel's gradient takes a quarter of the time with its long axis last. One output
    is a sum of products in 32 bits or more, which fuses with its neighbours and needs no `options`.
    """
    if kernel.shape[1] == 1:
        products = jnp.multiply(*(x.astype(_at_least_32(x)) for x in (features, kernel[:, 0])))
        return products.sum(-1, keepdims=True).astype(features.dtype)
    axes = ((features.ndim - 1,), (1,)), ((), ())
    return jax.lax.dot_general(features, kept_whole(kernel.T), axes, **options)


def _at_least_32(array: jax.Array) -> Any:
    return jnp.promote_types(array.dtype, jnp.float32)


def sum_of_squares(array: jax.Array) -> jax.Array:
    """A CPU would store every square and add them one by one, so there it first adds up slices."""

    def by_slices(vector: jax.Array) -> jax.Array:
        size = len(vector) // _SLICES
        *slices, rest = (x * x for x in jnp.split(vector, size * np.arange(1, _SLICES + 1)))
        return jnp.sum(sum(slices)) + rest.sum()

    total: jax.Array = jax.lax.platform_dependent(
        array.ravel(), cpu=by_slices, default=lambda vector: jnp.sum(vector * vector)
    )
    return total


def read_first(values: T) -> T:
    """Has a GPU work `values` out in a kernel of their own, before anything reads them.

    Fused into a kernel that also overwrites their sources in place, each source would be copied.
    """
    stored: T = jax.lax.platform_dependent(
        values, cuda=jax.lax.optimization_barrier, default=lambda same: same
    )
    return stored


def write_largest(array: jax.Array, indices: Any, values: jax.Array) -> jax.Array:
    """Writes `values`, of which the largest stays where `indices` repeat. None may be negative.

    Indices out of range are dropped. A deterministic GPU would make plain writes one at a time,
    since their order matters; that of minima and maxima does not.
    """
    return array.at[indices].min(0, mode="drop").at[indices].max(values, mode="drop")


def write_equal(array: jax.Array, indices: Any, values: jax.Array) -> jax.Array:
    """`write_largest` where repeated `indices` have equal `values`, so that any write may win."""
    written: jax.Array = jax.lax.platform_dependent(
        array,
        indices,
        values,
        cuda=write_largest,
        default=lambda array, indices, values: array.at[indices].set(values, mode="drop"),
    )
    return written


def slice_at(array: jax.Array, starts: Any, sizes: Sequence[int]) -> jax.Array:
    """`jax.lax.dynamic_slice` of a small array, for `starts` that keep the slice inside it.

    Under `vmap`, a TPU takes such slices in a serial loop, one instance at a time.
    """
    sliced: jax.Array = jax.lax.platform_dependent(
        array,
        tuple(starts),
        tpu=functools.partial(slice_by_selects, sizes=sizes),
        default=functools.partial(jax.lax.dynamic_slice, slice_sizes=sizes),
    )
    return sliced


def slice_by_selects(array: jax.Array, starts: Sequence[Any], sizes: Sequence[int]) -> jax.Array:
    """The same slice from fixed shifts, each of which one bit of the start takes or leaves."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        for bit in range((array.shape[axis] - size).bit_length()):
            array = jnp.where(start >> bit & 1, jnp.roll(array, -(1 << bit), axis), array)
        array = jax.lax.slice_in_dim(array, 0, size, axis=axis)
    return array


def map_network(function: Callable[..., Any], params: Any, *rows: Any) -> Any:
    """`jax.vmap` of `function(params, *row)` over `rows`, inside a loss that is differentiated.

    The gradient of each bias and scale is a sum over the batch, which costs a GPU a launch or two.
    Here one reduction takes all those sums.
    """
    paths, structure = jax.tree.flatten_with_path(params)
    leaves = [leaf for _, leaf in paths]
    vectors = {
        index: leaf
        for index, (path, leaf) in enumerate(paths)
        if jax.tree_util.keystr(path[-1:], simple=True) in ("bias", "scale") and leaf.ndim == 1
    }

    def call(own: dict[int, Any], *row: Any) -> Any:
        merged = [own.get(index, leaf) for index, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged), *row)

    size = len(jax.tree.leaves(rows)[0])
    return jax.vmap(call)(_repeat(size, vectors) if vectors else {}, *rows)


def _broadcast(size: int, vectors: Any) -> Any:
    return jax.tree.map(lambda vector: jax.lax.broadcast(vector, (size,)), vectors)


def sum_rows_together(matrices: Any) -> Any:
    """The sum over the first axis of each matrix, as one reduction."""
    leaves, structure = jax.tree.flatten(jax.lax.optimization_barrier(matrices))
    ends = np.cumsum([leaf.shape[1] for leaf in leaves])
    joined = sum(  # unlike a concatenation, this fuses into the reduction
        jnp.pad(leaf, [(0, 0), (end - leaf.shape[1], ends[-1] - end)])
        for leaf, end in zip(leaves, ends, strict=True)
    )
    parts = zip(jnp.split(jnp.sum(joined, 0), ends[:-1]), leaves, strict=True)
    return jax.tree.unflatten(structure, [part.astype(leaf.dtype) for part, leaf in parts])


def _sum_rows(_size: int, _saved: None, matrices: Any) -> tuple[Any]:
    apart = functools.partial(jax.tree.map, lambda matrix: matrix.sum(0))
    return (jax.lax.platform_dependent(matrices, cuda=sum_rows_together, default=apart),)


_repeat = jax.custom_vjp(_broadcast, nondiff_argnums=(0,))
_repeat.defvjp(lambda size, vectors: (_broadcast(size, vectors), None), _sum_rows)
