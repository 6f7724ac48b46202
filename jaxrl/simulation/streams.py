"""Streams of steps from one instance: the leading axis is time, and `valid` marks the real ones.

Shapes are static, so taking a part of a stream clears `valid` on the rest. For the
`[time, env]` result of a rollout, `jax.vmap` these functions over axis 1.
"""

import enum
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Natural, check
from jaxrl._trees import is_known, select, strengthen
from jaxrl.core.description import record
from jaxrl.core.env import Env
from jaxrl.core.seeds import as_key, stream
from jaxrl.core.transition import Transition
from jaxrl.core.turns import has_several_players
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import Policy, act, initial_carry
from jaxrl.simulation.statistics import is_valid
from jaxrl.simulation.vector import VectorEnv

T = TypeVar("T")
Steps = TypeVar("Steps", Transition, "PartialStep")


class Successor(enum.IntEnum):
    """What follows a step."""

    CONTINUE = 0
    TERMINATE = 1  # the episode ends, and the future is worth nothing
    INTERRUPT = 2  # the episode ends, and learners bootstrap from the final observation


def successor(transition: Transition) -> jax.Array:
    """int32[...]: the `Successor` of each step. One that has both flags terminates."""
    flags = [jnp.asarray(transition.terminated), jnp.asarray(transition.truncated)]
    codes = [Successor.TERMINATE.value, Successor.INTERRUPT.value]
    return jnp.select(flags, codes, Successor.CONTINUE.value).astype(jnp.int32)


@record
class PartialStep:
    """A step whose next observation is left to the step after it."""

    observation: Any
    action: Any
    reward: jax.Array  # float32[]
    successor: jax.Array  # int32[]: a `Successor`
    valid: Any = None  # bool[]; `None` means true
    # Read only at an episode's end. It may be `None` in a stream without interrupts.
    final_observation: Any = None

    @property
    def done(self) -> jax.Array:
        return jnp.asarray(self.successor != Successor.CONTINUE.value)


def to_partial(transitions: Transition) -> PartialStep:
    """Drops each next observation that the following step repeats."""
    blank = jax.tree.map(jnp.zeros_like, transitions.next_observation)
    return PartialStep(
        transitions.observation,
        transitions.action,
        transitions.reward,
        successor(transitions),
        is_valid(transitions),
        select(transitions.done, transitions.next_observation, blank),
    )


def to_transitions(steps: PartialStep, last_observation: Any = None) -> Transition:
    """Gives each step that continues the observation of the next valid step.

    A trailing continue has none. It takes `last_observation` if that is given, and is otherwise
    marked invalid. So is an interrupt without a `final_observation`.
    """
    valid, count = is_valid(steps), len(steps.reward)
    positions = jnp.where(valid, jnp.arange(count), count)
    following = jnp.append(jax.lax.cummin(positions, reverse=True)[1:], count)[:count]
    trailing = ~steps.done & (following == count)
    truncated = jnp.asarray(steps.successor == Successor.INTERRUPT.value)

    next_observation = jax.tree.map(
        lambda leaf: jnp.take(leaf, following, axis=0, mode="clip"), steps.observation
    )
    if last_observation is None:
        valid &= ~trailing
    else:
        last = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], last_observation)
        next_observation = select(trailing, last, next_observation)
    if steps.final_observation is None:
        valid &= ~truncated
        final = jax.tree.map(jnp.zeros_like, next_observation)
    else:
        final = steps.final_observation
    return Transition(
        steps.observation,
        steps.action,
        steps.reward,
        terminated=steps.done & ~truncated,
        truncated=truncated,
        next_observation=select(steps.done, final, next_observation),
        valid=valid,
    )


def map_transitions(
    function: Callable[[Transition], T], steps: Transition | PartialStep
) -> tuple[T, jax.Array]:
    """Applies `function` to each full transition. Also returns which of the results are valid."""
    transitions = to_transitions(steps) if isinstance(steps, PartialStep) else steps
    return jax.vmap(function)(transitions), is_valid(transitions)


def fold_transitions(
    function: Callable[[T, Transition], T], initial: T, steps: Transition | PartialStep
) -> T:
    """Folds `function(total, transition)` over the valid full transitions, in order."""
    transitions = to_transitions(steps) if isinstance(steps, PartialStep) else steps

    def step(total: T, transition: Transition) -> tuple[T, None]:
        return select(is_valid(transition), function(total, transition), total), None

    return jax.lax.scan(step, initial, transitions)[0]


def take_episodes(steps: Steps, count: Any) -> Steps:
    """Keeps the steps up to and including the last of episode number `count`."""
    valid = is_valid(steps)
    return replace(
        steps, valid=valid & (_count_before(valid & steps.done) < _natural("count", count))
    )


def take_aligned_steps(steps: Steps, min_steps: Any, slack: Any = None) -> Steps:
    """Keeps `min_steps` steps, and up to `slack` more to finish the episode that they end in.

    The default slack is `min_steps // 100`, but at least 5 and at most 1,000.
    """
    min_steps, valid = _natural("min_steps", min_steps), is_valid(steps)
    slack = jnp.clip(min_steps // 100, 5, 1000) if slack is None else _natural("slack", slack)
    taken = _count_before(valid)
    stopped = _count_before(valid & steps.done & (taken + 1 >= min_steps)) > 0
    return replace(steps, valid=valid & ~stopped & (taken - min_steps < slack) & (min_steps > 0))


def collect_episodes(
    key: jax.Array, env: Env, policy: Policy, num_episodes: Any, max_steps: int
) -> Transition:
    """Plays one instance until `num_episodes` have ended, and no further, also under `jit`.

    Returns:
        `max_steps` steps, the unused ones invalid. If they run out first there are fewer episodes:
        `(steps.done & steps.valid).sum()` says how many.
    """
    if has_several_players(env):
        raise ValueError("env must be for one player; for several, use rollout or evaluate")
    num_episodes, max_steps = (
        _natural("num_episodes", num_episodes),
        check("max_steps", Count, max_steps),
    )
    batch, policy_key = PlayerBatch(VectorEnv(env, 1)), stream(as_key(key), "policy")

    def step(index: Any, state: Any, carry: Any) -> tuple[Any, Any, Transition]:
        return act(jax.random.fold_in(policy_key, index), batch, policy, state, carry)

    def is_short(loop: tuple[Any, ...]) -> Any:
        index, episodes = loop[:2]
        return (index < max_steps) & (episodes < num_episodes)

    def extend(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        index, episodes, state, carry, rows = loop
        state, carry, transition = step(index, state, carry)
        rows = jax.tree.map(lambda leaf, row: leaf.at[index].set(row[0]), rows, transition)
        return index + 1, episodes + transition.done[0], state, carry, rows

    state, carry = batch.reset(stream(as_key(key), "env")), initial_carry(policy, 1)
    shapes = jax.eval_shape(step, 0, state, carry)[2]
    rows = jax.tree.map(lambda leaf: jnp.zeros((max_steps, *leaf.shape[1:]), leaf.dtype), shapes)
    collected: Transition = jax.lax.while_loop(
        is_short, extend, (*strengthen((0, 0)), state, carry, rows)
    )[-1]
    return collected


def _count_before(flags: jax.Array) -> jax.Array:
    return jnp.cumsum(flags, axis=0) - flags


def _natural(name: str, value: Any) -> Any:
    return check(name, Natural, value) if is_known(value) else value
