"""What replay keeps of a transition: the environment's states, or its observations."""

import dataclasses
import functools
from dataclasses import replace
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp

from jaxrl._trees import select, size_in_bytes, strengthen
from jaxrl.core.env import MultiPlayerEnv, may_truncate
from jaxrl.core.transition import StateTransition, Transition
from jaxrl.replay.frames import Frame
from jaxrl.replay.ring import Ring
from jaxrl.simulation.players import PlayerBatch, Seat

StorageMode = Literal["auto", "states", "observations", "transitions"]
Stored = TypeVar("Stored", Transition, Frame)


@dataclasses.dataclass(frozen=True)
class Storage:
    """Packs vector steps for replay, and unpacks samples. Every way gives the same samples.

    Attributes:
        keeps_successors: Without them a transition takes half the room, and its successor is read
            from the step after it. That step starts a new episode if this one ended, which does
            not matter after a termination and is wrong after a truncation.
    """

    envs: PlayerBatch
    keeps_states: bool
    keeps_successors: bool = True

    @staticmethod
    def choose(
        envs: PlayerBatch, mode: StorageMode = "auto", *, needs_successors: bool = True
    ) -> "Storage":
        """The smallest that `mode` allows. Successors stay wherever `envs` can truncate."""
        leaves, structure = jax.tree.flatten(envs)
        shapes = tuple(jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)) for x in leaves)
        return Storage(envs, *_smallest(structure, shapes, mode, needs_successors))

    def snapshot_example(self) -> Any:
        """The shapes and dtypes of one row's state."""
        return jax.eval_shape(self._first_snapshot)

    def example(self) -> Transition:
        """The shapes and dtypes of one packed transition."""

        def packed() -> Transition:
            snapshot = self.envs.tagged(self._first_snapshot(), jnp.int32(0))
            flag, action = jnp.zeros((), bool), self.envs.envs.env.action_space.zeros()
            step = Transition(snapshot, action, jnp.float32(0), flag, flag, snapshot)
            return self._pack_one(strengthen(step))

        example: Transition = jax.eval_shape(packed)
        return example

    def pack(self, step: StateTransition) -> Transition:
        """Keeps what learning needs of a vector step. `valid` is the buffer's to store."""
        outcome = step.reward, step.terminated, step.truncated
        bare = Transition(step.observation, step.action, *outcome, step.next_observation)
        return jax.vmap(self._pack_one)(bare)

    def with_successors(
        self,
        packed: Transition,
        ring: Ring,
        cells: tuple[jax.Array, jax.Array],
        newest: Any,
        env_ids: jax.Array,
    ) -> Transition:
        """Gives `packed` the successors of those `cells` of `ring`, if it lacks them.

        Args:
            cells: Their rows and their columns, int32[batch] each.
            newest: The successors of the ring's newest row, as a state for each column.
            env_ids: int32[instances]: those that this device's ring holds.
        """
        if self.keeps_successors:
            return packed
        row, column = cells
        next_row = jnp.where(row + 1 == ring.rows, 0, row + 1)
        following = ring.read(next_row, column)
        current = jax.tree.map(lambda leaf: leaf[column], newest), None
        if not self.keeps_states:
            current = jax.vmap(self.envs.look)(self._tagged(current[0], column, env_ids))
        observation, mask = select(
            next_row == ring.head, current, (following.observation, following.action_mask)
        )
        return replace(packed, next_observation=observation, next_action_mask=mask)

    def with_instances(self, packed: Stored, column: jax.Array, env_ids: jax.Array) -> Stored:
        """Transitions or frames from those columns, ready for `unpack` or `observations`."""
        if not self.keeps_states:
            return packed
        return replace(
            packed,
            observation=self._tagged(packed.observation, column, env_ids),
            next_observation=self._tagged(packed.next_observation, column, env_ids),
        )

    def unpack(self, packed: Transition) -> Transition:
        """Gives a batch of packed transitions, with successors, their observations and masks."""
        return jax.vmap(self._observed)(packed) if self.keeps_states else packed

    def observations(self, packed: Any, valid: jax.Array) -> Any:
        """Unpacks the `observation` field alone, with two leading axes. Invalid ones are zeros."""
        look = jax.vmap(self.envs.look, axis_size=valid.shape[1])  # a state may have no arrays
        seen = jax.vmap(look, axis_size=len(valid))(packed)[0] if self.keeps_states else packed
        return select(valid, seen, jax.tree.map(jnp.zeros_like, seen))

    def _first_snapshot(self) -> Any:
        env = self.envs.envs.env
        state = strengthen(env.reset(jax.random.key(0)))
        return Seat(state, jnp.int32(0)) if isinstance(env, MultiPlayerEnv) else state

    def _tagged(self, snapshots: Any, column: jax.Array, env_ids: jax.Array) -> Any:
        return self.envs.tagged(snapshots, env_ids[column // self.envs.num_players])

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


@functools.lru_cache(maxsize=32)
def _smallest(
    structure: Any, shapes: tuple[Any, ...], mode: StorageMode, needs_successors: bool
) -> tuple[bool, bool]:
    """Whether to keep states, and successors. It is cached because it traces the environment."""
    found = []

    def compare(envs: PlayerBatch) -> None:
        keeps_successors = needs_successors or mode == "transitions" or may_truncate(envs.envs.env)
        keeps_states = mode == "states"
        if mode == "auto":
            states, observations = (Storage(envs, x, keeps_successors) for x in (True, False))
            keeps_states = size_in_bytes(states.example()) < size_in_bytes(observations.example())
        found.append((keeps_states, keeps_successors))

    jax.eval_shape(compare, jax.tree.unflatten(structure, shapes))
    return found[0]
