"""The pendulum swing-up."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Finite, Positive
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env, Outcome
from jaxrl.envs import canvas
from jaxrl.envs.control.angles import wrap
from jaxrl.envs.episodes import timed_outcome, uniforms

_MAX_SPEED = 8.0


@record
class PendulumState:
    angle: jax.Array  # float32[]: radians anticlockwise from upright, within ±π
    angular_velocity: jax.Array  # float32[]
    step: jax.Array  # int32[]: steps taken


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pendulum(Env):
    """Swing a pendulum up and hold it with a weak motor, as in Gymnasium's Pendulum-v1.

    Observation: float32[3]: the angle's cosine and sine, and the angular velocity, which is clipped
    to ±8. The angle starts uniform, and the velocity uniform within ±1.

    Action: float32[1], a torque, which is clipped to `±max_torque`.

    Reward: `-(angle² + 0.1 velocity² + 0.001 torque²)`, from the state before the step.

    Episode end: `truncated` after `max_steps`. It never terminates.

    Attributes:
        mass, length: Of the uniform rod.
        max_torque: Static, because it bounds the action space.
        time_step: Seconds in one semi-implicit Euler step.
    """

    gravity: Finite = 10.0
    mass: Positive = 1.0
    length: Positive = 1.0
    max_torque: Positive = static(2.0)
    time_step: Positive = 0.05
    max_steps: Count = 200

    @property
    def fully_observed(self) -> bool:
        return True

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box([-1.0, -1.0, -_MAX_SPEED], [1.0, 1.0, _MAX_SPEED])

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-self.max_torque, self.max_torque, (1,))

    def reset(self, key: jax.Array) -> PendulumState:
        angle, velocity = uniforms(key, (-math.pi, math.pi), (-1.0, 1.0))
        return PendulumState(angle, velocity, jnp.zeros((), jnp.int32))

    def step(
        self, key: jax.Array, state: PendulumState, action: Any
    ) -> tuple[PendulumState, Outcome]:
        wanted = self.action_space.cast(action, "action")[0]
        torque = jnp.clip(wanted, -self.max_torque, self.max_torque)
        cost = state.angle**2 + 0.1 * state.angular_velocity**2 + 0.001 * torque**2

        weight = self.mass * self.gravity * self.length / 2 * jnp.sin(state.angle)
        acceleration = (weight + torque) / (self.mass * self.length**2 / 3)
        velocity = state.angular_velocity + self.time_step * acceleration
        velocity = jnp.clip(velocity, -_MAX_SPEED, _MAX_SPEED).astype(jnp.float32)
        angle = wrap(state.angle + self.time_step * velocity).astype(jnp.float32)
        state = PendulumState(angle, velocity, state.step + 1)
        return state, timed_outcome(-cost, False, state.step >= self.max_steps)

    def observe(self, state: PendulumState) -> jax.Array:
        return jnp.stack([jnp.cos(state.angle), jnp.sin(state.angle), state.angular_velocity])

    def render(self, state: PendulumState) -> jax.Array:
        view = canvas.Canvas(height=160, width=160, scale=64.0)
        pivot, tip = (0.0, 0.0), (-jnp.sin(state.angle), jnp.cos(state.angle))
        return view.paint(
            (view.disc((0.0, 1.17), 0.035), canvas.GREEN),
            (view.rod(pivot, tip, 0.09), canvas.YELLOW),
            (view.disc(pivot, 0.05), canvas.GRAY),
        )
