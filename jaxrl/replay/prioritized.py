"""Proportional prioritised replay."""

import dataclasses
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._checks.fields import Count, Fraction, NonNegative, Positive, check
from jaxrl._checks.shapes import SCALAR, check_shapes
from jaxrl._compute import devices
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env
from jaxrl.replay.ring import Sample
from jaxrl.replay.sum_tree import SumTree
from jaxrl.replay.uniform import Uniform, UniformState

# Keeps the sum of any number of leaves, and the ratio of any two, within float32.
_LEAF_RANGE = (1e-18, 1e18)


@record
class PrioritizedState(UniformState):
    tree: SumTree  # each valid item's `(priority + epsilon) ** exponent`, and 0 for the others
    highest: jax.Array = per_env()  # float32[num_envs]: the largest leaf so far, at least 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prioritized(Uniform):
    """Samples items in proportion to `(priority + epsilon) ** exponent`, with replacement.

    A new item takes the highest priority so far, so that it is soon seen.
    """

    exponent: Fraction = 0.6
    epsilon: Positive = 1e-6

    has_priorities: ClassVar[bool] = True

    def init(self, example: Any) -> PrioritizedState:
        return PrioritizedState(
            **vars(super().init(example)),
            tree=SumTree.empty(self.rows, self.num_envs),
            highest=jnp.ones(self.num_envs, jnp.float32),
        )

    def add(
        self, state: Any, items: Any, *, valid: Any = None, ends: Any = None
    ) -> PrioritizedState:
        stored = super().add(state, items, valid=valid, ends=ends)
        valid, _ = state.ring.flags(items, valid, ends)
        tree = state.tree.set_row(state.ring.head, jnp.where(valid, state.highest.max(), 0))
        return PrioritizedState(**vars(stored), tree=tree, highest=state.highest)

    def sample(self, key: jax.Array, state: Any, batch_size: int, beta: ArrayLike = 1.0) -> Sample:
        """Draws `batch_size` items. All are marked invalid until `can_sample`.

        Their importance weights are `probability ** -beta`, divided by the batch's largest.
        """
        check_shapes(SCALAR, beta=beta)
        if isinstance(beta, int | float):
            check("beta", NonNegative, beta)
        row, env, leaves = state.tree.draw(key, check("batch_size", Count, batch_size))
        valid = jnp.broadcast_to(self.can_sample(state), row.shape)
        # In logarithms, where the smallest probabilities do not underflow.
        floor = _LEAF_RANGE[0]
        logs = jnp.log(jnp.maximum(leaves, floor)) - jnp.log(
            jnp.maximum(state.tree.totals.sum(), floor)
        )
        weight = jnp.where(
            valid, jnp.exp(jnp.float32(beta) * (devices.least(logs.min()) - logs)), 0
        )
        return Sample.of(state.ring.read(row, env), valid, weight, row, env)

    def set_priorities(
        self, state: PrioritizedState, sample: Sample, priorities: ArrayLike
    ) -> PrioritizedState:
        """Gives the valid rows of `sample` new priorities, such as their absolute TD errors.

        A priority that is negative, NaN or infinite is ignored, and its item keeps the old one. An
        item that was drawn twice takes the larger. Call it before `add` overwrites those items.
        """
        priorities = jnp.asarray(priorities, jnp.float32)
        check_shapes(sample.row.shape, priorities=priorities, **{"sample.valid": sample.valid})
        row, env = sample.row.ravel(), sample.env.ravel()
        usable = (sample.valid & jnp.isfinite(priorities) & (priorities >= 0)).ravel()
        usable &= state.ring.is_valid(row, env)
        base = jnp.where(usable, priorities.ravel(), 0) + jnp.float32(self.epsilon)
        leaves = jnp.where(usable, jnp.clip(base ** jnp.float32(self.exponent), *_LEAF_RANGE), 0)
        tree = state.tree.set_cells(row, env, leaves, usable)
        return replace(state, tree=tree, highest=state.highest.at[env].max(leaves))
