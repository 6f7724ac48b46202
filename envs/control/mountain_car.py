"""Moore's mountain car."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Finite, NonNegative
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Env, Outcome
from jaxrl.envs import canvas
from jaxrl.envs.episodes import as_choice, timed_outcome, uniforms

_LEFT, _RIGHT = -1.2, 0.6
_GOAL = 0.5
_MAX_SPEED = 0.07


@record
class MountainCarState:
    position: jax.Array  # float32[]
    velocity: jax.Array  # float32[]: distance a step
    step: jax.Array  # int32[]: steps taken


@dataclasses.dataclass(frozen=True, kw_only=True)
class MountainCar(Env):
    """Rock a weak car out of a valley, as in Gymnasium's MountainCar-v0.

    Observation: float32[2]: the position, from −1.2 to 0.6, and the velocity, within ±0.07. The
    car starts at rest, uniform from −0.6 to −0.4. A wall at the left end stops it.

    Actions: 0 drives left, 1 coasts, 2 drives right.

    Reward: −1 for every step, the last included.

    Episode end: `terminated` at position 0.5 or beyond, unless rolling back; `truncated` after
    `max_steps`.

    Attributes:
        gravity: The velocity that one step on the steepest slope adds.
        force: The velocity that one step of driving adds.
    """

    gravity: Finite = 0.0025
    force: NonNegative = 0.001
    max_steps: Count = 200

    controls: ClassVar[Mapping[str, int]] = {"left": 0, "down": 1, "right": 2}

    @property
    def fully_observed(self) -> bool:
        return True

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box([_LEFT, -_MAX_SPEED], [_RIGHT, _MAX_SPEED])

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(3)

    def reset(self, key: jax.Array) -> MountainCarState:
        [position] = uniforms(key, (-0.6, -0.4))
        return MountainCarState(position, jnp.zeros((), jnp.float32), jnp.zeros((), jnp.int32))

    def step(
        self, key: jax.Array, state: MountainCarState, action: Any
    ) -> tuple[MountainCarState, Outcome]:
        drive = (as_choice(action, 3) - 1).astype(jnp.float32) * self.force
        gain = (drive - self.gravity * jnp.cos(3 * state.position)).astype(jnp.float32)
        velocity = jnp.clip(state.velocity + gain, -_MAX_SPEED, _MAX_SPEED)
        position = jnp.clip(state.position + velocity, _LEFT, _RIGHT)
        velocity = jnp.where(position <= _LEFT, jnp.maximum(velocity, 0), velocity)
        state = MountainCarState(position, velocity, state.step + 1)
        reached = (position >= _GOAL) & (velocity >= 0)
        return state, timed_outcome(-1.0, reached, state.step >= self.max_steps)

    def observe(self, state: MountainCarState) -> jax.Array:
        return jnp.stack([state.position, state.velocity])

    def render(self, state: MountainCarState) -> jax.Array:
        def ground(x: Any) -> jax.Array:
            return 0.3 * jnp.sin(3 * x)

        view = canvas.Canvas(height=144, width=288, scale=144.0, center=(-0.3, 0.08))
        tilt = jnp.arctan(0.9 * jnp.cos(3 * state.position))

        def on_car(forward: float, up: float) -> canvas.Point:
            x = state.position + forward * jnp.cos(tilt) - up * jnp.sin(tilt)
            return x, ground(state.position) + forward * jnp.sin(tilt) + up * jnp.cos(tilt)

        top = ground(_GOAL) + 0.2
        return view.paint(
            (view.rod((_GOAL, ground(_GOAL)), (_GOAL, top), 0.005), canvas.WHITE),
            (view.box((_GOAL + 0.05, top - 0.03), 0.045, 0.03), canvas.GREEN),
            (view.y - ground(view.x), canvas.GRAY),
            (view.rod(on_car(-0.045, 0.06), on_car(0.045, 0.06), 0.03), canvas.BLUE),
            *((view.disc(on_car(axle, 0.02), 0.02), canvas.WHITE) for axle in (-0.04, 0.04)),
        )
