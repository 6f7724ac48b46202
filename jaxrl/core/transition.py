"""The record of one step."""

from typing import Any

import jax

from jaxrl.core.description import record


@record
class Transition:
    """One step, or with leading axes a batch of them. Fields that nobody needs may be `None`."""

    observation: Any
    action: Any
    reward: jax.Array  # float32[]
    terminated: jax.Array  # bool[]
    truncated: jax.Array  # bool[]
    next_observation: Any  # the true successor, never the start of the next episode
    action_mask: Any = None  # bool[actions]
    next_action_mask: Any = None  # bool[actions]
    valid: Any = None  # bool[]: false for padding, reset steps and absent players
    env_id: Any = None  # int32[]
    elapsed_step: Any = None  # int32[]: steps of the episode so far, this one included
    info: Any = None  # the environment's
    extras: Any = None  # the policy's
    turn: Any = None  # in a game of turns: the `player`, the `next_player` and everyone's `rewards`

    @property
    def done(self) -> jax.Array:
        """bool[]: whether the episode ended here in either way. Do not use it to bootstrap."""
        return self.terminated | self.truncated


@record
class StateTransition(Transition):
    """A step whose `observation` and `next_observation` are the environment's states."""
