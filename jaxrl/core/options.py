"""Checks values that reach an option without passing through its constructor."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxrl._trees import is_known, replace_leaves
from jaxrl.core.description import Description


def refusal(description: Description, values: Mapping[str, Any]) -> str | None:
    """What a constructor says against setting the leaves at those dotted paths, if anything.

    Each leaf is judged by the innermost `Description` that holds it. Traced values pass.
    """
    changed = replace_leaves(description, dict(values))
    owners = {id(owner): owner for owner in (_owner(changed, path) for path in values)}
    for owner in filter(is_known, owners.values()):
        try:
            with jax.ensure_compile_time_eval():
                dataclasses.replace(owner)
        except (ValueError, AssertionError) as error:
            return str(error) or f"{type(owner).__name__} fails an assertion"
    return None


def _owner(description: Description, path: str) -> Description:
    name, _, rest = path.partition(".")
    child = getattr(description, name)
    return _owner(child, rest) if isinstance(child, Description) else description
