"""What an agent keeps of a transition: environment states, or observations."""

import dataclasses
from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxrl._trees import select, size_in_bytes, strengthen
from jaxrl.agents.collect import Step
from jaxrl.agents.learning import zero_invalid
from jaxrl.core.env import MultiPlayerEnv
from jaxrl.core.transition import Transition
from jaxrl.replay.ring import Ring
from jaxrl.simulation.players import PlayerBatch, Seat
from jaxrl.simulation.vector import VectorState

StorageMode = Literal["auto", "states", "observations"]


@dataclasses.dataclass(frozen=True)
class Storage:
    """Packs vector steps for replay, and unpacks samples. All ways learn alike.

    Attributes:
        keeps_successors: Without them a transition takes half the room, and its successor is read
            from the row after it. That row starts a new episode after an ending, which is of no
            account after a termination and wrong after a truncation.
    """

    envs: PlayerBatch
    keeps_states: bool
    keeps_successors: bool = True

    @staticmethod
    def choose(envs: PlayerBatch, mode: StorageMode, keeps_successors: bool = True) -> "Storage":
        if mode != "auto":
            return Storage(envs, mode == "states", keeps_successors)
        both = (Storage(envs, keeps_states, keeps_successors) for keeps_states in (False, True))
        return min(both, key=lambda storage: size_in_bytes(storage.example()))

    def example(self) -> Transition:
        """The shapes and dtypes of one packed transition."""
        env = self.envs.envs.env

        def step(key: jax.Array) -> Transition:
            snapshot = env.reset(key)
            if isinstance(env, MultiPlayerEnv):
                snapshot = Seat(snapshot, jnp.int32(0))
            snapshot = self.envs.tagged(snapshot, jnp.int32(0))
            flag, action = jnp.zeros((), bool), env.action_space.zeros()
            one = strengthen(Transition(snapshot, action, jnp.float32(0), flag, flag, snapshot))
            return self._pack_one(one)

        example: Transition = jax.eval_shape(lambda: step(jax.random.key(0)))
        return example

    def pack(self, step: Step) -> Transition:
        """Keeps what learning needs of a batch. `valid` is the buffer's to store."""
        outcome = step.reward, step.terminated, step.truncated
        bare = Transition(step.snapshot, step.action, *outcome, step.next_snapshot)
        return jax.vmap(self._pack_one)(bare)

    def with_successors(
        self, packed: Transition, ring: Ring, row: jax.Array, env: jax.Array, now: VectorState
    ) -> Transition:
        """Gives `packed` the successors of those cells of `ring`, if it lacks them.

        The newest row's successors are in `now`, the environments after that step.
        """
        if self.keeps_successors:
            return packed
        next_row = jnp.where(row + 1 == ring.rows, 0, row + 1)
        following = ring.read(next_row, env)
        current = jax.tree.map(lambda leaf: leaf[env], now.env_state), None
        if not self.keeps_states:
            current = jax.vmap(self.envs.look)(self.tagged(current[0], env, now))
        observation, mask = select(
            next_row == ring.head, current, (following.observation, following.action_mask)
        )
        return replace(packed, next_observation=observation, next_action_mask=mask)

    def tagged(self, snapshots: Any, env: jax.Array, now: VectorState) -> Any:
        """`snapshots` from those columns of this device's ring, with their instances."""
        return self.envs.tagged(snapshots, now.env_id[env // self.envs.num_players])

    def with_instances(self, packed: Any, env: jax.Array, now: VectorState) -> Any:
        """Transitions or frames from those columns, ready for `unpack` or `observations`."""
        if not self.keeps_states:
            return packed
        return replace(
            packed,
            observation=self.tagged(packed.observation, env, now),
            next_observation=self.tagged(packed.next_observation, env, now),
        )

    def unpack(self, packed: Transition) -> Transition:
        """Gives a batch of packed transitions, with successors, their observations and masks."""
        return jax.vmap(self._observed)(packed) if self.keeps_states else packed

    def observations(self, packed: Any, valid: jax.Array) -> Any:
        """Unpacks the `observation` field alone, with two leading axes. Invalid ones are zeros."""
        look = jax.vmap(self.envs.look, axis_size=valid.shape[1])  # a state may have no arrays
        seen = jax.vmap(look, axis_size=len(valid))(packed)[0] if self.keeps_states else packed
        return zero_invalid(valid, seen)

    def _pack_one(self, step: Transition) -> Transition:
        if self.keeps_states:
            before, after = map(self.envs.untagged, (step.observation, step.next_observation))
            step = replace(step, observation=before, next_observation=after)
        else:
            step = self._observed(step)
        if self.keeps_successors:
            return step
        return replace(step, next_observation=None, next_action_mask=None)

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
