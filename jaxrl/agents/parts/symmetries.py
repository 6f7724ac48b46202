"""Shows an agent each step of a game under one of the game's symmetries."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.hashing import hash_integers
from jaxrl._trees import select
from jaxrl.core.env import Env
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.simulation.rollouts import Step


def under_symmetries(key: jax.Array, env: Env, rollout: Step) -> Step:
    """Turns each step's observation, mask, action and `extras["policy"]` by a uniform one.

    Its successors stay as they were, so work out returns first.
    """
    symmetries = env.symmetries if isinstance(env, TurnBasedEnv) else ()
    if not symmetries:
        return rollout
    drawn = hash_integers(key, rollout.reward.shape, jnp.int32(len(symmetries) + 1))
    first = rollout.observation, rollout.action, rollout.action_mask, rollout.extras["policy"]
    chosen = first
    for index, symmetry in enumerate(symmetries):
        sources = np.argsort(symmetry.actions)
        image = (
            jax.vmap(jax.vmap(symmetry.observation))(first[0]),
            jnp.asarray(list(symmetry.actions), jnp.int32)[first[1]],
            *jax.tree.map(lambda each, sources=sources: each[..., sources], first[2:]),
        )
        chosen = select(drawn == index, image, chosen)
    observation, action, mask, policy = chosen
    extras = rollout.extras | {"policy": policy}
    return replace(rollout, observation=observation, action=action, action_mask=mask, extras=extras)
