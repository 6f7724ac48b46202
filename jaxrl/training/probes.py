"""Two tiny problems whose best policy is known, for `check_agent`."""

import dataclasses
import itertools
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
_MAJORITY = 3  # of five seeds


@dataclasses.dataclass(frozen=True)
class Doors(Env):
    """One step through one of three doors. Door 0 is masked, and would pay 1.

    Door 1 pays 0.5 and terminates. Door 2 pays less, and is truncated where it began, so that it
    is worth more. With `is_continuous`, the chance of door 2 rises from 0 to 1 over the action's
    range, which gives a deterministic policy a slope to follow.
    """

    is_continuous: bool = static(False)
    truncates: bool = True  # or else door 2 terminates too

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (1,))

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Box(-1.0, 1.0, (1,)) if self.is_continuous else spaces.Discrete(3)

    @property
    def rewards(self) -> jax.Array:
        """A deterministic actor that door 1 had won for long could not find its way back."""
        return jnp.array([1.0, 0.5, jnp.where(self.truncates, 0.4, 0.25)], jnp.float32)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.ones(1, jnp.float32)

    def step(self, key: jax.Array, state: jax.Array, action: Any) -> tuple[jax.Array, Outcome]:
        door = action
        if self.is_continuous:
            door = 1 + (jax.random.uniform(key, minval=-1.0) < action[0])
        truncated = (door == 2) & self.truncates
        return state, Outcome(self.rewards[door], ~truncated, truncated)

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

    def shares(door: int, truncates: bool) -> list[float]:
        """Of the episodes, those through each door, where `door` is the best.

        A sound agent can be unlucky, as when an actor saturates early. So after a failure, the
        result is that of the majority of several seeds.
        """
        with already_accepted():
            probed: Any = dataclasses.replace(agent, env=Doors(is_continuous, truncates), **changes)
        passed = failed = 0
        for number in itertools.count():
            seed = jax.random.fold_in(key, number) if number else key
            returns = _returns(seed, probed, train(seed, probed, steps, 1)[0])
            found = [float((returns == reward).mean()) for reward in probed.env.rewards]
            passed += found[door] >= _GOOD_ENOUGH
            failed += found[door] < _GOOD_ENOUGH
            if found[0] or not failed or _MAJORITY in (passed, failed):
                break
        return found

    masked, better, _ = shares(door=1, truncates=False)
    if masked:
        yield "act: it takes a masked action; pass the mask to greedy or to the distribution"
    elif better < _GOOD_ENOUGH:
        yield (
            f"step: after {steps:,} steps it takes the action that pays more {better:.0%} of the "
            "time; check the loss's sign and that a termination has no future, or raise "
            "learning_steps"
        )
    elif shares(door=2, truncates=True)[2] < _GOOD_ENOUGH:
        yield (
            "step: it takes a truncation for a termination; bootstrap from next_observation "
            "unless the step terminated, and never from done"
        )


@jax.jit
def _returns(key: jax.Array, agent: Agent, state: Any) -> jax.Array:
    return evaluate(key, agent.env, agent.policy(state), _EPISODES).returns
