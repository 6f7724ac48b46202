"""Which parts of a state have an entry for each environment, and so are split over devices."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

_AXIS = "env_axis"


def per_env(axis: int = 0, **options: Any) -> Any:
    """Marks a dataclass field whose arrays have one entry for each environment along `axis`.

    On several devices, each holds its own environments' entries. Scalars in the field, and all
    unmarked fields, must be the same on every device. `options` go to `dataclasses.field`.
    """
    return dataclasses.field(metadata={**options.pop("metadata", {}), _AXIS: axis}, **options)


def env_axes(state: Any, named: Mapping[str, int]) -> list[int | None]:
    """The environments' axis of each leaf of `state`, or `None`. The innermost mark counts.

    Args:
        named: Further marks, by the dotted path of a leaf or of a subtree.
    """

    def walk(node: Any, path: str, axis: int | None) -> list[int | None]:
        children = jax.tree.leaves_with_path(node, lambda x: x is not node)
        if children and children[0][1] is node:
            return [None if axis is None or not node.ndim else min(axis, node.ndim - 1)]
        fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
        marks = {field.name: field.metadata.get(_AXIS) for field in fields}
        found = []
        for keys, child in children:
            name = jax.tree_util.keystr(keys, simple=True)
            mark = named.get(path + name, axis) if marks.get(name) is None else marks[name]
            found += walk(child, f"{path}{name}.", mark)
        return found

    return walk(state, "", None)
