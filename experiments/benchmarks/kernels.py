"""Shows where a round of one of jaxrl's sides spends its time.

    python -m experiments.benchmarks.kernels preset '{"name": "snake-dqn-rlop", "iterations": 50}'

The arguments are a function of `ours.py` and its options. Tracing adds a little to every kernel,
so small ones weigh more here than they do unobserved.
"""

import collections
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax

from experiments.benchmarks import ours
from experiments.benchmarks.worker import Work

_INSTRUCTION = re.compile(r"%(\S+) = .*? ([a-z-]+)\((.*)")
_CONTAINERS = ("while", "cond", "call", "command_buffer")
_SHOWN = 10


def trace(work: Work) -> jax.profiler.ProfileData:
    """The profile of one round, after one that is not traced."""
    work.run()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            work.run()
        return jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))


def count_kernels(
    profile: jax.profiler.ProfileData,
) -> tuple[dict[str, float], collections.Counter[str]]:
    """Each kernel's seconds, longest first, and launches, by its instruction where it has one.

    Raises:
        RuntimeError: The profile holds no kernel, as when JAX cannot load CUPTI on a GPU.
    """
    seconds: dict[str, float] = collections.defaultdict(float)
    launches: collections.Counter[str] = collections.Counter()
    for name, nanoseconds in _kernels(profile):
        seconds[name] += nanoseconds / 1e9
        launches[name] += 1
    if not launches:
        planes = ", ".join(plane.name for plane in profile.planes)
        raise RuntimeError(f"the profile holds no kernel; its planes are: {planes}")
    return dict(sorted(seconds.items(), key=lambda item: -item[1])), launches


def _kernels(profile: jax.profiler.ProfileData) -> Iterator[tuple[str, float]]:
    # With a GPU, the host's events name the same instructions, but time only their launching.
    cards = [plane for plane in profile.planes if plane.name.startswith("/device:GPU")]
    on_gpu = bool(cards) or jax.default_backend() == "gpu"
    for line in (x for plane in (cards if on_gpu else profile.planes) for x in plane.lines):
        if on_gpu and not line.name.startswith("Stream"):
            continue
        for event in line.events:
            instruction = dict(event.stats).get("hlo_op")
            if instruction and not instruction.startswith(_CONTAINERS):
                yield instruction, event.duration_ns
            elif on_gpu:  # a stream has no nested events; this may be a loop copying its condition
                yield event.name, event.duration_ns


def origins(program: str) -> dict[str, str]:
    """For each instruction, the last parts of the JAX operation that it came from."""
    found = {}
    for name, operation, rest in _INSTRUCTION.findall(program):
        source = re.search(r'op_name="([^"]*)"', rest)
        multiplies = operation in ("dot", "convolution")
        place = "/".join(source[1].split("/")[-3:]) if source else operation
        found[name] = found[name.replace(".", "_")] = place + " (dot_general)" * multiplies
    return found


def is_product(name: str, origin: dict[str, str]) -> bool:
    """In a command buffer, a kernel of cuBLAS has its own name and no instruction."""
    return "gemm" in name or "dot_general" in origin.get(name, "")


def main(function: str, options: str) -> None:
    work = getattr(ours, function)(**json.loads(options))
    seconds, _ = count_kernels(trace(work))
    origin = origins(work.program.as_text())
    total = sum(seconds.values())
    products = sum(x for name, x in seconds.items() if is_product(name, origin))
    print(f"{len(seconds)} kernels, of which matrix products take {products / total:.0%}")
    for name, spent in list(seconds.items())[:_SHOWN]:
        print(f"{spent / total:4.0%}  {name[:40]:40}  {origin.get(name, '')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
