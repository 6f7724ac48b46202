"""Scores trained policies, and sums the scores up over seeds."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents.base import AgentPolicy
from jaxrl.core.seeds import stream
from jaxrl.runs.store.arrays import as_json
from jaxrl.runs.store.policies import load_policy, read_tables, saved_members
from jaxrl.simulation.evaluation import Recording, evaluate_and_record

Scorer = Callable[[AgentPolicy, int], tuple[dict[str, Any], Recording]]

_RESAMPLES = 2000


def compile_evaluation(
    policy: AgentPolicy,
    episodes: int,
    compiler_options: dict[str, Any] | None = None,
    frames: int = 0,
) -> Scorer:
    """The evaluation that ends a run, from a policy like `policy` and a seed to its figures.

    Its episodes are none of those that training saw. It films `frames` states of one, so that a
    run's picture needs no program of its own.
    """
    play = jax.jit(_evaluate, static_argnums=(2, 3), compiler_options=compiler_options)
    compiled = play.lower(policy, np.uint32(0), episodes, frames).compile()

    def score(policy: AgentPolicy, seed: int) -> tuple[dict[str, Any], Recording]:
        *totals, recording = compiled(policy, np.uint32(seed))
        return _describe(*jax.device_get(totals)), recording

    return score


def _evaluate(policy: AgentPolicy, seed: jax.Array, episodes: int, frames: int) -> tuple[Any, ...]:
    key = stream(jax.random.key(seed), "evaluation")
    played, recording = evaluate_and_record(key, policy.env, policy, episodes, frames)
    return (
        played.returns,
        played.lengths,
        played.unfinished,
        recording,
    )  # the rest need not be compiled


def _describe(returns: np.ndarray, lengths: np.ndarray, unfinished: np.ndarray) -> dict[str, Any]:
    played = lengths > 0  # not the seats that stayed empty in a game of several players
    return {
        "eval_return_mean": as_json(returns[played].mean(dtype=np.float64).astype(np.float32)),
        "eval_return_std": as_json(returns[played].std(dtype=np.float64).astype(np.float32)),
        "eval_length_mean": as_json(lengths[played].mean().astype(np.float32)),
        "eval_episodes": len(returns),
        "eval_unfinished": int(unfinished.sum()),
    }


def evaluate_saved(
    folder: Path, episodes: int, seed: int | None, member: int | None
) -> list[dict[str, Any]]:
    """Entries like those of result.json, for one saved policy or for all."""
    entries = []
    for index in saved_members(folder) if member is None else [member]:
        _, origin = read_tables(folder, index)
        eval_seed = origin.get("env_seed", 0) if seed is None else seed
        policy = load_policy(folder, index)
        entry = {"member": index, "seed": origin.get("seed"), "overrides": origin.get("overrides")}
        entries.append(entry | compile_evaluation(policy, episodes)(policy, eval_seed)[0])
    return entries


def summarize_seeds(members: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each sweep point, the mean and interquartile mean of its members' evaluation returns.

    With several seeds, each comes with a 95% percentile bootstrap interval over those seeds.
    """
    points: dict[str, list[dict[str, Any]]] = {}
    for member in members:
        points.setdefault(repr(member["overrides"]), []).append(member)
    summary = []
    for point in points.values():
        scores = np.array(
            [x["eval_return_mean"] for x in point if x["eval_return_mean"] is not None]
        )
        entry: dict[str, Any] = {"overrides": point[0]["overrides"], "seeds": len(scores)}
        for name, statistic in (("mean", np.mean), ("iqm", interquartile_mean)):
            entry[name] = float(statistic(scores, axis=0)) if len(scores) else None
            several = len(scores) > 1
            entry[f"{name}_interval"] = bootstrap(scores, statistic).tolist() if several else None
        summary.append(entry)
    return summary


def interquartile_mean(values: np.ndarray, axis: int = 0) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down to whole values."""
    count = values.shape[axis]
    middle = np.arange(count // 4, count - count // 4)
    return np.sort(values, axis).take(middle, axis).mean(axis)


def bootstrap(values: np.ndarray, statistic: Any = np.mean) -> np.ndarray:
    """The ends of the 95% interval of `statistic` over the seeds in `values`. It is repeatable."""
    picks = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    return np.percentile(statistic(values[picks], axis=0), [2.5, 97.5])
