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
from pathlib import Path

import jax

from experiments.benchmarks import ours
from experiments.benchmarks.worker import Work

_INSTRUCTION = re.compile(r"%(\S+) = .*? ([a-z-]+)\((.*)")
_SHOWN = 10


def kernel_seconds(work: Work) -> collections.Counter[str]:
    """By the kernel's name, over one round. Loops and branches are left out, for their parts."""
    work.run()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            work.run()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    seconds: collections.Counter[str] = collections.Counter()
    for event in (x for plane in trace.planes for line in plane.lines for x in line.events):
        name = dict(event.stats).get("hlo_op")
        if name and not name.startswith(("while", "cond", "call")):
            seconds[event.name] += event.duration_ns / 1e9
    return seconds


def origins(program: str) -> dict[str, str]:
    """For each instruction, the last parts of the JAX operation that it came from."""
    found = {}
    for name, operation, rest in _INSTRUCTION.findall(program):
        source = re.search(r'op_name="([^"]*)"', rest)
        is_product = operation in ("dot", "convolution") or "gemm" in name
        place = "/".join(source[1].split("/")[-3:]) if source else operation
        found[name] = found[name.replace(".", "_")] = place + " (dot_general)" * is_product
    return found


def main(function: str, options: str) -> None:
    work = getattr(ours, function)(**json.loads(options))
    seconds, origin = kernel_seconds(work), origins(work.program.as_text())
    total = seconds.total()
    products = sum(x for name, x in seconds.items() if "dot_general" in origin.get(name, ""))
    print(f"{len(seconds)} kernels, of which matrix products take {products / total:.0%}")
    for name, spent in seconds.most_common(_SHOWN):
        print(f"{spent / total:4.0%}  {name[:40]:40}  {origin.get(name, '')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
