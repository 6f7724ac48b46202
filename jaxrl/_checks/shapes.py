"""Checks on the shapes of arguments, so that nothing broadcasts by accident.

They run when a function is traced, and add nothing to its program.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.versions import require_sound_compiler
from jaxrl._trees import named_leaves

Shape = tuple[int, ...]

SCALAR: Shape = ()


def shape_of(name: str, value: Any) -> Shape:
    """The shape of an array, a number or a nested list."""
    require_sound_compiler()  # here, because every pure function checks its arguments
    try:
        return tuple(value.shape) if hasattr(value, "shape") else jnp.asarray(value).shape
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array, got {type(value).__name__}") from None


def check_shapes(*allowed: Shape, **arguments: Any) -> None:
    """Raises `ValueError` unless each of `arguments` is `None` or has an `allowed` shape."""
    for name, value in arguments.items():
        if value is not None and (shape := shape_of(name, value)) not in allowed:
            wanted = " or ".join(map(str, dict.fromkeys(allowed)))
            raise ValueError(f"{name} must have shape {wanted}, got {shape}")


def check_axes(name: str, value: Any, *axes: str) -> Shape:
    """The shape of `value`, which must have these axes. One named `...` stands for any number."""
    shape = shape_of(name, value)
    fits = len(shape) >= len(axes) - 1 if "..." in axes else len(shape) == len(axes)
    if not fits:
        raise ValueError(f"{name} must have shape [{', '.join(axes)}], got {shape}")
    return shape


def check_leading(leading: Shape, **trees: Any) -> None:
    """Raises `ValueError` unless the shape of every leaf of `trees` starts with `leading`."""
    for name, tree in trees.items():
        for path, leaf in _leaves(name, tree).items():
            if (shape := shape_of(path, leaf))[: len(leading)] != leading:
                raise ValueError(f"{path} must have a shape that starts {leading}, got {shape}")


def check_alike(name: str, tree: Any, example: Any, leading: Shape = ()) -> None:
    """Raises `ValueError` unless `tree` has the leaves of `example`, each after `leading` axes."""
    given, wanted = _leaves(name, tree), jax.tree.leaves(example)
    if len(given) != len(wanted):
        raise ValueError(f"{name} must hold {len(wanted)} arrays, got {len(given)}")
    for (path, leaf), model in zip(given.items(), wanted, strict=True):
        check_shapes((*leading, *shape_of(path, model)), **{path: leaf})


def _leaves(name: str, tree: Any) -> dict[str, Any]:
    return {f"{name}.{path}" if path else name: x for path, x in named_leaves(tree).items()}
