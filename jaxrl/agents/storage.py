"""What an agent keeps of a transition: environment states, or observations."""

import dataclasses
from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxrl.agents.optimization import blank_invalid
from jaxrl.core.description import size_in_bytes, strengthen
from jaxrl.core.env import MultiPlayerEnv
from jaxrl.core.transition import Transition
from jaxrl.simulation.players import PlayerBatch, Seat

StorageMode = Literal["auto", "states", "observations"]


@dataclasses.dataclass(frozen=True)
class Storage:
    """Packs steps of `envs.advance` for replay, and unpacks samples. Both ways sample alike."""

    envs: PlayerBatch
    keeps_states: bool

    @staticmethod
    def choose(envs: PlayerBatch, mode: StorageMode) -> "Storage":
        if mode != "auto":
            return Storage(envs, mode == "states")
        return min(
            Storage(envs, False), Storage(envs, True), key=lambda x: size_in_bytes(x.example())
        )

    def example(self) -> Transition:
        """The shapes and dtypes of one packed transition."""
        env = self.envs.envs.env

        def step(key: jax.Array) -> Transition:
            snapshot = env.reset(key)
            if isinstance(env, MultiPlayerEnv):
                snapshot = Seat(snapshot, jnp.int32(0))
            flag, action = jnp.zeros((), bool), env.action_space.zeros()
            one = strengthen(Transition(snapshot, action, jnp.float32(0), flag, flag, snapshot))
            return one if self.keeps_states else self._observed(one)

        example: Transition = jax.eval_shape(lambda: step(jax.random.key(0)))
        return example

    def pack(self, step: Transition) -> Transition:
        """Keeps what learning needs of a batch. `valid` is the buffer's to store."""
        outcome = step.reward, step.terminated, step.truncated
        bare = Transition(step.observation, step.action, *outcome, step.next_observation)
        return bare if self.keeps_states else jax.vmap(self._observed)(bare)

    def unpack(self, packed: Transition) -> Transition:
        """Gives a batch of packed transitions their observations and masks."""
        return jax.vmap(self._observed)(packed) if self.keeps_states else packed

    def observations(self, packed: Any, valid: jax.Array) -> Any:
        """Unpacks the `observation` field alone, with two leading axes. Invalid ones are zeros."""
        seen = jax.vmap(jax.vmap(self.envs.look))(packed)[0] if self.keeps_states else packed
        return blank_invalid(valid, seen)

    def _observed(self, step: Transition) -> Transition:
        observation, mask = self.envs.look(step.observation)
        successor, next_mask = self.envs.look(step.next_observation)
        return replace(
            step,
            observation=observation,
            action_mask=mask,
            next_observation=successor,
            next_action_mask=next_mask,
        )
