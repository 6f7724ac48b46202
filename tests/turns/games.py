"""Small games of turns with known answers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl import spaces


@dataclasses.dataclass(frozen=True)
class Twice(jaxrl.TurnBasedEnv):
    """Whoever starts is drawn, and chooses who moves next. That player wins with action 1.

    So the starter should take 1 to move again, and then 1. The state is the stage and the mover.
    """

    num_players, fully_observed = 2, True
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, key):
        return jnp.int32(0), jax.random.randint(key, (), 0, 2, jnp.int32)

    def current_player(self, state):
        return state[1]

    def step(self, key, state, action):
        stage, mover = state
        result = jnp.where(stage == 1, 2.0 * action - 1, 0)
        rewards = jnp.where(jnp.arange(2) == mover, result, -result).astype(jnp.float32)
        after = stage + 1, jnp.where(action == 1, mover, 1 - mover)
        return after, jaxrl.Outcome(rewards, stage == 1, np.False_)

    def observe(self, state):
        return state[0]


@dataclasses.dataclass(frozen=True)
class RockPaperScissors(jaxrl.TurnBasedEnv):
    """The second player cannot see the first one's hand. Rock's win over scissors counts double.

    The equilibrium is 1/4 rock, 1/2 paper and 1/4 scissors.
    """

    num_players = 2
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def current_player(self, state):
        return state[0] % 2

    def step(self, key, state, action):
        stage, first = state
        pay = jnp.float32([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])[first, action] * (stage == 1)
        return (stage + 1, action), jaxrl.Outcome(jnp.stack([pay, -pay]), stage == 1, np.False_)

    def observe(self, state):
        return state[0]


def always(action):
    return lambda key, carry, observation, mask: (carry, jnp.int32(action), None)
