"""The cart and pole of Barto, Sutton and Anderson (1983)."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count, Finite, NonNegative, Positive
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Env, Outcome
from jaxrl.envs import canvas
from jaxrl.envs.control.angles import sin_cos
from jaxrl.envs.episodes import as_choice, timed_outcome, uniforms

_MAX_POSITION = 2.4
_MAX_ANGLE = math.radians(12)


@record
class CartPoleState:
    position: jax.Array  # float32[]: metres right of the centre
    velocity: jax.Array  # float32[]
    angle: jax.Array  # float32[]: radians clockwise from upright
    angular_velocity: jax.Array  # float32[]
    step: jax.Array  # int32[]: steps taken


@dataclasses.dataclass(frozen=True, kw_only=True)
class CartPole(Env):
    """Balance a pole by pushing the cart under it, as in Gymnasium's CartPole-v1.

    Observation: float32[4]: position, velocity, angle and angular velocity. Each starts uniform
    within ±0.05.

    Actions: 0 pushes left, 1 right.

    Reward: 1 for every step, the last included.

    Episode end: `terminated` when the pole leans more than 12° or the cart is more than 2.4 from
    the centre; `truncated` after `max_steps`.

    Attributes:
        pole_half_length: From the hinge to the pole's centre of mass.
        force: The strength of a push.
        time_step: Seconds in one Euler step.
    """

    gravity: Finite = 9.8
    cart_mass: Positive = 1.0
    pole_mass: Positive = 0.1
    pole_half_length: Positive = 0.5
    force: NonNegative = 10.0
    time_step: Positive = 0.02
    max_steps: Count = 500

    controls: ClassVar[Mapping[str, int]] = {"left": 0, "right": 1}

    @property
    def fully_observed(self) -> bool:
        return True

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([2 * _MAX_POSITION, np.inf, 2 * _MAX_ANGLE, np.inf])
        return spaces.Box(-high, high)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset(self, key: jax.Array) -> CartPoleState:
        position, velocity, angle, spin = uniforms(key, *[(-0.05, 0.05)] * 4)
        return CartPoleState(position, velocity, angle, spin, jnp.zeros((), jnp.int32))

    def step(
        self, key: jax.Array, state: CartPoleState, action: Any
    ) -> tuple[CartPoleState, Outcome]:
        push = (2 * as_choice(action, 2) - 1).astype(jnp.float32) * self.force
        sin, cos = sin_cos(state.angle)
        mass, lever = self.cart_mass + self.pole_mass, self.pole_mass * self.pole_half_length
        drive = (push + lever * state.angular_velocity**2 * sin) / mass
        inertia = self.pole_half_length * (4 / 3 - self.pole_mass * cos**2 / mass)
        angular_acceleration = (self.gravity * sin - drive * cos) / inertia
        acceleration = drive - lever * angular_acceleration * cos / mass

        def advance(value: jax.Array, rate: jax.Array) -> jax.Array:
            return (value + self.time_step * rate).astype(jnp.float32)

        state = CartPoleState(
            position=advance(state.position, state.velocity),
            velocity=advance(state.velocity, acceleration),
            angle=advance(state.angle, state.angular_velocity),
            angular_velocity=advance(state.angular_velocity, angular_acceleration),
            step=state.step + 1,
        )
        failed = (jnp.abs(state.position) > _MAX_POSITION) | (jnp.abs(state.angle) > _MAX_ANGLE)
        return state, timed_outcome(1.0, failed, state.step >= self.max_steps)

    def observe(self, state: CartPoleState) -> jax.Array:
        return jnp.stack([state.position, state.velocity, state.angle, state.angular_velocity])

    def render(self, state: CartPoleState) -> jax.Array:
        view = canvas.Canvas(height=112, width=320, scale=56.0, center=(0.0, 0.6))
        hinge, length = (state.position, 0.1), 2 * self.pole_half_length
        tip = (hinge[0] + length * jnp.sin(state.angle), hinge[1] + length * jnp.cos(state.angle))
        return view.paint(
            (view.box((0.0, -0.18), _MAX_POSITION, 0.03), canvas.GRAY),
            (view.box((state.position, 0.0), 0.3, 0.15), canvas.BLUE),
            (view.rod(hinge, tip, 0.05), canvas.YELLOW),
            (view.disc(hinge, 0.06), canvas.WHITE),
        )
