"""Compares the peak memory of whole runs with their estimates, and of a long sweep with a short.

python -m experiments.footprint [CASE ...]  # Linux only
"""

import os
import re
import subprocess
import sys
import tempfile
import time

_TINY = "cartpole-dqn total_steps=2048 agent.capacity=4096 eval_episodes=4 pictures=false"


def _sweep(groups: int) -> str:
    return f"{_TINY} sweep.network.hidden=" + ",".join(f"[{n + 2}]" for n in range(groups))


_PLANES = "snake-dqn-rlop total_steps=1200 agent.capacity=4096"
CASES = {
    "cnn-64": f"{_PLANES} env.rows=64 env.columns=64 pictures=false",
    "cnn-64-unstrided": f"{_PLANES} env.rows=64 env.columns=64 pictures=false network.strides=1 "
    "network.hidden=16 env.move_limit=5",
    "snake-100-gif": f"{_PLANES} env.rows=100 env.columns=100 env.move_limit=500 "
    "env.hunger_period=0 eval_episodes=8",
    "large-replay": "snake-dqn total_steps=20480 agent.capacity=8e6 devices=1 pictures=false",
    "sweep-20": _sweep(20),
    "sweep-200": _sweep(200),
}
_IDLE = "import jax, jaxrl.runs.runner; jax.numpy.zeros(1)"


def peak_megabytes(*arguments: str) -> tuple[float, str]:
    """Of a Python process, with what it printed."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        printed, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    assert status == 0, printed
    return usage.ru_maxrss * 1024 / 1e6, printed


def main() -> None:
    idle = peak_megabytes("-c", _IDLE)[0]
    print(f"idle: {idle:.0f} MB")
    for name in sys.argv[1:] or CASES:
        preset, *settings = CASES[name].split()
        with tempfile.TemporaryDirectory() as folder:
            began, flags = time.perf_counter(), [f"--set={x}" for x in settings]
            command = "-m", "jaxrl", "train", preset, "--no-cache", "--out", folder, *flags
            peak, printed = peak_megabytes(*command)
        estimate, seconds = (
            re.findall("memory: up to about (.*)", printed)[-1],
            time.perf_counter() - began,
        )
        figures = f"{peak:.0f} MB, {peak - idle:.0f} above idle, estimated {estimate}"
        print(f"{name}: {figures}; {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
