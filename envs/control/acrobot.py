"""The two-link acrobot, with the equations of Sutton and Barto's book."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count, Finite, NonNegative, Positive
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Env, Outcome
from jaxrl.envs import canvas
from jaxrl.envs.control.angles import sin_cos, wrap
from jaxrl.envs.episodes import as_choice, timed_outcome, uniforms

_MAX_SHOULDER_SPEED = 4 * math.pi
_MAX_ELBOW_SPEED = 9 * math.pi


@record
class AcrobotState:
    shoulder: jax.Array  # float32[]: radians anticlockwise from hanging down
    elbow: jax.Array  # float32[]: radians from the line of the upper link
    shoulder_velocity: jax.Array  # float32[]
    elbow_velocity: jax.Array  # float32[]
    step: jax.Array  # int32[]: steps taken


@dataclasses.dataclass(frozen=True, kw_only=True)
class Acrobot(Env):
    """Swing up two links with a motor at the elbow, as in Gymnasium's Acrobot-v1.

    Observation: float32[6]: cosine and sine of the shoulder's angle, the same of the elbow's, and
    the two angular velocities, which are clipped to ±4π and ±9π. Both angles and both velocities
    start uniform within ±0.1.

    Actions: 0, 1 and 2 apply `-torque`, nothing and `torque`.

    Reward: −1 a step, and 0 for the step that reaches the goal.

    Episode end: `terminated` when the tip is more than one link's length above the shoulder;
    `truncated` after `max_steps`.

    Attributes:
        link_length, link_mass: Of each link, whose centre of mass is at its middle.
        link_inertia: Each link's moment of inertia about that centre.
        time_step: Seconds in one fourth-order Runge-Kutta step.
    """

    gravity: Finite = 9.8
    link_length: Positive = 1.0
    link_mass: Positive = 1.0
    link_inertia: Positive = 1.0
    torque: NonNegative = 1.0
    time_step: Positive = 0.2
    max_steps: Count = 500

    controls: ClassVar[Mapping[str, int]] = {"left": 0, "down": 1, "right": 2}

    @property
    def fully_observed(self) -> bool:
        return True

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([1, 1, 1, 1, _MAX_SHOULDER_SPEED, _MAX_ELBOW_SPEED])
        return spaces.Box(-high, high)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(3)

    def reset(self, key: jax.Array) -> AcrobotState:
        shoulder, elbow, shoulder_velocity, elbow_velocity = uniforms(key, *[(-0.1, 0.1)] * 4)
        step = jnp.zeros((), jnp.int32)
        return AcrobotState(shoulder, elbow, shoulder_velocity, elbow_velocity, step)

    def step(
        self, key: jax.Array, state: AcrobotState, action: Any
    ) -> tuple[AcrobotState, Outcome]:
        torque = (as_choice(action, 3) - 1).astype(jnp.float32) * self.torque
        start = (state.shoulder, state.elbow, state.shoulder_velocity, state.elbow_velocity)

        def ahead(rates: Sequence[jax.Array], fraction: float) -> list[jax.Array]:
            time = fraction * self.time_step
            return [(x + time * r).astype(jnp.float32) for x, r in zip(start, rates, strict=True)]

        slopes = [self._rates(start, torque)]
        for fraction in (0.5, 0.5, 1.0):
            slopes.append(self._rates(ahead(slopes[-1], fraction), torque))
        end = ahead([a + 2 * b + 2 * c + d for a, b, c, d in zip(*slopes, strict=True)], 1 / 6)

        state = AcrobotState(
            shoulder=wrap(end[0]),
            elbow=wrap(end[1]),
            shoulder_velocity=jnp.clip(end[2], -_MAX_SHOULDER_SPEED, _MAX_SHOULDER_SPEED),
            elbow_velocity=jnp.clip(end[3], -_MAX_ELBOW_SPEED, _MAX_ELBOW_SPEED),
            step=state.step + 1,
        )
        reached = -sin_cos(state.shoulder)[1] - sin_cos(state.shoulder + state.elbow)[1] > 1
        return state, timed_outcome(reached - 1.0, reached, state.step >= self.max_steps)

    def observe(self, state: AcrobotState) -> jax.Array:
        angles = [*sin_cos(state.shoulder)[::-1], *sin_cos(state.elbow)[::-1]]
        return jnp.stack([*angles, state.shoulder_velocity, state.elbow_velocity])

    def render(self, state: AcrobotState) -> jax.Array:
        view = canvas.Canvas(height=192, width=192, scale=44.0)
        shoulder, lower = (0.0, 0.0), state.shoulder + state.elbow
        elbow = (jnp.sin(state.shoulder), -jnp.cos(state.shoulder))
        tip = (elbow[0] + jnp.sin(lower), elbow[1] - jnp.cos(lower))
        return view.paint(
            (view.box((0.0, 1.0), 2.0, 0.02), canvas.GREEN),
            (view.rod(shoulder, elbow, 0.09), canvas.BLUE),
            (view.rod(elbow, tip, 0.09), canvas.YELLOW),
            (jnp.minimum(view.disc(shoulder, 0.07), view.disc(elbow, 0.07)), canvas.WHITE),
        )

    def _rates(self, point: Sequence[jax.Array], torque: jax.Array) -> list[jax.Array]:
        """The time derivatives of the two angles and the two velocities."""
        shoulder, elbow, shoulder_velocity, elbow_velocity = point
        moment = self.link_mass * self.link_length / 2
        coupling = moment * self.link_length
        swing, bend = (coupling * x for x in sin_cos(elbow))

        # The mass matrix is [[whole, shared], [shared, own]].
        own = self.link_inertia + coupling / 2
        shared = own + bend
        whole = 2 * (shared + coupling)

        weight = moment * self.gravity
        lower_weight = weight * sin_cos(shoulder + elbow)[0]
        on_shoulder = swing * elbow_velocity * (elbow_velocity + 2 * shoulder_velocity)
        on_shoulder -= 3 * weight * sin_cos(shoulder)[0] + lower_weight
        on_elbow = torque - swing * shoulder_velocity**2 - lower_weight
        determinant = whole * own - shared**2
        return [
            shoulder_velocity,
            elbow_velocity,
            (own * on_shoulder - shared * on_elbow) / determinant,
            (whole * on_elbow - shared * on_shoulder) / determinant,
        ]
