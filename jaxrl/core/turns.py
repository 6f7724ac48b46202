"""The contract of games whose players take turns."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxrl.core.description import record
from jaxrl.core.env import Env, MultiPlayerEnv


@dataclasses.dataclass(frozen=True)
class Symmetry:
    """A way to turn or mirror a position that changes nothing of the game.

    Attributes:
        observation: Gives the image of one observation.
        actions: For each action, the one that it becomes.
    """

    observation: Callable[[Any], Any]
    actions: Sequence[int]


@record
class Turn:
    """Who moved in a step, and what that paid everyone."""

    player: jax.Array  # int32[]
    next_player: jax.Array  # int32[]: the mover in the true successor
    rewards: jax.Array  # float32[players]


@dataclasses.dataclass(frozen=True)
class TurnBasedEnv(Env):
    """A game in which one player moves at a time. Turns need not alternate.

    Write `num_players` and `current_player` besides the parts of any `Env`. `observe` and
    `action_mask` are the mover's, and one policy plays every seat, so show the position from the
    mover's side. `Outcome.reward` is float32[players]. The two flags are for the whole game.

    A search needs `fully_observed`, so say so if no card is hidden.
    """

    @property
    @abc.abstractmethod
    def num_players(self) -> int:
        """At least 2."""

    @abc.abstractmethod
    def current_player(self, state: Any) -> jax.Array:
        """int32[]: the mover, from 0 to `num_players - 1`, also in a final state."""

    @property
    def zero_sum(self) -> bool:
        """Whether the rewards of every step add up to 0. `check_env` tests it."""
        return True

    @property
    def symmetries(self) -> Sequence[Symmetry]:
        """Those besides the identity. Agents learn from the images of their games too."""
        return ()

    @property
    def is_duel(self) -> bool:
        """Whether one player's value is minus the other's, which a search relies on.

        With hidden cards it is not: each player's value is over what that player cannot see.
        """
        return self.num_players == 2 and self.zero_sum and self.fully_observed


def has_several_players(env: Env | type[Env]) -> bool:
    """Whether they move at once or in turns."""
    cls = env if isinstance(env, type) else type(env)
    return issubclass(cls, MultiPlayerEnv | TurnBasedEnv)
