"""Parts how a state lies in memory from how it is saved."""

import abc
from typing import Any, Self, TypeVar

import jax

T = TypeVar("T")


class Packed(abc.ABC):
    """A pytree node whose leaves are laid out for speed, in a way that any version may change.

    Checkpoints hold `unpacked()`. Both methods take NumPy arrays as well as JAX's, with any leading
    axes that `vmap` has added.
    """

    @abc.abstractmethod
    def unpacked(self) -> Any:
        """The same content as a plain pytree, with a leaf for each thing that has a name."""

    @abc.abstractmethod
    def repacked(self, unpacked: Any) -> Self:
        """The inverse of `unpacked`. Only the shapes of `self` are read."""


def unpack(tree: Any) -> Any:
    """`tree` with each `Packed` node unpacked."""
    return jax.tree.map(lambda x: x.unpacked() if _is_packed(x) else x, tree, is_leaf=_is_packed)


def repack(shapes: T, unpacked: Any) -> T:
    """The inverse of `unpack`, given the shapes of the packed tree."""

    def restore(node: Any, content: Any) -> Any:
        return node.repacked(content) if _is_packed(node) else content

    tree: T = jax.tree.map(restore, shapes, unpacked, is_leaf=_is_packed)
    return tree


def _is_packed(node: Any) -> bool:
    return isinstance(node, Packed)
