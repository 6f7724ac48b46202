"""The stage of `check_env` for what a game of turns declares: its players, sums and symmetries."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._trees import select
from jaxrl.core import spaces
from jaxrl.core.turns import Symmetry, TurnBasedEnv
from jaxrl.simulation.checker.calls import abstract_key, call
from jaxrl.simulation.rollouts import random_policy

_NO_PLAYER = "current_player: it left the range from 0 to num_players − 1, perhaps at a game's end"
_NOT_ZERO = "zero_sum: a step's rewards did not add up to 0; pay the others too, or make it false"
_NOT_SYMMETRIC = (
    "symmetries[{}]: the images of a game's moves did not give the images of its observations and "
    "masks, with the same rewards; mend its observation or its actions"
)
_SUM_TOLERANCE = 1e-4  # of the rewards' sizes


def check_turns(env: TurnBasedEnv, seed: int, num_envs: int, num_steps: int) -> Iterator[str]:
    if not (isinstance(env.num_players, int) and env.num_players >= 2):
        yield f"num_players: it is {env.num_players!r}; make it a static whole number of 2 or more"
        return
    space, symmetries = env.action_space, call("symmetries", lambda: list(env.symmetries))
    count = space.n if isinstance(space, spaces.Discrete) and not space.shape else 0
    for index, symmetry in enumerate(symmetries):
        if not (isinstance(symmetry, Symmetry) and sorted(symmetry.actions) == list(range(count))):
            yield f"symmetries[{index}]: make it a jaxrl.Symmetry whose actions hold each one once"
            return
    keys = jax.random.split(jax.random.key(seed), num_envs)
    faults = call("step or symmetries", _play, env, keys, num_steps)
    yield from (problem for problem, found in faults.items() if found)


@functools.partial(jax.jit, static_argnames="num_steps")
def _play(env: TurnBasedEnv, keys: jax.Array, num_steps: int) -> dict[str, jax.Array]:
    """One game for each key, and beside it the game of its moves' images under each symmetry."""
    # Chance would have to fall alike in both, and a start be its own image.
    symmetries = () if _draws(env) else env.symmetries

    def step(loop: Any, key: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
        state, twins, is_over = loop
        action_key, step_key = jax.random.split(key)
        action = random_policy(env.action_space)(action_key, None, None, env.action_mask(state))[1]
        after, outcome = env.step(step_key, state, action)
        rewards, movers = (
            jnp.float32(outcome.reward),
            jnp.array([env.current_player(x) for x in (state, after)]),
        )
        faults = {_NO_PLAYER: jnp.any((movers < 0) | (movers >= env.num_players))}
        if env.zero_sum:
            faults[_NOT_ZERO] = jnp.abs(rewards.sum()) > _SUM_TOLERANCE * jnp.abs(rewards).sum()
        moved = []
        for index, (symmetry, (twin, began_alike)) in enumerate(
            zip(symmetries, twins, strict=True)
        ):
            twin, its = env.step(step_key, twin, jnp.array(list(symmetry.actions))[action])
            is_alike = _is_image(env, symmetry, after, twin) & jnp.all(its.reward == rewards)
            faults[_NOT_SYMMETRIC.format(index)] = began_alike & ~is_alike
            moved.append((twin, began_alike))
        has_ended = is_over | jnp.logical_or(outcome.terminated, outcome.truncated)
        loop = select(has_ended, (state, twins), (after, moved))
        return (*loop, has_ended), {name: x & ~is_over for name, x in faults.items()}

    def game(key: jax.Array) -> dict[str, jax.Array]:
        start_key, key = jax.random.split(key)
        state = jax.tree.map(jnp.asarray, env.reset(start_key))
        twins = [(state, _is_image(env, symmetry, state, state)) for symmetry in symmetries]
        first = state, twins, jnp.zeros((), bool)
        return jax.lax.scan(step, first, jax.random.split(key, num_steps))[1]

    faults: dict[str, jax.Array] = jax.tree.map(jnp.any, jax.vmap(game)(keys))
    return faults


def _is_image(env: TurnBasedEnv, symmetry: Symmetry, state: Any, twin: Any) -> jax.Array:
    masks: Any = [env.action_mask(x) for x in (state, twin)]
    ours = symmetry.observation(env.observe(state)), masks[0]
    theirs = env.observe(twin), masks[1][jnp.array(list(symmetry.actions))]
    return jnp.all(jnp.array(jax.tree.leaves(jax.tree.map(jnp.array_equal, ours, theirs))))


def _draws(env: TurnBasedEnv) -> bool:
    """Whether `step` reads its key."""
    state, action = jax.eval_shape(env.reset, abstract_key()), env.action_space.zeros()
    jaxpr = jax.make_jaxpr(env.step)(abstract_key(), state, action).jaxpr
    return any(x is jaxpr.invars[0] for equation in jaxpr.eqns for x in equation.invars)
