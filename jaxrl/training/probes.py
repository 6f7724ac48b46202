"""Two tiny problems whose best policy is known, for `check_agent`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.refusals import already_accepted
from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.base import Agent
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.env import Env, Outcome
from jaxrl.networks import MLP
from jaxrl.simulation.evaluation import evaluate
from jaxrl.training.whole_run import train

_EPISODES = 200
_GOOD_ENOUGH = 0.8


@dataclasses.dataclass(frozen=True)
class Doors(Env):
    """One step through one of three doors. Door 0 is masked, and would pay 1.

    Door 1 pays 0.5 and terminates. Door 2 pays 0.25 and is truncated where it began, so with a
    discount over one half it is worth more. With `is_continuous`, an action above 0 is door 2.
    """

    is_continuous: bool = static(False)
    truncates: bool = True  # or else door 2 terminates too

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (1,))

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Box(-1.0, 1.0, (1,)) if self.is_continuous else spaces.Discrete(3)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.ones(1, jnp.float32)

    def step(self, key: jax.Array, state: jax.Array, action: Any) -> tuple[jax.Array, Outcome]:
        door = 1 + (action[0] > 0) if self.is_continuous else action
        truncated = (door == 2) & self.truncates
        return state, Outcome(jnp.float32(0.5) ** door, ~truncated, truncated)

    def observe(self, state: jax.Array) -> jax.Array:
        return state

    def action_mask(self, state: jax.Array) -> Any:
        return None if self.is_continuous else jnp.arange(3) > 0


def check_learning(agent: Agent, key: jax.Array, steps: int) -> Iterator[str]:
    """Trains `agent` on `Doors`, first without the truncation and then with it."""
    if not steps:
        return
    is_continuous = isinstance(agent.env.action_space, spaces.Box)
    changes: dict[str, Any] = {"network": MLP((16,), layer_norm=False), "use_mask": True}
    changes |= {"critic_only": ()}
    changes |= {"gamma": 0.9} if isinstance(agent, Algorithm) else {}

    def shares(truncates: bool) -> list[float]:
        """Of the episodes, those through each door."""
        with already_accepted():
            probed = dataclasses.replace(agent, env=Doors(is_continuous, truncates), **changes)
        returns = _returns(key, probed, train(key, probed, steps, 1)[0])
        return [float((returns == 0.5**door).mean()) for door in range(3)]

    masked, better, _ = shares(truncates=False)
    if masked:
        yield "act: it takes a masked action; pass the mask to greedy or to the distribution"
    elif better < _GOOD_ENOUGH:
        yield (
            f"step: after {steps:,} steps it takes the action that pays more {better:.0%} of the "
            "time; check the loss's sign and that a termination has no future, or raise "
            "learning_steps"
        )
    elif shares(truncates=True)[2] < _GOOD_ENOUGH:
        yield (
            "step: it takes a truncation for a termination; bootstrap from next_observation "
            "unless the step terminated, and never from done"
        )


@jax.jit
def _returns(key: jax.Array, agent: Agent, state: Any) -> jax.Array:
    return evaluate(key, agent.env, agent.policy(state), _EPISODES).returns
