"""Frozen dataclasses as pytrees: descriptions (what to do) and records (what changes)."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import jax

from jaxrl._checks.fields import PlainlyAnnotated, check_fields
from jaxrl._checks.versions import require_sound_compiler
from jaxrl.core.per_env import per_env
from jaxrl.core.settings import doc_with_settings, documented_attributes

T = TypeVar("T")


def static(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Marks a dataclass field that fixes a shape, a loop count or a code path.

    Its value must be hashable, and a new value compiles anew. Unmarked fields are pytree leaves,
    which can be traced and mapped over. `options` go to `dataclasses.field`.
    """
    metadata = {**options.pop("metadata", {}), "static": True}
    return dataclasses.field(default=default, metadata=metadata, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, per_env))
def record(cls: type[T]) -> type[T]:
    """Makes `cls` a frozen dataclass and registers it as a pytree."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


@dataclasses.dataclass(frozen=True)
class Description(PlainlyAnnotated):
    """Base of environments, buffers and agents. Subclassing registers a pytree.

    Construction checks the fields against their annotations. Unflattening does not, because JAX
    rebuilds pytrees around placeholders.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if any(map(documented_attributes, cls.__mro__[1:])):  # `help()` would leave those out
            with contextlib.suppress(NameError):  # as in `PlainlyAnnotated`
                cls.__doc__ = doc_with_settings(cls)

        # The dataclass decorator runs after this hook, so the fields are read on use.
        def names(is_static: bool) -> list[str]:
            fields = dataclasses.fields(cls)
            return [f.name for f in fields if f.metadata.get("static", False) == is_static]

        def flatten(self: Description) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
            leaves = [(jax.tree_util.GetAttrKey(n), getattr(self, n)) for n in names(False)]
            return leaves, tuple(getattr(self, name) for name in names(True))

        def unflatten(fixed: tuple[Any, ...], leaves: Iterable[Any]) -> Description:
            self = object.__new__(cls)
            for name, value in zip(names(True) + names(False), (*fixed, *leaves), strict=True):
                object.__setattr__(self, name, value)
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        require_sound_compiler()
        check_fields(self)
