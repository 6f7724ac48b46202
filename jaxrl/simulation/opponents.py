"""The fixed opponents of a game of turns, and a table that seats a policy among others."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._compute.hashing import branch, hash_fractions
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.masks import greedy, legal
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.simulation.rollouts import Policy, random_policy

OPENING = 2  # random first moves, which keep policies that never draw from repeating a game
_MOST_ACTIONS_TO_LOOK_AHEAD = 32


@record
class LookAhead:
    """Tries every move and every reply, and draws among the moves that come off best.

    So it takes a win at once, and leaves none open if it can help that.
    """

    env: TurnBasedEnv

    def plan(self, key: jax.Array, carry: None, state: Any) -> tuple[None, jax.Array, None]:
        env, (first_key, second_key, tie_key) = self.env, branch(key, 3)
        me, mask = env.current_player(state), env.action_mask(state)
        assert mask is not None
        actions = jnp.arange(len(mask), dtype=jnp.int32)

        def worth(action: jax.Array) -> jax.Array:
            after, outcome = env.step(first_key, state, action)
            replies = jax.vmap(lambda x: env.step(second_key, after, x)[1].reward[me])(actions)
            sign = jnp.where(env.current_player(after) == me, 1, -1)
            allowed = legal(env.action_mask(after), replies.shape)
            reply = sign * jnp.max(sign * replies, where=allowed, initial=-jnp.inf)
            has_ended = jnp.logical_or(outcome.terminated, outcome.truncated)
            return outcome.reward[me] + jnp.where(has_ended, 0, reply)

        values = jnp.where(legal(mask, mask.shape), jax.vmap(worth)(actions), -jnp.inf)
        return (
            carry,
            greedy(hash_fractions(tie_key, 1, mask.shape)[0], values == values.max()),
            None,
        )


def fixed_opponents(env: TurnBasedEnv) -> dict[str, Any]:
    """By name, those that can play `env` fairly and quickly."""
    space, opponents = env.action_space, dict[str, Any](random=random_policy(env.action_space))
    is_small = isinstance(space, spaces.Discrete) and space.n <= _MOST_ACTIONS_TO_LOOK_AHEAD
    if env.is_duel and is_small and not space.shape:
        opponents["look-ahead"] = LookAhead(env)
    return opponents


@record
class Seating:
    """Who plays one game."""

    player: jax.Array  # int32[]: the one that the policy plays
    opponent: jax.Array  # int32[]: which of them plays all others
    moves: jax.Array  # int32[]: so far


@dataclasses.dataclass(frozen=True)
class Table:
    """A planner for all seats, whose carry is a `Seating`.

    Attributes:
        opponents: By name.
        opening: The first moves of a game, which are uniform.
    """

    env: TurnBasedEnv
    policy: Policy
    opponents: Mapping[str, Policy]
    opening: Any = 0

    @property
    def initial_carry(self) -> Seating:
        return Seating(*jnp.zeros(3, jnp.int32))

    def seat(self, game: jax.Array, first_state: Any) -> Seating:
        """Games take the seats in turn, counted from whoever starts, and then the next opponent."""
        players, game = self.env.num_players, jnp.maximum(game, 0).astype(jnp.int32)
        player = (self.env.current_player(first_state) + game) % players
        return Seating(player, game // players % len(self.opponents), jnp.int32(0))

    def plan(self, key: jax.Array, seating: Seating, state: Any) -> tuple[Seating, jax.Array, Any]:
        """The extras are those of all who play, so that a NaN of any is noticed."""
        everyone = [random_policy(self.env.action_space), self.policy, *self.opponents.values()]
        keys = branch(key, len(everyone))
        choices = [move(self.env, x, key, state) for x, key in zip(everyone, keys, strict=True)]
        actions, extras = zip(*choices, strict=True)
        chooser = jnp.where(
            self.env.current_player(state) == seating.player, 1, 2 + seating.opponent
        )
        action = jnp.stack(actions)[jnp.where(seating.moves < self.opening, 0, chooser)]
        return dataclasses.replace(seating, moves=seating.moves + 1), action, extras


def move(env: TurnBasedEnv, policy: Policy, key: jax.Array, state: Any) -> tuple[jax.Array, Any]:
    """The action and the extras of a policy without memory, which sees only the mover's view."""
    if getattr(policy, "initial_carry", None) is not None:
        raise ValueError("policy must have no memory in a game of turns")
    if hasattr(policy, "plan"):
        _, action, extras = policy.plan(key, None, state)
    else:
        _, action, extras = policy(key, None, env.observe(state), env.action_mask(state))
    return env.action_space.cast(action, "action"), extras
