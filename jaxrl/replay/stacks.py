"""Keeps each frame once, where an observation is a stack of the latest frames, as in Atari."""

import dataclasses
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.description import record
from jaxrl.core.env import Env
from jaxrl.core.host import HostEnv, HostState
from jaxrl.core.per_env import per_env
from jaxrl.core.transition import StateTransition, Transition
from jaxrl.replay.ring import read_cells

_SPARE_SLOTS = 16  # for the two ends of the ring, and for episodes that a resume drops


@record
class Frames:
    """A ring for each environment. They move apart, since a truncation takes a slot more."""

    pixels: jax.Array = per_env(axis=1)  # [slots, num_envs, height × width]
    newest: jax.Array = per_env()  # int32[num_envs]: the slot of the last frame that is needed


@record
class Place:
    """What a stored transition has for an observation."""

    slot: jax.Array  # int32[]: of its newest frame
    age: jax.Array  # uint8[]: how many frames of its episode come before that one, up to a stack


@dataclasses.dataclass(frozen=True)
class Stacks:
    """The frame after a termination is not kept, since no target reads it."""

    env: HostEnv

    @staticmethod
    def of(env: Env) -> "Stacks | None":
        is_stacked = isinstance(env, HostEnv) and env.host_facts.stacked_frames > 1
        return Stacks(env) if is_stacked else None  # type: ignore[arg-type]

    def empty(self, rows: int, num_envs: int) -> Frames:
        """Room for the observations and the successors of `rows` steps."""
        space, facts = self.env.observation_space, self.env.host_facts
        slots = rows + rows // facts.truncates_after + facts.stacked_frames + _SPARE_SLOTS
        pixels = jnp.zeros((slots, num_envs, space.shape[0] * space.shape[1]), space.dtype)
        return Frames(pixels, jnp.zeros(num_envs, jnp.int32))

    def example(self, packed: Transition) -> Transition:
        """The shapes of a stored transition, from those of one that has whole states."""
        place = Place(*(jax.ShapeDtypeStruct((), x) for x in (jnp.int32, jnp.uint8)))  # type: ignore[arg-type]
        state = replace(packed.observation, observation=place)
        return replace(packed, observation=state, next_observation=state)

    def add(self, frames: Frames, step: StateTransition) -> tuple[Frames, StateTransition]:
        """Returns `step` with places in its two states."""
        slots, columns = len(frames.pixels), jnp.arange(len(frames.newest))
        first = frames.newest + (step.elapsed_step == 1)
        pixels, states = frames.pixels, list[HostState]()
        for later, state in enumerate((step.observation, step.next_observation)):
            slot, frame = (first + later) % slots, state.observation[..., -1]
            pixels = pixels.at[slot, columns].set(
                frame.reshape(len(columns), -1), mode="promise_in_bounds", unique_indices=True
            )
            age = jnp.minimum(step.elapsed_step - 1 + later, self.env.host_facts.stacked_frames)
            states.append(replace(state, observation=Place(slot, age.astype(jnp.uint8))))
        newest = (first + ~step.terminated) % slots
        return Frames(pixels, newest), replace(
            step, observation=states[0], next_observation=states[1]
        )

    def read(self, frames: Frames, stored: Transition, columns: jax.Array) -> Transition:
        """A batch of stored transitions, from those `columns`, with whole states."""
        height, width, depth = self.env.observation_space.shape

        def whole(state: HostState) -> Any:
            place = state.observation
            back = jnp.minimum(jnp.arange(depth)[::-1], place.age[:, None])
            slots = (place.slot[:, None] - back) % len(frames.pixels)
            stack = read_cells(frames.pixels, slots, columns[:, None])
            images = jnp.moveaxis(stack.reshape(-1, depth, height, width), 1, -1)
            return replace(state, observation=images)

        before, after = map(whole, (stored.observation, stored.next_observation))
        return replace(stored, observation=before, next_observation=after)
