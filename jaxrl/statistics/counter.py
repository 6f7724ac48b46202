"""Counting past 2**32 without 64-bit mode."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Steps, check
from jaxrl._trees import select
from jaxrl.core.description import record

T = TypeVar("T")


@record
class Counter:
    """An exact count up to 2**64 - 1. `int(counter)` reads it on the host."""

    high: jax.Array  # uint32[]
    low: jax.Array  # uint32[]

    @staticmethod
    def of(count: int | jax.Array) -> "Counter":
        """From any non-negative Python int, or an array of counts below 2**32."""
        if isinstance(count, int | np.integer):
            high, low = divmod(int(count), 2**32)
            return Counter(jnp.asarray(np.uint32(high)), jnp.asarray(np.uint32(low)))
        return Counter(jnp.zeros(jnp.shape(count), jnp.uint32), jnp.asarray(count, jnp.uint32))

    def __add__(self, other: "Counter | int | jax.Array") -> "Counter":
        other = other if isinstance(other, Counter) else Counter.of(other)
        low = self.low + other.low
        return Counter(self.high + other.high + (low < self.low), low)

    def __lt__(self, other: "Counter") -> jax.Array:
        return jnp.where(self.high == other.high, self.low < other.low, self.high < other.high)

    def __int__(self) -> int:
        return int(self.high) << 32 | int(self.low)

    def to_float(self) -> jax.Array:
        """float32[]: the count, rounded."""
        return self.high.astype(jnp.float32) * 2.0**32 + self.low.astype(jnp.float32)

    def clipped(self) -> jax.Array:
        """uint32[]: the count, or 2**32 - 1 if it is larger. Exact for comparing with an int32."""
        return jnp.where(self.high > 0, jnp.uint32(2**32 - 1), self.low)


@record
class Clock:
    """How far a run has come, in environment transitions."""

    steps: Counter
    total: Counter

    @staticmethod
    def start(total_steps: int) -> "Clock":
        return Clock(Counter.of(0), Counter.of(check("total_steps", Steps, total_steps)))

    def tick(self, steps: int) -> "Clock":
        return Clock(self.steps + steps, self.total)

    def rewind(self, steps: int) -> "Clock":
        """As it was `steps` ago, or at its start."""
        earlier = self.steps + (2**64 - steps)
        return Clock(select(self.steps.clipped() >= steps, earlier, Counter.of(0)), self.total)

    @property
    def progress(self) -> jax.Array:
        """float32[]: from 0 to 1, where it stays."""
        return jnp.minimum(self.steps.to_float() / self.total.to_float(), 1.0)


def reschedule(state: T, total: Callable[[Clock], Counter]) -> T:
    """Gives each `Clock` in `state` the end `total(clock)`, so that schedules run until then."""

    def change(node: object) -> object:
        return Clock(node.steps, total(node)) if isinstance(node, Clock) else node

    changed: T = jax.tree.map(change, state, is_leaf=lambda node: isinstance(node, Clock))
    return changed
