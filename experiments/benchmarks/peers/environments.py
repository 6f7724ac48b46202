"""A virtual environment for each peer, since their requirements conflict. It needs no package.

`python -m experiments.benchmarks.peers.environments [PEER ...]` installs them ahead of a run.
"""

import dataclasses
import functools
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).parents[3] / ".venv-peers"
_ACCELERATOR = re.compile(r"jax-.+-(plugin|pjrt)|libtpu|nvidia-.+")


@dataclasses.dataclass(frozen=True)
class Peer:
    module: str
    pins: tuple[str, ...]  # the versions that a result stands for
    others: tuple[str, ...] = ()
    accelerated: bool = True  # whether its JAX runs on the accelerator


PEERS = {
    "jumanji": Peer("jumanji", ("jumanji==1.1.2",), ("dm-tree",)),
    "gymnax": Peer("gymnax", ("gymnax==1.1.0",)),
    "pgx": Peer("pgx", ("pgx==2.6.0",)),
    "flashbax": Peer("flashbax", ("flashbax==0.1.3",)),
    "envpool": Peer("envpool", ("envpool==1.2.5",), accelerated=False),
    # Its JAX only steps Snake on the CPU, and PyTorch pins CUDA libraries of its own.
    "sb3": Peer(
        "stable_baselines3",
        ("stable-baselines3==2.9.2",),
        ("torch==2.13.0", "pydantic"),
        accelerated=False,
    ),
    "sbx": Peer(
        "sbx",
        ("sbx-rl==0.28.0", "stable-baselines3==2.9.2"),
        ("torch==2.13.0", "gymnasium[box2d,mujoco]==1.3.0"),
    ),
    "rejax": Peer("rejax", ("rejax==0.1.3", "gymnax==0.0.9"), ("pydantic",)),
}


@functools.cache
def python_for(peer: str) -> str | None:
    """The Python that runs `peer`, with the same JAX as this one, or `None` if there is none.

    The environment is installed on first use, and again when its requirements change, unless
    `JAXRL_BENCH_INSTALL=0`. Failing that, this interpreter serves if it has the pinned versions.
    """
    spec, folder = PEERS[peer], HOME / peer
    python = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    requirements = [*spec.pins, *spec.others, *_jax_pins(spec.accelerated)]
    stamp, wanted = folder / "installed.txt", "\n".join([sys.version, *requirements])
    if Path(python).exists() and stamp.exists() and stamp.read_text() == wanted:
        return python

    if os.environ.get("JAXRL_BENCH_INSTALL") == "0":
        cause = "it is not installed, and JAXRL_BENCH_INSTALL=0"
    else:
        print(f"Installing {peer} in {folder}", file=sys.stderr, flush=True)
        cause = (
            _failure(sys.executable, "-m", "venv", "--clear", str(folder))
            or _failure(python, "-m", "pip", "install", "--quiet", *requirements)
            or _failure(python, "-c", f"import {spec.module}")
        )
        if not cause:
            stamp.write_text(wanted)
            return python

    if _pins_here() >= set(spec.pins) and not _failure(
        sys.executable, "-c", f"import {spec.module}"
    ):
        return sys.executable
    print(f"Skipping {peer}: {cause}", file=sys.stderr, flush=True)
    return None


def _pins_here() -> set[str]:
    return {
        f"{re.sub(r'[-_.]+', '-', found.name).lower()}=={found.version}"
        for found in importlib.metadata.distributions()
        if found.name
    }


def _jax_pins(accelerated: bool) -> list[str]:
    """This interpreter's JAX, and its accelerator's plugin and libraries if they are asked for."""
    pins = {pin.partition("==")[0]: pin for pin in sorted(_pins_here())}
    names = [name for name in pins if accelerated and _ACCELERATOR.fullmatch(name)]
    if all(name.startswith("nvidia-") for name in names):  # no plugin, so they are not JAX's
        names = []
    return [pins.get(name, name) for name in ("jax", "jaxlib", *names)]


def _failure(*command: str) -> str:
    """Runs a command. The result is empty if it succeeds, and otherwise one line that says why."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        return str(error)
    if result.returncode == 0:
        return ""
    lines = result.stderr.strip().splitlines()
    return lines[-1] if lines else f"{command[0]} ended with status {result.returncode}"


if __name__ == "__main__":
    for name in sys.argv[1:] or PEERS:
        print(name, python_for(name), flush=True)
