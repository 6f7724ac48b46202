"""What an agent keeps of a transition: environment states or observations, whichever is smaller."""

import dataclasses
from dataclasses import replace
from typing import Any, Literal

import jax

from jaxrl.core.description import size_in_bytes
from jaxrl.core.transition import Transition
from jaxrl.simulation.players import PlayerBatch

StorageMode = Literal["auto", "states", "observations"]


@dataclasses.dataclass(frozen=True)
class Storage:
    """Packs steps of `envs.advance` with discrete actions for replay, and unpacks samples."""

    envs: PlayerBatch
    mode: StorageMode

    def example(self) -> Transition:
        """The shapes and dtypes of one packed transition."""
        packed = jax.eval_shape(self.pack, self._example_step())
        example: Transition = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), packed
        )
        return example

    def pack(self, step: Transition) -> Transition:
        """Keeps what learning needs. `valid` is the buffer's to store."""
        bare = Transition(
            step.observation,
            step.action,
            step.reward,
            step.terminated,
            step.truncated,
            step.next_observation,
        )
        return bare if self._keeps_states(bare) else self._observed(bare)

    def unpack(self, packed: Transition) -> Transition:
        """Gives a batch of packed transitions their observations and masks."""
        holds_states = packed.action_mask is None  # a discrete action always has a mask
        return self._observed(packed) if holds_states else packed

    def _keeps_states(self, bare: Transition) -> bool:
        if self.mode != "auto":
            return self.mode == "states"
        return size_in_bytes(bare) < size_in_bytes(jax.eval_shape(self._observed, bare))

    def _observed(self, step: Transition) -> Transition:
        observation, mask = jax.vmap(self.envs.look)(step.observation)
        successor, next_mask = jax.vmap(self.envs.look)(step.next_observation)
        return replace(
            step,
            observation=observation,
            action_mask=mask,
            next_observation=successor,
            next_action_mask=next_mask,
        )

    def _example_step(self) -> Any:
        envs = self.envs

        def step() -> Transition:
            actions = envs.envs.env.action_space.batched(envs.num_rows).zeros()
            return envs.advance(envs.reset(jax.random.key(0)), actions)[1]

        return jax.eval_shape(step)
