"""Scores the policies that a folder holds."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.scoring import Evaluator, name_failure
from jaxrl.runs.store.policies import failures, read_policy, read_tables, saved_members, searching


def evaluate_saved(
    folder: Path,
    episodes: int,
    seed: int | None,
    member: int | None,
    max_steps: int | None = None,
    search: int = 0,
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
        policy = searching(policy, search)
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
