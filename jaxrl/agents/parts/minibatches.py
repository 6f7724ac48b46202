"""Shuffled minibatches of one rollout, for on-policy agents."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from jaxrl._checks.fields import Count, check
from jaxrl._checks.shapes import SCALAR, check_axes, check_leading, check_shapes
from jaxrl._compute import devices
from jaxrl._compute.hashing import hash_permutation
from jaxrl._compute.platforms import only_if
from jaxrl._compute.scans import scan_packed
from jaxrl._trees import join_rows, select, split_rows
from jaxrl.agents.base import Agent
from jaxrl.agents.parts.gradients import BatchLoss, Learner, Report, on_batch
from jaxrl.core.env import may_truncate
from jaxrl.replay.storage import Storage
from jaxrl.simulation.rollouts import Step
from jaxrl.statistics.metrics import Metrics, moments_of_each

Carry = TypeVar("Carry")


@dataclasses.dataclass(frozen=True)
class Minibatches:
    """Passes over one rollout of `size` transitions, shuffled anew for each of `epochs`.

    Attributes:
        length: 1 to shuffle steps, or the rollout's length to shuffle whole rows of it. A minibatch
            is then `batch_size // length` sequences, as `[time, sequences]` made flat.
    """

    size: int
    batch_size: int
    epochs: int = 1
    length: int = 1

    def __post_init__(self) -> None:
        check("num_envs × rollout_steps", Count, self.size)
        for field in dataclasses.fields(Minibatches):
            check(field.name, Count, getattr(self, field.name))
        if self.size % self.batch_size or self.batch_size % self.length:
            width = max(self.size // self.length, 1)
            small = [n for n in range(1, min(math.isqrt(width), 2**16) + 1) if width % n == 0]
            sizes = [self.length * n for n in small + [width // n for n in reversed(small)]]
            whole = f" into whole sequences of {self.length}" if self.length > 1 else ""
            nearest = min(sizes, key=lambda size: abs(size - self.batch_size))
            raise ValueError(
                f"batch_size must divide the {self.size} transitions of a rollout "
                f"(num_envs × rollout_steps){whole}, as {nearest} does, got {self.batch_size}"
            )

    @property
    def split_sizes(self) -> dict[str, int]:
        """For the agent's own."""
        name = "batch_size // rollout_steps" if self.length > 1 else "batch_size"
        return {name: self.batch_size // self.length}

    def fit(
        self,
        key: jax.Array,
        state: Any,
        loss: BatchLoss,
        optimizer: optax.GradientTransformation,
        rollout: Any,
        stop: Callable[[Report], jax.Array] | None = None,
    ) -> tuple[Any, Metrics]:
        """Gradient steps on `state.params`. Returns the state and the mean of each scalar reported.

        Those include `loss`, and `grad_norm`, the norm of the gradient before any clip.

        Args:
            stop: `report -> bool[]`. The first step for which it holds is dropped, with all later.
        """

        def update(carry: tuple[Learner, Any], batch: Any) -> tuple[Any, Any]:
            learner, was_going = carry
            learned, report = learner.step(
                on_batch(loss, state, batch), optimizer, report_norm=True
            )
            scalars = {name: x for name, x in report.items() if x.ndim == 0}
            if stop is None:
                return (learned, None), (scalars, None)
            check_shapes(SCALAR, stop=(stops := stop(report)))
            going = was_going & ~stops
            return (select(going, learned, learner), going), (scalars, was_going)

        first = Learner.of(state.params, state.optimizer_state), stop and jnp.ones((), bool)
        (learner, _), (reports, counted) = self.scan(key, update, first, rollout)
        counted = True if counted is None else counted
        metrics = moments_of_each({name: (x, counted) for name, x in reports.items()})
        return replace(
            state, params=learner.params, optimizer_state=learner.optimizer_state
        ), metrics

    def scan(
        self,
        key: jax.Array,
        update: Callable[[Carry, Any], tuple[Carry, Any]],
        carry: Carry,
        rollout: Any,
    ) -> tuple[Carry, Any]:
        """Scans `update(carry, minibatch)` over `rollout`, any pytree of `[time, rows, ...]`."""
        keys, size = jax.random.split(key, self.epochs), self.size // devices.count()
        time, *_ = check_axes("rollout", jax.tree.leaves(rollout)[0], "time", "rows", "...")
        time = self.length if self.length > 1 else time
        check_leading((time, size // time), rollout=rollout)
        flat = join_rows(rollout)
        width, count = (
            size // self.length,
            devices.share(self.batch_size // self.length, *self.split_sizes),
        )
        orders = jax.vmap(lambda key: hash_permutation(key, width))(keys).reshape(-1, count)
        if self.length > 1:
            times = width * jnp.arange(self.length)
            orders = (times[:, None] + orders[:, None]).reshape(len(orders), -1)

        def step(carry: Carry, rows: jax.Array) -> tuple[Carry, Any]:
            return update(carry, jax.tree.map(lambda leaf: leaf[rows], flat))

        return scan_packed(step, carry, orders)

    def successor_values(
        self, agent: Agent, state: Any, value: Callable[..., jax.Array], rollout: Step
    ) -> jax.Array:
        """float32[time, rows]: the value of each step's successor, unless the step terminated.

        Args:
            value: `(observation, mask) -> float32[]`, for one instance. If the agent has a carry,
                that is a third argument: at a truncation, the one of the episode that was cut.
            rollout: From `on_policy`, with each step's own value as `extras["value"]`.
        """
        if not (isinstance(rollout.extras, Mapping) and "value" in rollout.extras):
            raise ValueError(
                "explore must give each step's own value in its extras, as {'value': value}, for "
                "the values of successors"
            )
        envs = agent.envs

        @jax.vmap
        def over_rows(observation: Any, mask: Any, carry: Any) -> jax.Array:
            found = value(observation, mask) if carry is None else value(observation, mask, carry)
            check_shapes(SCALAR, value=found)
            return found

        masks = agent.mask(envs.action_mask(state.envs))
        last = over_rows(envs.observe(state.envs), masks, state.carry)
        following = jnp.concatenate([rollout.extras["value"][1:], last[None]])
        if not may_truncate(agent.env):
            return following

        from_states = Storage.choose(envs).keeps_states  # which take less room in a rollout

        def corrected(batch: Any) -> jax.Array:
            """After a truncation, the next step belongs to another episode."""
            steps, following = batch

            def at_truncations(values: jax.Array) -> tuple[jax.Array, None]:
                seen, masks = steps.next_observation, steps.next_action_mask
                if from_states:
                    seen, masks = jax.vmap(envs.look, axis_size=len(values))(steps.next_snapshot)
                own = over_rows(seen, agent.mask(masks), steps.next_carry)
                return jnp.where(steps.truncated, own, values), None

            values: jax.Array = only_if(steps.truncated.any(), at_truncations, following)[0]
            return values

        batches = split_rows(join_rows((rollout, following)), self.size // self.batch_size)
        found: jax.Array = jax.lax.map(corrected, batches)
        return found.reshape(following.shape)


def on_policy(agent: Agent, step: Step) -> Step:
    """What an on-policy agent keeps of a step, with the masks that it acts under.

    It has the same fields on every environment. Successors take room only if something reads them.
    """
    return replace(
        step,
        action_mask=agent.mask(step.action_mask),
        next_action_mask=agent.mask(step.next_action_mask),
        env_id=None,
        elapsed_step=None,
        info=None,
        snapshot=None,
    )
