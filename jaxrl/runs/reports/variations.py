"""A trained policy in other settings of its environment, and its scores there as a table."""

import csv
import dataclasses
import io
import itertools
import math
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl._checks.refusals import already_accepted
from jaxrl.agents import Algorithm
from jaxrl.agents.base import AgentPolicy
from jaxrl.core import spaces
from jaxrl.runs.config.parts import Table, build_env
from jaxrl.runs.config.schema import MAX_MEMBERS, apply_overrides
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.reports.settings import as_cell
from jaxrl.runs.reports.tables import inert
from jaxrl.runs.store.files import Output, require_replaceable, write_atomically

Point = dict[str, Any]

_TABLE = Output("eval", ".csv", rb"member,seed,.*eval_return_mean,.*\r?\n(?>\d+,\d*,.*\r?\n)+\Z")


def points_of(overrides: Mapping[str, Any]) -> list[Point]:
    """Each combination of the values under `sweep.KEY`, with the other keys. `[{}]` for none."""
    choices = {
        key.removeprefix("sweep."): values if key.startswith("sweep.") else [values]
        for key, values in overrides.items()
    }
    for key, values in choices.items():
        if not key.startswith("env."):
            raise InputError(f"{key} cannot be changed for a trained policy; only env.KEY can")
        if any(value in values[:index] for index, value in enumerate(values)):
            raise InputError(f"{key} must not repeat a value, got {reprlib.repr(values)}")
    if (count := math.prod(map(len, choices.values()))) > MAX_MEMBERS:
        raise InputError(f"--sweep must have at most {MAX_MEMBERS:,} points, got {count:,}")
    return [dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values())]


def moved(policy: AgentPolicy, table: Table, point: Point) -> AgentPolicy:
    """`policy` in the environment of `table` as `point` changes it.

    Raises:
        InputError: The environment refuses the change, or the policy's network cannot take it.
    """
    if not point:
        return policy
    table = apply_overrides({"env": table}, point)["env"]
    if "env.wrappers" not in point:  # one that draws an option would undo the change
        table["wrappers"] = [x for x in table.get("wrappers", ()) if not _draws(x, point)]
    env = build_env(table)[0]
    for kind in ("observation", "action"):
        before, after = (getattr(x, f"{kind}_space") for x in (policy.env, env))
        if _form(before) != _form(after):
            raise InputError(
                f"with {describe(point)} the {kind} space is {after}, and the policy was trained "
                f"for {before}"
            )
    in_training_only: Any = {"curriculum": {}} if isinstance(policy.agent, Algorithm) else {}
    with as_input_error(f"with {describe(point)}, "), already_accepted():
        agent = dataclasses.replace(policy.agent, env=env, **in_training_only)
    return AgentPolicy(agent, policy.weights)


def with_point(overrides: Point | None, point: Point) -> Point | None:
    """A member's point of its run's sweep, and then that of the evaluation."""
    if not point:
        return overrides
    return {f"trained {k}" if k in point else k: x for k, x in (overrides or {}).items()} | point


def describe(point: Point) -> str:
    return ", ".join(f"{key}={as_cell(value)}" for key, value in point.items())


def check_table(out: Path) -> None:
    require_replaceable(out, _TABLE)


def write_table(entries: Sequence[dict[str, Any]], out: Path) -> None:
    """A row for each entry: its member, its settings, every `eval_` figure and any error."""
    check_table(out)
    settings = dict.fromkeys(key for entry in entries for key in entry["overrides"] or ())
    figures = dict.fromkeys(key for entry in entries for key in entry if key.startswith("eval_"))
    headings, text = ["member", "seed", *settings, *figures, "error"], io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(inert, headings))
    for entry in entries:
        row = entry | (entry["overrides"] or {})
        writer.writerow(inert(as_cell(row.get(key))) for key in headings)
    write_atomically(out, text.getvalue().encode())


def _draws(wrapper: Any, point: Point) -> bool:
    is_randomize = isinstance(wrapper, dict) and wrapper.get("name") == "randomize"
    return is_randomize and f"env.{wrapper['parameter']}" in point


def _form(space: spaces.Space) -> Any:
    """What a network's shapes depend on. Bounds may differ, as those of a weaker motor do."""
    leaves, structure = jax.tree.flatten(spaces.as_tree(space))
    return structure, [(x.shape, x.dtype, isinstance(x, spaces.Discrete) and x.n) for x in leaves]
