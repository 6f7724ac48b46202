"""Presents instances, or the players of many games, as one flat batch of rows."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._trees import replace_leaves
from jaxrl.core.description import Description, record
from jaxrl.core.env import Env, MultiPlayerEnv
from jaxrl.core.transition import StateTransition, Transition
from jaxrl.simulation.vector import VectorEnv, VectorState


@record
class Seat:
    """One player's place in a game: all that its observation depends on."""

    game: Any
    player: jax.Array  # int32[]


@record
class OfInstance:
    """A snapshot and its instance, where instances have parameters of their own."""

    snapshot: Any
    env_id: jax.Array  # int32[]


@dataclasses.dataclass(frozen=True)
class PlayerBatch(Description):
    """A vector environment with one row for each player, so one policy can play them all.

    Row `i * num_players + p` is player `p` of instance `i`, and is invalid while that player is
    not active. With a one-player environment the rows are simply the instances. So they are in a
    game of turns, where a row is its mover's, and `turn` has the other players' rewards.
    """

    envs: VectorEnv

    def __post_init__(self) -> None:
        env = self.envs.env
        if isinstance(env, MultiPlayerEnv) and env.shared_action_space is not None:
            raise ValueError(
                "env has shared action fields, which no single player's policy can choose; "
                "step it through VectorEnv"
            )

    @property
    def num_players(self) -> int:
        env = self.envs.env
        return env.num_players if isinstance(env, MultiPlayerEnv) else 1

    @property
    def num_rows(self) -> int:
        return self.envs.num_envs * self.num_players

    @property
    def _has_players(self) -> bool:
        return isinstance(self.envs.env, MultiPlayerEnv)

    def reset(self, key: jax.Array) -> VectorState:
        return self.envs.reset(key)

    def row_ids(self, state: VectorState) -> jax.Array:
        """int32[rows]."""
        players = jnp.arange(self.num_players, dtype=jnp.int32)
        return (state.env_id[:, None] * self.num_players + players).ravel()

    def observe(self, state: VectorState) -> Any:
        return self._flatten(self.envs.observe(state))

    def action_mask(self, state: VectorState) -> Any:
        return self._flatten(self.envs.action_mask(state))

    def step(self, state: VectorState, actions: Any) -> tuple[VectorState, Transition]:
        """Steps every game, with one row of `actions` for each player."""
        state, transition = self.envs.step(state, self._by_game(state, actions))
        observations = self._flatten((transition.observation, transition.next_observation))
        return state, self._by_row(transition, *observations)

    def advance(self, state: VectorState, actions: Any) -> tuple[VectorState, StateTransition]:
        """Like `step`, with snapshots for `look` in place of the two observations."""
        state, transition = self.envs.advance(state, self._by_game(state, actions))
        snapshots = [transition.observation, transition.next_observation]
        if self._has_players:
            players = self.row_ids(state) % self.num_players
            snapshots = [Seat(self._repeat(games), players) for games in snapshots]
        transition = StateTransition(**vars(self._by_row(transition, *snapshots)))
        return state, dataclasses.replace(
            transition,
            observation=self.tagged(transition.observation, transition.env_id),
            next_observation=self.tagged(transition.next_observation, transition.env_id),
        )

    def tagged(self, snapshot: Any, env_id: jax.Array) -> Any:
        """What `look` takes: with its instance, if instances have parameters of their own."""
        return OfInstance(snapshot, env_id) if self.envs.parameters else snapshot

    def untagged(self, snapshot: Any) -> Any:
        """For a store that knows the instance by where a snapshot lies."""
        return snapshot.snapshot if self.envs.parameters else snapshot

    def env_of(self, row: jax.Array) -> Env:
        """The environment that one of `row_ids`, int32[], plays in, with its own parameters."""
        return self._instance(row // self.num_players)

    def _instance(self, env_id: jax.Array) -> Env:
        own = {name: values[env_id] for name, values in self.envs.parameters.items()}
        return replace_leaves(self.envs.env, own) if own else self.envs.env

    def look(self, snapshot: Any) -> tuple[Any, Any]:
        """The observation and the mask of one row of the snapshots that `advance` gives."""
        env = self.envs.env
        if self.envs.parameters:
            if not isinstance(snapshot, OfInstance):
                raise ValueError(
                    "snapshot must name its instance, since each has its own parameters; take it "
                    "from advance, or pass tagged(snapshot, env_id)"
                )
            env, snapshot = self._instance(snapshot.env_id), snapshot.snapshot
        if not isinstance(env, MultiPlayerEnv):
            return env.observe(snapshot), env.action_mask(snapshot)
        masks = env.action_mask(snapshot.game)
        mask = None if masks is None else masks[snapshot.player]
        return env.observe_player(snapshot.game, snapshot.player), mask

    def _flatten(self, tree: Any) -> Any:
        if not self._has_players:
            return tree
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)

    def _repeat(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: jnp.repeat(leaf, self.num_players, axis=0), tree)

    def _by_game(self, state: VectorState, actions: Any) -> Any:
        if not self._has_players:
            return actions
        games, players = len(state.env_id), self.num_players
        actions = self.envs.env.action_space.batched(games * players).cast(actions, "actions")
        return jax.tree.map(lambda leaf: leaf.reshape(games, players, *leaf.shape[1:]), actions)

    def _by_row(self, transition: Transition, observation: Any, successor: Any) -> Transition:
        if (turn := transition.turn) is not None:
            moves = turn.player[:, None] == jnp.arange(turn.rewards.shape[1])
            return dataclasses.replace(transition, reward=jnp.where(moves, turn.rewards, 0).sum(1))
        if not self._has_players:
            return transition

        def info_by_row(leaf: jax.Array) -> Any:
            is_per_player = leaf.shape[1:2] == (self.num_players,)
            return self._flatten(leaf) if is_per_player else self._repeat(leaf)

        return Transition(
            observation=observation,
            action=self._flatten(transition.action),
            reward=self._flatten(transition.reward),
            terminated=self._flatten(transition.terminated),
            truncated=self._flatten(transition.truncated),
            next_observation=successor,
            action_mask=self._flatten(transition.action_mask),
            next_action_mask=self._flatten(transition.next_action_mask),
            valid=self._flatten(transition.valid),
            env_id=self._repeat(transition.env_id),
            elapsed_step=self._repeat(transition.elapsed_step),
            info=jax.tree.map(info_by_row, transition.info),
        )
