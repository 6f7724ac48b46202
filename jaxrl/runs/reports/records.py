"""Run folders as flat rows. Reading them imports none of the modules that they name."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from jaxrl.core.fields import check
from jaxrl.runs.config.defaults import earlier_defaults
from jaxrl.runs.config.parts import CLASS_TABLES
from jaxrl.runs.config.schema import OPERATIONAL_KEYS, flatten_keys
from jaxrl.runs.errors import InputError
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.log import Row, flattened

REWARD_WRAPPERS = {"clip-reward", "scale-reward"}

Source = Literal["metrics", "evaluations", "results"]


def read_runs(
    folders: str | Path | Iterable[str | Path], source: Source = "metrics"
) -> list[dict[str, Any]]:
    """Flat rows of one or several runs, which `pandas.DataFrame` takes as they are.

    Each has `run`, the folder's name; `member` and `seed`; its figures; and the member's settings,
    as `agent.gamma`. A list of figures takes a column for each, as `action_frequencies.0`, and a
    list among the settings is text.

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
        settings = member_settings(folder)
        if source == "results":
            result = require_result(folder)
            length = {"total_steps": result.get("total_steps", folder.totals()[0])}
            rows = [_flat_entry(entry) | length for entry in result["members"]]
        else:
            rows = folder.read_rows() if source == "metrics" else folder.read_evaluations()
        for row in rows:
            figures = {"run": name} | flattened(row, ".")
            flat.append(figures | settings[row["member"]] | figures)
    return flat


def _flat_entry(entry: dict[str, Any]) -> Row:
    best = {f"best.{key}": value for key, value in entry.get("best", {}).items()}
    return {key: x for key, x in entry.items() if key not in ("best", "overrides")} | best


def require_result(folder: RunFolder) -> dict[str, Any]:
    if (result := folder.read_result()) is None:
        raise InputError(f"{folder.path} has not finished; continue it with jaxrl resume")
    return result


def run_names(paths: list[Path]) -> list[str]:
    """The folders' own names, or their paths if those would not tell them apart."""
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))


def member_settings(folder: RunFolder) -> list[dict[str, Any]]:
    """For each member, `seed` and every other setting that shapes its result, by dotted key."""
    config, version = folder.read_config(), folder.defaults_version()
    config["total_steps"] = folder.totals()[-1]
    sweep, seeds = flatten_keys(config.pop("sweep", {})), config.pop("seeds", 1)
    shared = {key: x for key, x in flatten_keys(config).items() if key not in OPERATIONAL_KEYS}
    members = []
    for values in itertools.product(*sweep.values()):
        point = shared | dict(zip(sweep, values, strict=True))
        for table in CLASS_TABLES:
            earlier = earlier_defaults(version, table, point.get(f"{table}.name", ""))
            point = point | {f"{table}.{key}": x for key, x in earlier.items()} | point
        point = {key: _as_cell(value) for key, value in point.items()}
        members += [point | {"seed": point.get("seed", 0) + offset} for offset in range(seeds)]
    return members


def _as_cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
