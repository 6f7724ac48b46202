"""Scores a run's policy with more and more search, from the same starts, and times that.

python -m experiments.search RUN_FOLDER SIMULATIONS [SIMULATIONS ...] [--record NAME]
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl
from experiments import recording
from jaxrl.runs.hardware import describe_devices
from jaxrl.runs.reports.rescoring import searching

_AT_ONCE = 250  # games


def measure(policy: Any, simulations: int, games: int) -> dict[str, float]:
    """Returns leave out what `final-reward` adds for learning. The seconds leave out compiling."""
    game = policy.env
    while isinstance(game, jaxrl.wrappers.FinalReward):
        game = game.env

    def play(player: Any) -> Any:
        return jaxrl.evaluate(jax.random.key(0), game, player, games, num_envs=_AT_ONCE)

    player = searching(policy, simulations)
    program = jax.jit(play).lower(player).compile()
    began = time.perf_counter()
    found = program(player)
    returns = np.asarray(found.returns)
    return {
        "seconds": time.perf_counter() - began,
        "return": float(returns.mean()),
        "standard_error": float(returns.std(ddof=1) / np.sqrt(games)),
        "highest": float(returns.max()),
        "share_at_highest": float(np.mean(returns == returns.max())),
        "unfinished": int(found.unfinished.sum()),
        "saw_hidden_state": found.saw_hidden_state,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("simulations", type=int, nargs="+", help="0 for no search")
    parser.add_argument("--games", type=int, default=1000)
    parser.add_argument("--record", metavar="NAME", help="keep the figures as search-NAME")
    arguments = parser.parse_args()
    policy, figures = jaxrl.load_policy(arguments.folder), {"games": arguments.games}
    for simulations in arguments.simulations:
        figures[str(simulations)] = measure(policy, simulations, arguments.games)
        print(arguments.folder, simulations, figures[str(simulations)], flush=True)
    if arguments.record:
        setting = {"hardware": describe_devices(jax.devices()[:1]), "jax": jax.__version__}
        recording.save(f"learning/search-{arguments.record}", figures, setting)


if __name__ == "__main__":
    main()
