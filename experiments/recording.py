"""Keeps the current figures of each experiment in `results/`, with what they were measured on."""

import functools
import json
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
SEEDS = range(5000, 5010)
"""Those whose returns are reported. Move them on if any settings were chosen by them."""


def save(name: str, figures: dict[str, Any], setting: dict[str, Any]) -> None:
    """`setting` names at least the `hardware` and the version of `jax`."""
    path = RESULTS / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    dump = functools.partial(json.dumps, ensure_ascii=False)
    lines = (f"  {dump(key)}: {dump(_rounded(x))}" for key, x in (setting | figures).items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load(name: str) -> dict[str, Any] | None:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
