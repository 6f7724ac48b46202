"""Trains presets from several seeds, one run at a time, and prints their table.

    python -m experiments.baselines               # everything: many hours on one core
    python -m experiments.baselines cartpole-ppo  # some rows; the others keep their figures
    python -m experiments.baselines --table       # only print

Settings are chosen on seeds from 100 to 999. Those reported are `recording.SEEDS`.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl
from experiments import arena, recording
from jaxrl.runs import backend, intervals
from jaxrl.runs.config.sources import presets
from jaxrl.runs.hardware import describe_devices
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.summary import sound_return
from jaxrl.runs.trainers import forget_programs

CURVE_POINTS = 20

_FOR_A_GPU = (
    "connect-four-self-play-gpu",
    "craftax-classic-ppo",
    "snake-dqn-gpu",
    "snake-fill-gpu",
)
_TOO_LONG = (*_FOR_A_GPU, "half-cheetah-sac")
_SCORED_APART = ("connect-four-self-play", "kuhn-poker-self-play", "simple-spread-ppo")  # games.md
_SLOW = ("snake-dqn-long", "snake-dqn-rlop", "snake-fill")  # a seed takes over five minutes
_SEEDS = {
    **dict.fromkeys(_SLOW, recording.SEEDS[:3]),
    "snake-classic-ppo": range(5010, 5020),  # its settings answer failures on the usual seeds
}
_DQN_OPTIONS = {"double": True, "dueling": True, "n_step": 3, "prioritized": True}

ROWS: dict[str, tuple[Any, dict[str, Any]]] = {
    **{name: (name, {}) for name in presets() if name not in _TOO_LONG + _SCORED_APART},
    **{f"snake-dqn+{k}": ("snake-dqn", {f"agent.{k}": x}) for k, x in _DQN_OPTIONS.items()},
    "snake-dqn-rlop": ("snake-dqn-rlop", {"eval_every_episodes": 400}),
    "snake-pqn+longer": ("snake-pqn", {"total_steps": 8_601_600}),  # in AlphaZero's time
    "cartpole-dqn+quantiles": ("cartpole-dqn", {"agent.quantiles": 32}),
    "pendulum-sac+quantiles": ("pendulum-sac", {"agent.quantiles": 25}),
    **{
        f"defaults-{env}-{agent}": ({"env": {"name": env}, "agent": {"name": agent}}, {})
        for env in ("cartpole", "acrobot")
        for agent in ("dqn", "pqn", "ppo")
    },
}


def measure(
    preset: str | dict[str, Any], overrides: dict[str, Any], seeds: range, keep: Path | None = None
) -> dict[str, Any]:
    results, curves, contests, evaluations = [], [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            folder = Path(keep or scratch, str(seed))
            settings = {**overrides, "seed": seed, "pictures": False}
            results.append(jaxrl.run(preset, folder, overrides=settings))
            curves.append(curve(RunFolder(folder).read_rows()))
            if preset == "snake-arena-dqn":
                contests.append(arena.win_rates(jaxrl.load_policy(folder)))
            if preset == "snake-dqn-rlop":  # RLOP's figures are of evaluations along the way
                rows = jaxrl.read_runs([folder], "evaluations")
                evaluations.append({row["step"]: row["eval_return_mean"] for row in rows})
    members = [result["members"][0] for result in results]
    returns = [sound_return(member) for member in members]
    if None in returns:
        failed = seeds[returns.index(None)]
        raise RuntimeError(f"seed {failed} of {preset} failed or had cut episodes")
    filling = [name for name in ("filled", "moves_to_fill") if f"eval_{name}_mean" in members[0]]
    return {
        "steps": results[0]["env_steps"],
        "compile_seconds": results[0]["compile_seconds"],  # the later seeds find it cached
        "train_seconds": float(np.median([result["train_seconds"] for result in results])),
        "seeds": list(seeds),
        "returns": returns,
        "curves": curves,
        **{name: [x[f"eval_{name}_mean"] for x in members] for name in filling},
        **({"win_rates": contests} if contests else {}),
        **({"evaluations": evaluations} if evaluations else {}),
    }


def curve(rows: list[dict[str, Any]]) -> list[float | None]:
    """The mean return of the training episodes that ended in each twentieth of a run."""
    totals, counts = np.zeros((2, CURVE_POINTS))
    for row in rows:
        point = (row["step"] - 1) * CURVE_POINTS // rows[-1]["step"]
        totals[point] += row["episodes"] * (
            row.get("episode_task_return", row["episode_return"]) or 0
        )
        counts[point] += row["episodes"]
    return [total / count if count else None for total, count in zip(totals, counts, strict=True)]


def print_table() -> None:
    print("| Run | Return | 95% interval | Lowest | Seeds | Steps | Compile, s | Train, s | On |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|---|")
    for name in ROWS:
        if row := recording.load(f"learning/{name}"):
            mean = intervals.mean(np.array(row["returns"]))
            digits = 3 if abs(mean.value) < 10 else 1
            ends = " to ".join(f"{x:.{digits}f}" for x in mean.interval or ()) or "one seed"
            costs = f"{row['steps']:,} | {row['compile_seconds']:.0f} | {row['train_seconds']:.0f}"
            scores = f"{mean.value:.{digits}f} | {ends} | {min(row['returns']):.{digits}f}"
            print(f"| `{name}` | {scores} | {len(row['returns'])} | {costs} | {row['hardware']} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ROWS))
    parser.add_argument("--table", action="store_true", help="print without training")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs, as DIR/NAME/SEED")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - ROWS.keys():
        parser.error(f"unknown: {', '.join(unknown)}; allowed: {', '.join(ROWS)}")
    backend.start(devices="auto")  # as the command line does
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        setting = {"hardware": describe_devices(jax.devices()[:1]), "jax": jax.__version__}
        for name in [] if arguments.table else arguments.names or ROWS:
            keep = arguments.keep and arguments.keep / name
            figures = measure(*ROWS[name], _SEEDS.get(name, recording.SEEDS), keep)
            recording.save(f"learning/{name}", figures, setting)
            forget_programs()
    print_table()


if __name__ == "__main__":
    main()
