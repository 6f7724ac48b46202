"""Tiny environments for the simulation layer's own tests."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl import spaces
from jaxrl._trees import is_key


@dataclasses.dataclass(frozen=True)
class Dice(jaxrl.Env):
    """Starts on a random word and adds one at each step. Episodes last 1 to 4 steps.

    Its arithmetic is on integers, so results can be compared bit for bit.
    """

    observation_space = spaces.Box(0, 2**31 - 1, (2,), np.int32)
    action_space = spaces.Discrete(3)

    def reset(self, key):
        return jnp.stack([_word(key), jnp.int32(0)])

    def step(self, key, state, action):
        word, age = (state[0] + _word(key) + action) % 2**20, state[1] + 1
        reward = (word % 8).astype(jnp.float32)
        return jnp.stack([word, age]), jaxrl.Outcome(reward, word % 3 == 0, age >= 4)

    def observe(self, state):
        return state

    def action_mask(self, state):
        return jnp.arange(3) != state[0] % 3


def _word(key):
    return (jax.random.bits(key, (), jnp.uint32) >> 12).astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class Table(jaxrl.MultiPlayerEnv):
    """Three players who are paid their action. Player `p` leaves after `stays[p]` steps.

    With `shared`, the game's own action multiplies all pay.
    """

    stays: tuple[int, ...] = jaxrl.static((2, 1, 3))
    shared: bool = jaxrl.static(False)

    num_players = 3
    observation_space = spaces.Box(0, 99, (), np.int32)
    action_space = spaces.Discrete(10)

    @property
    def shared_action_space(self):
        return spaces.Discrete(5) if self.shared else None

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        pay = action["players"] * action["shared"] if self.shared else action
        leaves = state + 1 == jnp.array(self.stays)
        info = {"round": state, "seat": jnp.arange(3)}
        return state + 1, jaxrl.Outcome(pay.astype(jnp.float32), leaves, jnp.zeros(3, bool), info)

    def active(self, state):
        return state < jnp.array(self.stays)

    def observe(self, state):
        return 10 * state + jnp.arange(3, dtype=jnp.int32)


def plain(tree):
    """Each array as nested lists, and each key as its bits, to compare with `==`."""

    def convert(leaf):
        return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf).tolist()

    return jax.tree.map(convert, tree)


def rows(tree, index):
    """Indexes every leaf on the host."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)
