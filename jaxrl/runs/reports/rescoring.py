"""Scores the policies that a folder holds."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.runs import backend
from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.scoring import Evaluator, name_failure
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.policies import (
    failures,
    policy_source,
    read_policy,
    read_tables,
    saved_members,
    searching,
)


def evaluate_saved(
    folder: Path,
    episodes: int,
    seed: int | None,
    member: int | None,
    max_steps: int | None = None,
    search: int = 0,
    best: bool = False,
) -> list[dict[str, Any]]:
    """Entries like those of result.json, for one saved policy or for all."""
    entries, failed = [], failures(folder)
    if best:
        failed |= _without_a_best(RunFolder.open(folder), failed)
    folder = policy_source(folder, best)
    saved = saved_members(folder)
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
            evaluators = {shape: Evaluator(policy, episodes, limit, backend.compiler_options())}
        scores, _ = evaluators[shape](policy, tables.get("env_seed", 0) if seed is None else seed)
        entry = {"member": index, "seed": tables.get("seed"), "overrides": tables.get("overrides")}
        error = tables.get("error") or failed.get(index, {}).get("error")
        entries.append(name_failure(entry | scores) | ({"error": error} if error else {}))
    return entries


def _without_a_best(run: RunFolder, failed: Container[int]) -> dict[int, dict[str, Any]]:
    """An entry for each other member of a finished run, so that none is left out unseen."""
    entries = (run.read_result() or {}).get("members", ())
    kept = "member", "seed", "overrides", "state_digest"
    return {
        entry["member"]: {key: entry[key] for key in kept}
        | {"eval_return_mean": None, "eval_episodes": 0}
        | {"error": f"member {entry['member']} has no best policy: each evaluation was cut"}
        for entry in entries
        if "best" not in entry and entry["member"] not in failed
    }
