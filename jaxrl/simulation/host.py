"""The compiled side of a step on the host: what goes out, and what is made of the answer."""

import itertools
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._trees import raw_data
from jaxrl.core.host import Arrival, HostEnv
from jaxrl.core.masks import greedy
from jaxrl.core.seeds import instance_keys
from jaxrl.core.transition import StateTransition
from jaxrl.simulation.vector import VectorState


def blank_instances(env: HostEnv, num_envs: int, key: jax.Array) -> VectorState:
    """A state for the first observations to go into. Its keys give the instances' seeds."""
    env_id = jnp.arange(num_envs, dtype=jnp.int32)
    blank = jax.tree.map(lambda x: jnp.broadcast_to(x, (num_envs, *x.shape)), env.blank_state())
    zeros = jnp.zeros(num_envs, jnp.int32), jnp.zeros(num_envs, bool)
    return VectorState(blank, instance_keys(key, env_id), env_id, *zeros)


def seed_from(key: Any, *numbers: int) -> int:
    """For one key, or its words. It fits an int32 with room to spare, as simulators add to it."""
    words = [*np.asarray(raw_data(key)).tolist(), *numbers]
    return int(np.random.SeedSequence(words).generate_state(1)[0]) >> 2


def nan_rows(tree: Any, rows: int) -> jax.Array:
    """bool[rows]: where any leaf holds a NaN."""
    floats = (x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating))
    found = [jnp.isnan(x).any(range(1, x.ndim)) for x in floats]
    return jnp.any(jnp.array([jnp.zeros(rows, bool), *found]), axis=0)


def outgoing(env: HostEnv, actions: jax.Array, extras: Any, masks: Any) -> jax.Array:
    """The actions to send. A policy that has diverged must not crash the simulator with them."""
    space = env.action_space
    actions = space.batched(len(actions)).cast(actions, "actions")
    if masks is None:
        return jnp.where(jnp.isnan(actions), np.clip(0, space.low, space.high), actions)
    failed = nan_rows(extras, len(actions)).reshape(-1, *[1] * len(space.shape))
    return jnp.where(failed, greedy(jnp.zeros(masks.shape), masks), actions)


def arrive(
    env: HostEnv, state: VectorState, actions: Any, arrival: Arrival
) -> tuple[VectorState, StateTransition]:
    """What `VectorEnv.advance` would return, had it given `arrival`."""
    rows, elapsed_step = len(state.env_id), state.elapsed_step + 1
    masks = jax.vmap(env.action_mask, axis_size=rows)
    transition = StateTransition(
        observation=state.env_state,
        action=env.action_space.batched(rows).cast(actions, "actions"),
        reward=arrival.reward,
        terminated=arrival.terminated,
        truncated=arrival.truncated,
        next_observation=arrival.successor,
        action_mask=masks(state.env_state),
        next_action_mask=masks(arrival.successor),
        valid=jnp.ones(rows, bool),
        env_id=state.env_id,
        elapsed_step=elapsed_step,
        info={} if arrival.task_reward is None else {"task_reward": arrival.task_reward},
    )
    elapsed_step = jnp.where(transition.done, 0, elapsed_step)
    return replace(state, env_state=arrival.following, elapsed_step=elapsed_step), transition


def blank_arrival(env: HostEnv) -> Arrival:
    """One row of one."""
    state, reward, flag = env.blank_state(), jnp.float32(0), jnp.zeros((), bool)
    task_reward = reward if env.host_facts.changes_rewards else None
    return Arrival(state, state, reward, task_reward, flag, flag)


def as_bytes(rows: Any) -> np.ndarray:
    """uint8[rows, bytes], of a pytree of NumPy arrays. Each array sent costs a transfer."""
    leaves = (np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(rows))
    return np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in leaves], axis=1)


def row_bytes(example: Any) -> list[int]:
    """Those of each leaf of one row."""
    return [math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(example)]


def from_bytes(example: Any, data: jax.Array) -> Any:
    """The inverse of `as_bytes`, given one row as an example."""

    def read(like: Any, part: jax.Array) -> jax.Array:
        shape = len(part), *like.shape
        if like.dtype.itemsize == 1:
            return part.reshape(shape).astype(like.dtype)
        return jax.lax.bitcast_convert_type(part.reshape(*shape, like.dtype.itemsize), like.dtype)

    leaves, structure = jax.tree.flatten(example)
    parts = jnp.split(data, list(itertools.accumulate(row_bytes(example)))[:-1], axis=1)
    return jax.tree.unflatten(structure, map(read, leaves, parts))
