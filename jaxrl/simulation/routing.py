"""Routes a flat batch of players' actions, tagged with `env_id`, to their instances."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._trees import is_known, write_rows
from jaxrl.core.description import record
from jaxrl.core.env import MultiPlayerEnv
from jaxrl.simulation.ids import as_ids, usable_ids
from jaxrl.simulation.vector import VectorEnv, VectorState


@record
class Routed:
    actions: Any  # for `envs.step`: [instances, players, ...], with zeros where none was sent
    received: jax.Array  # bool[instances, players]: who was sent an action
    delivered: jax.Array  # bool[rows]: which rows of the flat batch found a player


def route_actions(
    envs: VectorEnv,
    state: VectorState,
    player_env_id: Any,
    actions: Any,
    *,
    env_id: Any = None,
    shared: Any = None,
) -> Routed:
    """Hands each instance its rows, in order, one to each of its active players in turn.

    Args:
        player_env_id: int[rows]: the instance that each row of `actions` is for.
        actions: One player's action in each row.
        env_id: The instances that will be stepped, as in `envs.step`; by default all.
        shared: The shared action fields, with one row for each of those instances.

    Raises:
        ValueError: A row is for an instance that is not listed, or is one more than that instance
            has active players. Under `jit` such a row is dropped, and `delivered` says so.
    """
    env = envs.env
    if not isinstance(env, MultiPlayerEnv):
        raise ValueError(f"envs must hold a MultiPlayerEnv, got {type(env).__name__}")
    if (shared is None) != (env.shared_action_space is None):
        raise ValueError(
            f"shared must match the env's shared_action_space, {env.shared_action_space}"
        )
    size = envs.num_envs
    tags = as_ids(player_env_id, size, unique=False)
    ids = jnp.arange(size) if env_id is None else as_ids(env_id, size)
    actions = env.action_space.batched(len(tags)).cast(actions, "actions")

    # Each row's instance, as a position in `ids`; `nowhere` if it has none.
    nowhere = len(ids)
    unlisted = jnp.full(size + 1, nowhere)
    positions = write_rows(unlisted, ids, usable_ids(ids, size), jnp.arange(nowhere))
    position = positions[jnp.where((tags >= 0) & (tags < size), tags, size)]

    order = jnp.argsort(position, stable=True)
    ranks = jnp.arange(len(tags)) - jnp.searchsorted(position[order], position[order])
    rank = jnp.zeros_like(ranks).at[order].set(ranks, unique_indices=True)

    active = jnp.pad(envs.active(envs.instance(state, ids)), ((0, 1), (0, 0)))[position]
    seat = active & (jnp.cumsum(active, axis=1) == rank[:, None] + 1)
    delivered, player = seat.any(axis=1), seat.argmax(axis=1)
    if is_known(delivered) and not delivered.all():
        row = int(np.argmin(delivered))
        why = (
            "is not in env_id"
            if position[row] == nowhere
            else f"has only {active[row].sum()} active players"
        )
        raise ValueError(f"actions: row {row} is for instance {tags[row]}, which {why}")

    def place(rows: jax.Array) -> jax.Array:
        seats = jnp.zeros((nowhere * env.num_players, *rows.shape[1:]), rows.dtype)
        seats = write_rows(seats, position * env.num_players + player, delivered, rows)
        return seats.reshape(nowhere, env.num_players, *rows.shape[1:])

    players = jax.tree.map(place, actions)
    joint = players if shared is None else {"players": players, "shared": shared}
    return Routed(joint, place(delivered), delivered)
