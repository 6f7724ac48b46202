"""Chooses among the policies that a folder holds, and scores them."""

import contextlib
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Planner
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.host import HostEnv
from jaxrl.runs import backend
from jaxrl.runs.config.schema import Config
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.reports.variations import Point, moved, with_point
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.policies import REMEDY, failures, read_policy, read_tables, saved_members
from jaxrl.runs.summary import sound_return
from jaxrl.runs.trust import opening
from jaxrl.training.host_scorer import make_scorer
from jaxrl.training.members import MemberResult


def policy_source(folder: Path, *, best: bool) -> Path:
    """The folder that a command reads: with `--best`, that of a run's best policies."""
    if not best:
        return folder
    run = RunFolder.open(folder)
    if not any(run.best.glob("member-*.toml")):
        cause, rows = REMEDY, []
        with contextlib.suppress(InputError):  # a damaged log has the same remedy
            rows = [row for row in run.read_evaluations() if row["step"]]
        if not run.read_config().get("eval_every"):
            cause = "only a run with eval_every keeps one"
        elif rows and all(sound_return(row) is None for row in rows):
            cause = "it has no evaluation that is finite and whose episodes all ended"
        raise InputError(f"{folder} has no best policy; {cause}")
    return run.best


def searching(policy: AgentPolicy, simulations: int) -> Any:
    """The policy that a command plays: with `--search`, a planner around it."""
    with as_input_error("--"):
        return Planner(policy, simulations) if simulations else policy


def evaluate_saved(
    folder: Path,
    episodes: int | None,
    seed: int | None,
    member: int | None,
    max_steps: int | None = None,
    search: int = 0,
    *,
    best: bool = False,
    points: Sequence[Point] = ({},),
) -> list[dict[str, Any]]:
    """Entries like those of result.json, for one saved policy or for all, at each of `points`.

    All points have the same episodes' keys, and those of one shape share a compilation.
    """
    failed = failures(folder)
    if best:
        failed |= _without_a_best(RunFolder.open(folder), failed)
    folder = policy_source(folder, best=best)
    entries: dict[tuple[int, int], dict[str, Any]] = {}
    shapes: dict[Any, list[tuple[int, int, Any, dict[str, Any]]]] = {}
    for index in sorted({*saved_members(folder), *failed}) if member is None else [member]:
        try:
            path, tables = read_tables(folder, index)
            trained = read_policy(path, tables)
        except InputError:
            if index not in failed:
                raise
            for number, point in enumerate(points):  # it has no policy to show
                overrides = with_point(failed[index]["overrides"], point)
                entries[index, number] = failed[index] | {"overrides": overrides}
            continue
        for number, point in enumerate(points):
            with opening(path.parent, point):
                policy = searching(moved(trained, tables["env"], point), search)
            shape = jax.tree.structure(policy), *(np.shape(x) for x in jax.tree.leaves(policy))
            shapes.setdefault(shape, []).append((index, number, policy, tables))

    for position, alike in enumerate(shapes.values()):
        if position:  # a sweep's programs would pile up
            jax.clear_caches()
        *_, first, tables = alike[0]
        count, limit = episodes or _default_episodes(first), tables.get("eval_max_steps")
        scorer = make_scorer(first, count, max_steps or limit, backend.compiler_options())
        for index, number, policy, tables in alike:
            score, _ = scorer.final(policy, tables.get("env_seed", 0) if seed is None else seed)
            error = tables.get("error") or failed.get(index, {}).get("error")
            overrides = with_point(tables.get("overrides"), points[number])
            result = MemberResult(index, tables.get("seed"), overrides, score, error=error)
            entries[index, number] = result.as_json()
    return [entries[place] for place in sorted(entries)]


def _default_episodes(policy: AgentPolicy) -> int:
    env = policy.env
    return env.host_facts.eval_episodes if isinstance(env, HostEnv) else Config.eval_episodes


def _without_a_best(run: RunFolder, failed: Container[int]) -> dict[int, dict[str, Any]]:
    """An entry for each other member of a finished run, so that none is left out unseen."""
    entries = (run.read_result() or {}).get("members", ())
    return {
        index: MemberResult(
            *(index, entry["seed"], entry["overrides"], None, entry["state_digest"]),
            error=f"member {index} has no best policy: each evaluation was cut",
        ).as_json()
        for entry in entries
        if "best" not in entry and (index := entry["member"]) not in failed
    }
