"""Says how a config differs from the one that a run was started with."""

import json
from collections.abc import Mapping
from typing import Any

from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import decisive

_SEEDS = ("seed", "env_seed", "agent_seed")


def differences(stored: Mapping[str, Any], given: Mapping[str, Any], defaults: int) -> list[str]:
    """A phrase for each key that shapes the result and differs. A random seed is the stored one."""
    drawn = {key: stored[key] for key in _SEEDS if given.get(key) == "random" and key in stored}
    theirs, ours = (
        _flat(decisive(resolve(raw, defaults)[0].as_dict())) for raw in (stored, {**given, **drawn})
    )
    return [
        f"{key} is {theirs.get(key, 'not set')} there and {ours.get(key, 'not set')} here"
        for key in theirs | ours
        if theirs.get(key) != ours.get(key)
    ]


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    flat = {"sweep": list(config.pop("sweep", {}).items())}  # its order numbers the members
    for key, value in config.items():
        is_table = isinstance(value, dict)
        flat |= {f"{key}.{name}": x for name, x in value.items()} if is_table else {key: value}
    plain: dict[str, Any] = json.loads(json.dumps(flat, default=str))  # tuples become lists
    return plain
