"""The stage of `check_env` that plays at random, under `jit`, `vmap` and `scan`."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core import spaces
from jaxrl.core.env import Env, MultiPlayerEnv
from jaxrl.core.transition import Transition
from jaxrl.simulation.checker.calls import Harmless, call, paths
from jaxrl.simulation.rollouts import random_policy
from jaxrl.simulation.vector import VectorEnv, VectorState

_NOT_FINITE = "{}: it became NaN or infinite; guard divisions, roots and logarithms"
_OUTSIDE = "{}: it left its bounds; clip it, or widen observation_space, for final observations too"
_NO_FLAG = "terminated: a player or the game stopped with neither flag; set it, or truncated"
_STILL_ACTIVE = "active: a player is still active after its last step; return false for it"


def check_values(env: Env, seed: int, num_envs: int, num_steps: int) -> Iterator[str]:
    """Yields the problems that show in the numbers."""
    envs = VectorEnv(env, num_envs)
    faults, could_act = call("step, under vmap and scan", _play, envs, seed, num_steps)
    # A network takes a Box's numbers as they are. A Discrete one outside its range has no one-hot.
    leaves = paths("observation", spaces.as_tree(env.observation_space))
    loose = {_OUTSIDE.format(path) for path, x in leaves.items() if isinstance(x, spaces.Box)}
    for problem in (problem for problem, found in faults.items() if found):
        yield Harmless(problem) if problem in loose else problem
    if not could_act:  # such a mask is read as all true
        yield Harmless("action_mask: no action was ever legal; return true for the legal ones")


@functools.partial(jax.jit, static_argnames="num_steps")
def _play(envs: VectorEnv, seed: int, num_steps: int) -> tuple[dict[str, jax.Array], jax.Array]:
    """Whether each problem occurred, and whether any action was legal. No observation is kept."""
    env = envs.env

    def step(state: VectorState, key: jax.Array) -> tuple[VectorState, Any]:
        masks = envs.action_mask(state)
        state, transition = envs.advance(state, _random_actions(envs, key, masks))
        faults = jax.vmap(functools.partial(_faults, env))(transition)
        return state, (faults, True if masks is None else masks)

    keys = jax.random.split(jax.random.key(seed), envs.num_envs + num_steps)
    _, found = jax.lax.scan(step, envs.reset(keys[: envs.num_envs]), keys[envs.num_envs :])
    ever: tuple[dict[str, jax.Array], jax.Array] = jax.tree.map(jnp.any, found)
    return ever


def _random_actions(envs: VectorEnv, key: jax.Array, masks: Any) -> Any:
    env, space = envs.env, envs.action_space
    if not isinstance(env, MultiPlayerEnv) or env.shared_action_space is None or masks is None:
        return random_policy(space)(key, None, None, masks)[1]
    players_key, shared_key = jax.random.split(key)
    return {
        "players": random_policy(space)(players_key, None, None, masks)[1],
        "shared": env.shared_action_space.batched(envs.num_envs).sample(shared_key),
    }


def _faults(env: Env, transition: Transition) -> dict[str, jax.Array]:
    """Maps each problem to whether one instance's step, from `advance`, shows it."""
    faults: dict[str, jax.Array] = {}

    def note(problem: str, where: jax.Array) -> None:
        faults[problem] = faults.get(problem, False) | jnp.any(where)

    valid = transition.valid
    note(_NOT_FINITE.format("reward"), ~jnp.isfinite(transition.reward))
    bounds = paths("observation", spaces.as_tree(env.observation_space))
    for state in (transition.observation, transition.next_observation):
        # Infinity is a fair value for a state, but not for what a network takes or learns from.
        for path, leaf in paths("state", state).items():
            if jnp.issubdtype(leaf.dtype, jnp.floating):
                note(_NOT_FINITE.format(path), jnp.isnan(leaf))
        for path, leaf in paths("observation", env.observe(state)).items():
            note(_NOT_FINITE.format(path), ~jnp.isfinite(leaf))
            outside = (leaf < bounds[path].low) | (leaf > bounds[path].high)
            note(_OUTSIDE.format(path), valid & jnp.reshape(outside, (*valid.shape, -1)).any(-1))

    if isinstance(env, MultiPlayerEnv):
        final = transition.next_observation
        playing = env.active(final) & ~env.game_over(final)
        note(_NO_FLAG, valid & ~transition.done & ~playing)
        note(_STILL_ACTIVE, valid & transition.done & playing)
    return faults
