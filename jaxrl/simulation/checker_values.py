"""The part of `check_env` that plays at random, under `jit`, `vmap` and `scan`."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import spaces
from jaxrl.core.description import named_leaves
from jaxrl.core.env import Env, MultiPlayerEnv
from jaxrl.core.transition import Transition
from jaxrl.simulation.rollouts import random_policy
from jaxrl.simulation.vector import VectorEnv


def sample_action(env: Env, key: jax.Array, mask: Any) -> Any:
    """A random legal action for `env.step`."""
    if not isinstance(env, MultiPlayerEnv):
        return random_policy(env.action_space)(key, None, None, mask)[1]
    players_key, shared_key = jax.random.split(key)
    players = random_policy(env.action_space.batched(env.num_players))(
        players_key, None, None, mask
    )
    shared = env.shared_action_space
    return (
        players[1]
        if shared is None
        else {"players": players[1], "shared": shared.sample(shared_key)}
    )


def check_values(env: Env, key: jax.Array, num_envs: int, num_steps: int) -> Iterator[str]:
    try:
        steps, observations, still_active = _play(VectorEnv(env, num_envs), key, num_steps)
    except Exception as error:  # the user's code may raise anything
        summary = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        yield f"step: it fails under vmap and scan ({summary}); use only JAX operations"
        return
    valid = np.asarray(steps.valid)

    numbers = {"state": (steps.observation, steps.next_observation), "observation": observations}
    for name, trees in (numbers | {"reward": (steps.reward,)}).items():
        # Infinity is a fair value for a state, but not for what a network takes or learns from.
        is_bad = np.isnan if name == "state" else lambda x: ~np.isfinite(x)
        for path in dict.fromkeys(_paths_where(is_bad, trees)):
            yield f"{_join(name, path)}: it became NaN or infinite; guard divisions, roots and logarithms"

    for path, space in named_leaves(spaces.as_tree(env.observation_space)).items():
        values = np.concatenate([np.asarray(named_leaves(x)[path])[valid] for x in observations])
        outside = values[(values < space.low) | (values > space.high)]
        if outside.size:
            yield (
                f"{_join('observation', path)}: {outside[0]!s} is outside {space}; clip it or widen "
                "observation_space, which must hold final observations too"
            )

    if steps.action_mask is not None and not np.asarray(steps.action_mask)[valid].any():
        yield "action_mask: no action was ever legal; return true for the legal ones"
    if still_active is not None:
        ended, playing = np.asarray(steps.done), np.asarray(still_active)
        if np.any(valid & ~ended & ~playing):
            yield "terminated: a player left, or the game ended, without an ending; set terminated or truncated"
        if np.any(valid & ended & playing):
            yield "active: a player is still active after its ending; return false for it"


@jax.jit(static_argnums=2)
def _play(envs: VectorEnv, key: jax.Array, num_steps: int) -> tuple[Transition, Any, Any]:
    env = envs.env

    def step(state: Any, key: jax.Array) -> tuple[Any, Transition]:
        keys = jax.random.split(key, envs.num_envs)
        return envs.advance(
            state, jax.vmap(sample_action, (None, 0, 0))(env, keys, envs.action_mask(state))
        )

    def over_steps(function: Any, states: Any) -> Any:
        return jax.vmap(jax.vmap(function, axis_size=envs.num_envs), axis_size=num_steps)(states)

    reset_key, play_key = jax.random.split(key)
    _, steps = jax.lax.scan(step, envs.reset(reset_key), jax.random.split(play_key, num_steps))
    observations = [over_steps(env.observe, x) for x in (steps.observation, steps.next_observation)]
    if not isinstance(env, MultiPlayerEnv):
        return steps, observations, None
    playing = over_steps(lambda x: env.active(x) & ~env.game_over(x), steps.next_observation)
    return steps, observations, playing


def _paths_where(is_bad: Any, trees: Any) -> Iterator[str]:
    for tree in trees:
        for path, leaf in named_leaves(tree).items():
            if jnp.issubdtype(leaf.dtype, jnp.floating) and is_bad(np.asarray(leaf)).any():
                yield path


def _join(name: str, path: str) -> str:
    return f"{name}.{path}" if path else name
