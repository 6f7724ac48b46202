"""Runs a policy in a vector environment."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Natural, check
from jaxrl._trees import select, strengthen
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import MultiPlayerEnv
from jaxrl.core.masks import greedy
from jaxrl.core.seeds import as_key, instance_keys
from jaxrl.core.transition import StateTransition, Transition
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.vector import VectorEnv, VectorState

Policy = Callable[[jax.Array, Any, Any, Any], tuple[Any, Any, Any]]
"""`policy(key, carry, observation, mask) -> (carry, action, extras)`, for one instance.

A recurrent policy has an attribute `initial_carry`; any other starts from `None`. One that
uses rewards has a method `observe_reward(carry, reward) -> carry`, which follows every step.
A planner has a method `plan(key, carry, env_state)`, which is called in its place. One with
a model of its own says in `sees_hidden_state` whether that model hides anything.
"""


@record
class View:
    """What one instance, or one player, has to act on."""

    observation: Any
    mask: Any  # bool[actions]; `None` for continuous actions, or without the agent's `use_mask`
    row: jax.Array  # int32[]: its place among the rows of all devices
    env_state: Any  # for planners; `None` in a game of several players


@record
class Step(Transition):
    """One vector step of an agent, with a row for each instance or player.

    `extras` are those of `explore`. The masks are the environment's, whatever `use_mask` says.
    """

    snapshot: Any = None  # what `envs.look` turns into the observation and the mask
    next_snapshot: Any = None
    carry: Any = None  # the one that `explore` was given
    next_carry: Any = None  # after the reward, and before any reset

    def as_transition(self) -> Transition:
        """As `envs.step` gives it."""
        return Transition(**{x.name: getattr(self, x.name) for x in fields(Transition)})

    def as_states(self) -> StateTransition:
        """As `envs.advance` gives it, which is what `EnvReplay.add` takes."""
        states = {"observation": self.snapshot, "next_observation": self.next_snapshot}
        return StateTransition(**vars(self.as_transition()) | states)


@record
class Decision:
    """What all rows saw and chose, before the environments answer."""

    observations: Any
    actions: Any
    extras: Any
    next_carry: Any


def rollout(
    key: jax.Array,
    envs: VectorEnv,
    policy: Policy,
    state: VectorState,
    num_steps: int,
    carry: Any = None,
) -> tuple[VectorState, Any, Transition]:
    """Maps `policy` over `envs` and scans it for `num_steps`.

    Each instance gets its own key at each step, and its carry starts afresh after an ending. In a
    game of several players the policy plays them all, and there is a row for each.

    Args:
        key: The policy's randomness. The environments' own is in `state`.
        carry: From an earlier call, to go on where it stopped.

    Returns:
        The state and the carry to go on from, and transitions of shape `[num_steps, rows]`.
    """
    key, batch = as_key(key), PlayerBatch(envs)
    steps = jnp.arange(check("num_steps", Natural, num_steps))
    carry = initial_carry(policy, batch.num_rows) if carry is None else carry

    def step(loop: tuple[VectorState, Any], index: jax.Array) -> tuple[Any, Transition]:
        state, carry, transition = act(jax.random.fold_in(key, index), batch, policy, *loop)
        return (state, carry), transition

    (state, carry), transitions = jax.lax.scan(step, (state, carry), steps)
    return state, carry, transitions


def act(
    key: jax.Array, batch: PlayerBatch, policy: Policy, state: VectorState, carry: Any
) -> tuple[VectorState, Any, Transition]:
    """One step of `rollout`."""

    def choose(key: jax.Array, carry: Any, view: View) -> Any:
        if hasattr(policy, "plan"):
            return policy.plan(key, carry, view.env_state)
        return policy(key, carry, view.observation, view.mask)

    keys = instance_keys(key, batch.row_ids(state))
    decision = decide(keys, batch, choose, state, carry)
    state, moved = batch.advance(state, decision.actions)
    carry, step = conclude(batch, policy, carry, decision, moved)
    return state, carry, step.as_transition()


def decide(
    keys: jax.Array,
    batch: PlayerBatch,
    choose: Callable[[jax.Array, Any, View], tuple[Any, Any, Any]],
    state: VectorState,
    carry: Any,
) -> Decision:
    """The first half of a step, in training, rollouts and evaluation alike.

    Args:
        keys: key[rows].
        choose: `(key, carry, view) -> (carry, action, extras)`, for one row.
    """
    observations = batch.observe(state)
    env_states = None if isinstance(batch.envs.env, MultiPlayerEnv) else state.env_state
    views = View(observations, batch.action_mask(state), batch.row_ids(state), env_states)
    next_carry, actions, extras = jax.vmap(choose)(keys, carry, views)
    return Decision(observations, actions, extras, next_carry)


def conclude(
    batch: PlayerBatch, actor: object, carry: Any, decision: Decision, moved: StateTransition
) -> tuple[Any, Step]:
    """The second half, once the environments have moved: the next step's carries, and this step.

    Args:
        actor: The agent or the policy, for any `initial_carry` and `observe_reward`.
    """
    next_carry, rows = decision.next_carry, len(moved.reward)
    if next_carry is not None and hasattr(actor, "observe_reward"):
        next_carry = jax.vmap(actor.observe_reward)(next_carry, moved.reward)
    step = replace(
        Step(**vars(moved)),
        observation=decision.observations,
        next_observation=jax.vmap(batch.look, axis_size=rows)(moved.next_observation)[0],
        extras=decision.extras,
        snapshot=moved.observation,
        next_snapshot=moved.next_observation,
        carry=carry,
        next_carry=next_carry,
    )
    fresh = initial_carry(actor, rows)
    return select(moved.done | ~moved.valid, fresh, next_carry), step


def initial_carry(policy: object, rows: int) -> Any:
    """The policy's initial carry, once for each row."""
    carry = strengthen(getattr(policy, "initial_carry", None))
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (rows, *leaf.shape)), carry)


def random_policy(action_space: spaces.Space) -> Policy:
    """A policy that draws uniformly from the legal actions."""

    def policy(key: jax.Array, carry: Any, observation: Any, mask: Any) -> tuple[Any, Any, None]:
        if mask is None:
            return carry, action_space.sample(key), None
        return carry, greedy(jax.random.uniform(key, mask.shape, jnp.float32), mask), None

    return policy
