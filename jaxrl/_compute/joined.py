"""A pytree whose small leaves lie in one vector, as the carry of a loop.

An update of a network's biases and scales is then one kernel on a GPU, and not one for each.
Matrices stay apart, because a matrix multiplication needs each as an array of its own.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl._compute.platforms import read_first


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Joined:
    vector: jax.Array  # float32[size]
    others: dict[int, jax.Array]  # by their place among the leaves
    structure: Any = dataclasses.field(metadata={"static": True})
    unravel: Callable[[jax.Array], dict[int, jax.Array]] = dataclasses.field(
        metadata={"static": True}
    )

    @staticmethod
    def of(tree: Any) -> "Joined":
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
        small = {i: x for i, x in enumerate(leaves) if x.ndim < 2 and x.dtype == jnp.float32}
        vector, unravel = ravel_pytree(small)
        others = {i: x for i, x in enumerate(leaves) if i not in small}
        return Joined(read_first(vector), others, structure, unravel)

    @property
    def tree(self) -> Any:
        leaves = self.unravel(self.vector) | self.others
        return jax.tree.unflatten(self.structure, [leaves[i] for i in range(len(leaves))])

    def map(self, function: Callable[[jax.Array, jax.Array], jax.Array], other: Any) -> "Joined":
        """Of `function(own, other's)`, entry by entry. `other` has the structure of `tree`."""
        alike = Joined.of(jax.tree.map(lambda x, own: jnp.asarray(x, own.dtype), other, self.tree))
        others = jax.tree.map(function, self.others, alike.others)
        return dataclasses.replace(self, vector=function(self.vector, alike.vector), others=others)

    def plus(self, updates: Any) -> "Joined":
        """With `updates`, which have the structure of `tree`, added."""
        leaves = dict(enumerate(self.structure.flatten_up_to(updates)))
        others = {i: (x + leaves.pop(i)).astype(x.dtype) for i, x in self.others.items()}
        vector = self.vector + ravel_pytree(leaves)[0].astype(self.vector.dtype)
        return dataclasses.replace(self, vector=vector, others=others)
