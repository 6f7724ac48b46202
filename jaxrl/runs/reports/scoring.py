"""Scores trained policies, in batches of bounded memory."""

import collections
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents.base import AgentPolicy
from jaxrl.core.seeds import stream
from jaxrl.runs.errors import InputError
from jaxrl.runs.store.arrays import as_json
from jaxrl.runs.store.policies import failures, read_policy, read_tables, saved_members
from jaxrl.simulation.evaluation import DEFAULT_NUM_ENVS, Recording, play_round, step_limit

_MAX_BYTES = 200 * 10**6


class Evaluator:
    """The evaluation that ends a run, compiled for policies like `policy`.

    Its episodes are none of those that training saw. It records `frames` states of one, so that a
    run's picture needs no program of its own.

    Attributes:
        working_bytes: What it allocates, however many episodes there are.
    """

    def __init__(
        self,
        policy: AgentPolicy,
        episodes: int,
        max_steps: int | None = None,
        compiler_options: dict[str, Any] | None = None,
        frames: int = 0,
    ) -> None:
        self._episodes, self._batch = episodes, min(episodes, DEFAULT_NUM_ENVS)
        play = jax.jit(_play, static_argnums=(3, 4), compiler_options=compiler_options)
        before = math.inf
        while True:
            ids = np.zeros(self._batch, np.int32)
            self._play = play.lower(policy, np.uint32(0), ids, max_steps, frames).compile()
            memory = self._play.memory_analysis()
            size = memory.temp_size_in_bytes + memory.output_size_in_bytes if memory else 0
            # What does not shrink with the batch is the network's, or the recording's.
            if size <= _MAX_BYTES or self._batch == 1 or size > 0.75 * before:
                break
            before, self._batch = size, max(1, int(self._batch * min(0.5, 0.8 * _MAX_BYTES / size)))
        self.working_bytes = int(size)

    def __call__(
        self, policy: AgentPolicy, seed: int, between_batches: Callable[[], None] = lambda: None
    ) -> tuple[dict[str, Any], Recording]:
        """The `eval_` entries of result.json, with an `error` if they are not to be trusted."""
        moments: dict[str, _Moments] = collections.defaultdict(_Moments)
        unfinished, saw_nan, policy = 0, False, jax.device_put(policy)
        for first in range(-(-self._episodes % self._batch), self._episodes, self._batch):
            if moments:
                between_batches()
            ids = np.arange(first, first + self._batch, dtype=np.int32)
            *found, recording = self._play(policy, np.uint32(seed), ids)
            totals, is_cut, is_nan = jax.device_get(found)
            played = totals["length"] > 0  # not idle instances, nor seats that stayed empty
            for name, values in totals.items():
                moments[name].add(values[played])
            unfinished, saw_nan = unfinished + int(is_cut.sum()), saw_nan or is_nan

        scores: dict[str, Any] = {}
        for name in (name for name in ("return", "task_return") if name in moments):
            for key, figure in (("mean", moments[name].mean), ("std", moments[name].std)):
                scores[f"eval_{name}_{key}"] = as_json(np.float32(figure))
        if saw_nan or None in scores.values():
            scores = dict.fromkeys(scores)
        failure = "its policy gave NaN" if saw_nan else "a return is NaN or infinite"
        return scores | {
            "eval_length_mean": as_json(np.float32(moments["length"].mean)),
            "eval_episodes": self._episodes,
            "eval_unfinished": unfinished,
            **({"error": f"in evaluation, {failure}"} if None in scores.values() else {}),
        }, recording


def _play(
    policy: AgentPolicy, seed: jax.Array, ids: jax.Array, max_steps: int | None, frames: int
) -> tuple[Any, ...]:
    key, env = stream(jax.random.key(seed), "evaluation"), policy.env
    played = play_round(key, env, policy, ids, max_steps or step_limit(env), frames)
    totals = {"return": played.episodes.returns, "length": played.episodes.lengths}
    totals |= {} if played.task_returns is None else {"task_return": played.task_returns}
    return totals, played.unfinished, played.saw_nan, played.recording


class _Moments:
    """In float64 on the host, where a batch more compiles nothing."""

    def __init__(self) -> None:
        self._count, self.mean, self._squares = 0, 0.0, 0.0

    @np.errstate(invalid="ignore")  # an infinite return is reported as such
    def add(self, values: np.ndarray) -> None:
        shift, share = (
            values.mean(dtype=np.float64) - self.mean,
            len(values) / (self._count + len(values)),
        )
        self._squares += values.var(dtype=np.float64) * len(values) + shift**2 * self._count * share
        self._count, self.mean = self._count + len(values), self.mean + shift * share

    @property
    def std(self) -> float:
        return math.sqrt(self._squares / self._count)


def evaluate_saved(
    folder: Path, episodes: int, seed: int | None, member: int | None, max_steps: int | None = None
) -> list[dict[str, Any]]:
    """Entries like those of result.json, for one saved policy or for all."""
    entries, failed, saved = [], failures(folder), saved_members(folder)
    evaluators: dict[Any, Evaluator] = {}
    for index in sorted({*saved, *failed}) if member is None else [member]:
        try:
            path, tables = read_tables(folder, index)
            policy, limit = read_policy(path, tables), max_steps or tables.get("eval_max_steps")
        except InputError:
            if index not in failed:
                raise
            entries.append(failed[index])  # it has no policy to show
            continue
        shape = jax.tree.structure(policy), *(np.shape(x) for x in jax.tree.leaves(policy))
        if shape not in evaluators:
            if evaluators:  # a sweep's programs would pile up
                jax.clear_caches()
            evaluators = {shape: Evaluator(policy, episodes, limit)}
        scores, _ = evaluators[shape](policy, tables.get("env_seed", 0) if seed is None else seed)
        entry = {"member": index, "seed": tables.get("seed"), "overrides": tables.get("overrides")}
        error = tables.get("error") or failed.get(index, {}).get("error")
        entries.append(name_failure(entry | scores) | ({"error": error} if error else {}))
    return entries


def name_failure(entry: dict[str, Any]) -> dict[str, Any]:
    """An `Evaluator`'s scores with a member's entries, where any `error` now says whose it is."""
    if "error" not in entry:
        return entry
    return entry | {"error": f"member {entry['member']} (seed {entry['seed']}): {entry['error']}"}
