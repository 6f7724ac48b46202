"""Turns a JAX function into a `Work` that the compiler cannot shorten. It needs only JAX."""

import time
from collections.abc import Callable
from typing import Any

import jax

from experiments.benchmarks.worker import Work


def repeated(advance: Callable[..., Any], carry: Any, *arguments: Any, units: int) -> Work:
    """A round is `carry = advance(carry, *arguments)`, compiled, with the carry donated."""
    began = time.perf_counter()
    program = jax.jit(advance, donate_argnums=0).lower(carry, *arguments).compile()
    compile_seconds = time.perf_counter() - began
    # Leaves that share a buffer cannot be donated.
    carry = jax.tree.map(lambda leaf: jax.device_put(leaf, may_alias=False), carry)

    def run() -> None:
        nonlocal carry
        carry = jax.block_until_ready(program(carry, *arguments))

    return Work(run, units, compile_seconds, program=program)


def scanned(step: Callable[[Any, Any], Any], carry: Any, xs: Any, width: int = 1) -> Work:
    """A round scans `step(carry, x) -> carry` over `xs`, and each step counts as `width` units.

    Everything to be timed must reach the carry. A barrier there makes each step produce all of it,
    where otherwise only the last step's observations would be needed.
    """

    def advance(carry: Any, xs: Any) -> Any:
        def body(carry: Any, x: Any) -> tuple[Any, None]:
            return jax.lax.optimization_barrier(step(carry, x)), None

        return jax.lax.scan(body, carry, xs)[0]

    return repeated(advance, carry, xs, units=len(xs) * width)
