"""An agent whose return at every step is known beforehand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl import spaces
from jaxrl.statistics.counter import Clock

SCRIPT = [1.0, 2.0, 6.0, 3.0, 5.0, 4.0, 9.0, 0.0]


@dataclasses.dataclass(frozen=True)
class Echo(jaxrl.Env):
    """One step, which pays the action and up to `noise` more."""

    noise: float = 0.0

    observation_space = spaces.Box(0.0, 1.0, (1,))
    action_space = spaces.Box(-100.0, 100.0, ())

    def reset(self, key):
        return jax.random.uniform(key, (1,))

    def step(self, key, state, action):
        info = {"totals": {"twice": 2 * action}}
        return state, jaxrl.Outcome(
            action + self.noise * state[0], jnp.array(True), np.False_, info
        )

    def observe(self, state):
        return state


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scripted(jaxrl.Agent):
    """After `10 * (n + 1)` steps it plays `gain * SCRIPT[n]`. From `breaks_at` its loss is NaN."""

    gain: float = 1.0
    breaks_at: int = 1000

    steps_per_iteration = 10

    def init(self, key, total_steps=80):
        return {"action": jnp.float32(0), "clock": Clock.start(total_steps)}

    def step(self, state):
        action = self.gain * jnp.array(SCRIPT)[state["clock"].steps.low // 10]
        clock = state["clock"].tick(10)
        loss = jnp.where(clock.steps.low >= self.breaks_at, jnp.nan, 0.0)
        return {"action": action, "clock": clock}, {"loss": loss, "progress": clock.progress}

    def weights(self, state):
        return {"action": state["action"]}

    def with_weights(self, state, weights):
        return state | weights

    def act(self, weights, key, carry, observation, mask):
        return carry, weights["action"], None


SCRIPTED = {
    "total_steps": 60,
    "log_every": 20,
    "eval_every": 10,
    "eval_episodes": 4,
    "pictures": False,
    "checkpoint_seconds": 0,
    "env": {"name": "tests.runs.scripted:Echo"},
    "agent": {"name": "tests.runs.scripted:Scripted"},
}
