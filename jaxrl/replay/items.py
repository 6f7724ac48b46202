"""The fields of a stored item, which may be a dataclass, a named tuple or a dict."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._trees import select
from jaxrl.core.transition import Transition
from jaxrl.replay.frames import Frame


def field_names(items: Any) -> list[str]:
    if isinstance(items, Mapping):
        return list(items)
    if dataclasses.is_dataclass(items):
        return [field.name for field in dataclasses.fields(items) if field.init]
    return list(getattr(items, "_fields", ()))


def read_field(items: Any, name: str) -> Any:
    """The entry, field or property of that name, or `None`."""
    return items.get(name) if isinstance(items, Mapping) else getattr(items, name, None)


def with_fields(items: Any, **changes: Any) -> Any:
    if isinstance(items, dict):
        changed = copy.copy(items)
        changed.update(changes)
        return changed
    if isinstance(items, Mapping):
        mapping: Any = type(items)
        return mapping({**items, **changes})
    if isinstance(items, tuple):
        return items._replace(**changes)  # type: ignore[attr-defined]
    return dataclasses.replace(items, **changes)


def marked(items: Any, valid: jax.Array) -> Any:
    """`items` whose own `valid` is that of their sample, as is that of any step inside them."""

    def mark(node: Any) -> Any:
        own = read_field(node, "valid")
        if own is None:
            return with_fields(node, valid=valid)
        if getattr(own, "shape", None) == valid.shape and node is items:
            return with_fields(node, valid=valid.astype(own.dtype))
        # It says more than whether the item counts, as a flag for each player does.
        return with_fields(node, valid=select(valid, own, jax.tree.map(jnp.zeros_like, own)))

    def is_step(node: Any) -> bool:
        return isinstance(node, Transition | Frame)

    if not is_step(items):
        items = jax.tree.map(lambda x: mark(x) if is_step(x) else x, items, is_leaf=is_step)
    return mark(items) if "valid" in field_names(items) else items
