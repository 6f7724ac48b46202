"""The defaults of earlier releases. A stored run that lacks a key keeps the behaviour it had."""

from typing import Any

DEFAULTS_VERSION = 3
"""A run records this when it begins. Raise it when a release changes a default."""

TOP_LEVEL = "", ""
"""The table and the name under which the keys above all tables stand."""

_ANY_CLASS = "*"

# By the last version that had them, then by table and name.
_EARLIER: dict[int, dict[tuple[str, str], dict[str, Any]]] = {
    1: {
        ("agent", "dqn"): {
            "huber_delta": 1.0,
            "learning_rate_decay": 0.0,
            "target_interval": 4_000,
        },
        ("agent", "ppo"): {"scale_actions": False},
        ("agent", "pqn"): {"td_lambda": 0.65, "learning_rate_decay": 0.0},
        ("agent", "unreal"): {"scale_tasks": False},
        ("network", "cnn"): {"strides": 1},
    },
    2: {TOP_LEVEL: {"deterministic": False}, ("agent", _ANY_CLASS): {"critic_only": []}},
}


def earlier_defaults(version: int, table: str, name: str) -> dict[str, Any]:
    """The options of the class `name` whose default in `version` was not today's."""
    found: dict[str, Any] = {}
    for older in range(version, DEFAULTS_VERSION):
        changed = _EARLIER[older]
        found = changed.get((table, _ANY_CLASS), {}) | changed.get((table, name), {}) | found
    return found
