"""Times every preset's training here and in another checkout, in turns of about a second.

python -m experiments.preset_speeds CHECKOUT [PRESET ...] [--rounds N]

Short turns in two processes that stay alive resolve a few percent on a noisy machine, which whole
runs do not. Both sides use this Python's packages, and two devices if their preset says `auto`.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
_STEPS_A_TURN = 1 / 20  # of the run, at most
_MOST_WORK = 2e9  # parameters times steps in a turn, which keeps a large network's turn short


def serve(preset: str) -> None:
    """Prints the seconds of a turn for each line of input. It runs on the other checkout too."""
    import jax

    import jaxrl
    from jaxrl.runs.config.parts import build_agent

    config = tomllib.loads(Path("experiments", "presets", f"{preset}.toml").read_text())
    mesh = None
    if config.get("devices") == "auto":
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(jax.devices(), ("devices",))
    agent, _ = build_agent({name: x for name, x in config.items() if isinstance(x, dict)})
    key, total = jax.random.key(0), config["total_steps"]
    state = jax.jit(agent.init, static_argnums=1)(key, total)
    size = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    steps = int(min(total * _STEPS_A_TURN, _MOST_WORK / size, config.get("eval_every", total)))
    for _ in sys.stdin:
        began = time.perf_counter()
        state = jax.block_until_ready(jaxrl.train(key, agent, steps, 1, state=state, mesh=mesh)[0])
        print(f"seconds {time.perf_counter() - began}", flush=True)


def compare(checkout: Path, preset: str, rounds: int) -> list[float]:
    """The time here over the time there, for each round."""

    def start(root: Path) -> subprocess.Popen[str]:
        command = [sys.executable, "-P", __file__, str(root), preset, "--serve"]
        variables = os.environ | {"PYTHONPATH": str(root.resolve()), "PJRT_NPROC": "2"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=root, env=variables, text=True, bufsize=1, **pipes)

    def turn(*sides: subprocess.Popen[str]) -> list[float]:
        for side in sides:
            side.stdin.write("\n")
        lines = (next(x for x in side.stdout if x.startswith("seconds ")) for side in sides)
        return [float(line.split()[1]) for line in lines]

    with contextlib.ExitStack() as stack:
        sides = here, there = [stack.enter_context(start(root)) for root in (ROOT, checkout)]
        for _ in range(2):  # to compile, and to pass any warm-up
            turn(*sides)
        orders = (sides[::-1] if number % 2 else sides for number in range(rounds))
        times = [{side: turn(side)[0] for side in order} for order in orders]
    return [seconds[here] / seconds[there] for seconds in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("presets", nargs="*", help="by default all")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.presets)
        return
    every = sorted(path.stem for path in (ROOT / "experiments" / "presets").glob("*.toml"))
    for preset in arguments.presets or every:
        ratios = compare(arguments.checkout, preset, arguments.rounds)
        middle, low, high = statistics.median(ratios), min(ratios), max(ratios)
        print(f"{preset}: here over there {middle:.3f} ({low:.3f} to {high:.3f})", flush=True)


if __name__ == "__main__":
    main()
