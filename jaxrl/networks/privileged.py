"""Entries of a dict observation that are for a critic alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jaxrl._checks.names import suggest
from jaxrl.core import spaces


def without(observation: Any, entries: Sequence[str]) -> Any:
    """What an actor sees. An entry that a dict lacks is looked for in the dicts inside it."""
    if not (entries and isinstance(observation, Mapping)):
        return observation
    deeper = [entry for entry in entries if entry not in observation]
    return {name: without(x, deeper) for name, x in observation.items() if name not in entries}


def entry_names(space: spaces.Space) -> list[str]:
    """Of a dict, and of the dicts inside it."""
    if not isinstance(space, spaces.Dict):
        return []
    return [*space.spaces, *(name for x in space.spaces.values() for name in entry_names(x))]


def check_critic_only(entries: Sequence[str], space: spaces.Space) -> None:
    """Raises `ValueError` unless `entries` are some, and not all, of the observation's."""
    names = entry_names(space)
    for entry in entries:
        if entry not in names:
            hint = suggest(entry, names) if names else "it is no dict"
            raise ValueError(f"critic_only: the observation has no {entry!r}; {hint}")
    if entries and not jax.tree.leaves(without(spaces.as_tree(space), entries)):
        raise ValueError(
            f"critic_only must leave the policy something to see, got {list(entries)}; "
            "set it to [] to show everything"
        )
