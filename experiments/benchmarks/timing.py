"""Times compiled loops against each other."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax

Loop = tuple[Callable[[Any, Any], Any], Any, Any]
"""`step(carry, x) -> carry`, the first carry, and the `xs` to scan over."""


def race(loops: Mapping[str, Loop], rounds: int = 7) -> dict[str, dict[str, float]]:
    """Seconds for one step of each loop: the median, lowest and highest of `rounds`.

    The loops take turns, so that a noisy moment falls on all of them. What a step puts in its carry
    is returned, so the compiler cannot drop that work. Compiling and a first run are not timed.
    """
    programs, carries = {}, {}
    for name, (step, carry, xs) in loops.items():

        def run(carry: Any, xs: Any, step: Any = step) -> Any:
            return jax.lax.scan(lambda carry, x: (step(carry, x), None), carry, xs)[0]

        programs[name] = jax.jit(run, donate_argnums=0)
        carries[name] = jax.block_until_ready(
            programs[name](jax.tree.map(jax.numpy.copy, carry), xs)
        )

    seconds: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(rounds):
        for name, (_, _, xs) in loops.items():
            began = time.perf_counter()
            carries[name] = jax.block_until_ready(programs[name](carries[name], xs))
            seconds[name].append((time.perf_counter() - began) / len(xs))
    return {
        name: {"median": statistics.median(times), "lowest": min(times), "highest": max(times)}
        for name, times in seconds.items()
    }
