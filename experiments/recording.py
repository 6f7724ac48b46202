"""Keeps the current figures of each experiment in `results/`, with what they were measured on."""

import json
from pathlib import Path
from typing import Any

import jax

from jaxrl.runs.hardware import describe_devices

RESULTS = Path(__file__).parent / "results"


def save(name: str, figures: dict[str, Any]) -> None:
    setting = {"hardware": describe_devices(jax.devices()[:1]), "jax": jax.__version__}
    path = RESULTS / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        f"  {json.dumps(k)}: {json.dumps(_rounded(x))}" for k, x in (setting | figures).items()
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def load(name: str) -> dict[str, Any] | None:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
