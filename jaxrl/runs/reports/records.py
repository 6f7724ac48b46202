"""Run folders as flat rows. Reading them imports none of the modules that they name."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from jaxrl._checks.fields import check
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import Damaged, InputError
from jaxrl.runs.reports.marks import DIVERGED_LATER, marks_of
from jaxrl.runs.reports.settings import member_settings
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import Row, flattened
from jaxrl.runs.summary import task_return

Source = Literal["metrics", "evaluations", "results"]


def read_runs(
    folders: str | Path | Iterable[str | Path], source: Source = "metrics"
) -> list[dict[str, Any]]:
    """Flat rows of one or several runs, which `pandas.DataFrame` takes as they are.

    Each has `run`, the folder's name; `member` and `seed`; its figures; and the member's settings,
    as `agent.gamma`. A list of figures takes a column for each, as `action_frequencies.0`, and a
    list among the settings is text. `marks` is empty if the figures can be taken as they are, and
    otherwise lists why not: `cut`, `failed`, `diverged later` or `saw hidden state`.

    Args:
        source: `"metrics"` or `"evaluations"` for a row for each line of that log, or `"results"`
            for one for each member, with its best policy's figures as `best.eval_return_mean`.

    Raises:
        ValueError: A folder is not a run, or has no result yet.
    """
    source = check("source", Source, source)
    paths = [Path(folders)] if isinstance(folders, str | Path) else list(map(Path, folders))
    flat = []
    for path, name in zip(paths, run_names(paths), strict=True):
        folder = RunFolder.open(path)
        settings, diverged = member_settings(folder), diverged_members(folder)
        if source == "results":
            result = require_result(folder)
            length = {"total_steps": result["total_steps"]}
            rows = [_flat_entry(entry) | length for entry in result["members"]]
        else:
            rows = folder.read_rows() if source == "metrics" else folder.read_evaluations()
        for row in rows:
            marks = _marks(row, source != "results" and row["member"] in diverged)
            figures = {"run": name} | flattened(row, ".") | {"marks": marks}
            flat.append(figures | settings[row["member"]] | figures)
    return flat


def _flat_entry(entry: dict[str, Any]) -> Row:
    best = {f"best.{key}": value for key, value in entry.get("best", {}).items()}
    if best:
        best["best.marks"] = _marks(entry["best"], has_diverged(entry))
    return {key: x for key, x in entry.items() if key not in ("best", "overrides")} | best


def _marks(row: Row, diverged_later: bool) -> str:
    marks = marks_of([row])
    if "eval_return_mean" in row and ("error" in row or task_return(row) is None):
        marks.append("failed")
    elif diverged_later:
        marks.append(DIVERGED_LATER)
    return ", ".join(marks)


def has_diverged(entry: dict[str, Any]) -> bool:
    """Of an entry of result.json: in training, or in its last evaluation."""
    return "error" in entry or task_return(entry) is None


def result_entries(folder: RunFolder) -> list[dict[str, Any]]:
    """Those of result.json, or none if it is missing or damaged: the logs open without it."""
    with contextlib.suppress(Damaged):
        return list((folder.read_result() or {"members": []})["members"])
    return []


def diverged_members(folder: RunFolder) -> set[int]:
    """Until a run has its result, and if all members diverge, only their policies say so."""
    entries = result_entries(folder)
    found = {entry["member"] for entry in entries if has_diverged(entry)}
    if not entries or folder.final_result() is None:
        for path in folder.policies.glob("member-*.toml"):
            with contextlib.suppress(ValueError):
                if "error" in read_toml(path):
                    found.add(int(path.stem.removeprefix("member-")))
    return found


def require_result(folder: RunFolder) -> dict[str, Any]:
    if (result := folder.read_result()) is None:
        raise InputError(f"{folder.path} has not finished; continue it with jaxrl resume")
    return result


def run_names(paths: list[Path]) -> list[str]:
    """The folders' own names, or their paths if those would not tell them apart."""
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))
