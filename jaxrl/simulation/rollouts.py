"""Runs a policy in a vector environment."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Natural, check
from jaxrl._trees import select, strengthen
from jaxrl.core import spaces
from jaxrl.core.masks import greedy
from jaxrl.core.seeds import as_key, instance_keys
from jaxrl.core.transition import Transition
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.vector import VectorEnv, VectorState

Policy = Callable[[jax.Array, Any, Any, Any], tuple[Any, Any, Any]]
"""`policy(key, carry, observation, mask) -> (carry, action, extras)`, for one instance.

A recurrent policy has an attribute `initial_carry`; any other starts from `None`. One that
uses rewards has a method `observe_reward(carry, reward) -> carry`, which follows every step.
A planner has a method `plan(key, carry, env_state)`, which is called in its place. One with
a model of its own says in `sees_hidden_state` whether that model hides anything.
"""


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
    keys = instance_keys(key, batch.row_ids(state))
    if hasattr(policy, "plan"):
        choose, seen = policy.plan, [state.env_state]
    else:
        choose, seen = policy, [batch.observe(state), batch.action_mask(state)]
    # The lambda keeps `vmap` from hashing a policy that holds arrays.
    carry, actions, extras = jax.vmap(lambda *row: choose(*row))(keys, carry, *seen)
    state, transition = batch.step(state, actions)
    if carry is not None and hasattr(policy, "observe_reward"):
        carry = jax.vmap(policy.observe_reward)(carry, transition.reward)
    carry = select(transition.done | ~transition.valid, initial_carry(policy, len(keys)), carry)
    return state, carry, replace(transition, extras=extras)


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
