"""Many instances of one environment, stepped together under `vmap`."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count
from jaxrl._checks.names import suggest
from jaxrl._compute.hashing import branch
from jaxrl._trees import is_known, named_leaves, replace_leaves, select, strengthen, write_rows
from jaxrl.core import spaces
from jaxrl.core.description import Description, record, static
from jaxrl.core.env import Env, MultiPlayerEnv, reset_share
from jaxrl.core.options import refusal
from jaxrl.core.per_env import per_env
from jaxrl.core.seeds import as_key, instance_keys
from jaxrl.core.transition import StateTransition, Transition
from jaxrl.core.turns import Turn, TurnBasedEnv
from jaxrl.simulation.ids import as_ids, usable_ids


@record
class VectorState:
    """Every leaf has an entry for each instance."""

    env_state: Any = per_env()
    key: jax.Array = per_env()  # key[N]: each instance's own stream, which runs on across resets
    env_id: jax.Array = per_env()  # int32[N]
    elapsed_step: jax.Array = per_env()  # int32[N]: steps since the last reset
    done: jax.Array = per_env()  # bool[N]: ended and not yet reset; never true under "same_step"


@dataclasses.dataclass(frozen=True)
class VectorEnv(Description):
    """`num_envs` instances of `env`. What one sees depends on no other, nor on their number.

    Under `"same_step"`, every instance draws a new start at every step, in case it ends. An
    environment whose `reset` is expensive avoids that with a static attribute `reset_share`, above
    0 and up to 1. Starts are then drawn only for instances that have ended, for that share of all
    at a time. They are the same starts, so instances stay as independent as before. Choose about
    the share that ends in a busy step, or 1 if all end together.

    Attributes:
        auto_reset: What follows an episode's end. `"same_step"` resets within the step that ends.
            `"next_step"` spends the next step on it, ignores that action and marks the step
            invalid. `"off"` holds the instance still, with invalid steps, until it is restarted.
        parameters: Values of the environment's leaves for each instance, as
            `{"gravity": array[num_envs]}`. Under a wrapper the name is `env.gravity`. The
            environment's constructor must accept each instance's values.
    """

    env: Env
    num_envs: Count = static()
    auto_reset: Literal["same_step", "next_step", "off"] = static("same_step", kw_only=True)
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.env, Env):
            raise ValueError(f"env must be a jaxrl.Env, got {self.env!r}")
        share = reset_share(self.env)
        if share is not None and not (isinstance(share, int | float) and 0 < share <= 1):
            raise ValueError(f"reset_share must be static, above 0 and up to 1, got {share}")
        if not isinstance(self.parameters, dict):
            raise ValueError(f"parameters must be a dict of arrays, got {self.parameters!r}")
        leaves = named_leaves(self.env)
        arrays = {name: jnp.asarray(values) for name, values in self.parameters.items()}
        for name, values in arrays.items():
            if name not in leaves:
                raise ValueError(f"parameters: {name} is not a leaf; {suggest(name, leaves)}")
            shape = (self.num_envs, *np.shape(leaves[name]))
            if values.shape != shape:
                raise ValueError(f"parameters: {name} must have shape {shape}, got {values.shape}")
        self._check_parameters()
        object.__setattr__(self, "parameters", arrays)

    def _check_parameters(self) -> None:
        if not self.parameters or not is_known(self.parameters):
            return
        columns = {name: np.asarray(values) for name, values in self.parameters.items()}
        # Whole columns are quick to check, but a constructor need not take arrays.
        with contextlib.suppress(TypeError):
            if refusal(self.env, columns) is None:
                return
        for index in range(self.num_envs):
            row = {name: x[index] if x.ndim > 1 else x[index].item() for name, x in columns.items()}
            if reason := refusal(self.env, row):
                raise ValueError(f"parameters of instance {index}: {reason}")

    @property
    def observation_space(self) -> spaces.Space:
        space = self.env.observation_space
        if isinstance(self.env, MultiPlayerEnv):
            space = space.batched(self.env.num_players)
        return space.batched(self.num_envs)

    @property
    def action_space(self) -> spaces.Space:
        return self._instance_action_space.batched(self.num_envs)

    @property
    def _instance_action_space(self) -> spaces.Space:
        env = self.env
        return env.joint_action_space if isinstance(env, MultiPlayerEnv) else env.action_space

    def reset(self, key: jax.Array) -> VectorState:
        """Starts every instance.

        Given one key, instance `i` draws from `fold_in(key, i)`. Given `num_envs` keys, each draws
        from its own.
        """
        key, env_id = as_key(key), jnp.arange(self.num_envs, dtype=jnp.int32)
        if key.shape not in ((), (self.num_envs,)):
            raise ValueError(f"key must be one key or {self.num_envs}, got shape {key.shape}")
        keys = key if key.shape else instance_keys(key, env_id)
        state: VectorState = self._map(_start, env_id, keys, env_id)
        return state

    def restart(self, state: VectorState, env_id: Any = None, *, force: Any = False) -> VectorState:
        """Starts new episodes in the instances that are done, or with `force` in all.

        Listing `env_id` restarts exactly those, done or not; see `step` for bad ids.
        """
        if env_id is None:
            fresh = self._map(_start, state.env_id, state.key, state.env_id)
            return select(state.done | force, fresh, state)
        ids = as_ids(env_id, self.num_envs)
        rows = self.instance(state, ids)
        fresh = self._map(_start, rows.env_id, rows.key, rows.env_id)
        return self._write(state, ids, usable_ids(ids, self.num_envs), fresh)

    def step(
        self, state: VectorState, actions: Any, env_id: Any = None
    ) -> tuple[VectorState, Transition]:
        """Steps every instance, or those in `env_id`, with one of `actions` for each.

        Results come in the order of `env_id`. An id that is out of range or repeats an earlier one
        raises `ValueError`. Under `jit` its transition comes back invalid and changes nothing.
        """
        state, transition = self.advance(state, actions, env_id)
        ids = jnp.clip(transition.env_id, 0, self.num_envs - 1)

        def observe(env_states: Any) -> Any:
            return self._map(lambda env, one: env.observe(one), ids, env_states)

        return state, replace(
            Transition(**vars(transition)),
            observation=observe(transition.observation),
            next_observation=observe(transition.next_observation),
        )

    def advance(
        self, state: VectorState, actions: Any, env_id: Any = None
    ) -> tuple[VectorState, StateTransition]:
        """Like `step`, with environment states in place of the two observations."""
        ids = None if env_id is None else as_ids(env_id, self.num_envs)
        rows = state if ids is None else self.instance(state, ids)
        actions = self._instance_action_space.batched(len(rows.env_id)).cast(actions, "actions")
        rows, transition, reset_keys = self._map(self._advance_one, rows.env_id, rows, actions)
        if self.auto_reset == "same_step" and (share := reset_share(self.env)):
            rows = self._reset_the_done(rows, reset_keys, math.ceil(share * len(rows.env_id)))
        if ids is None:
            return rows, transition
        usable = usable_ids(ids, self.num_envs)
        transition = _void_unless(usable, replace(transition, env_id=ids))
        return self._write(state, ids, usable, rows), transition

    def observe(self, state: VectorState) -> Any:
        """The observations to act on."""
        return self._map(lambda env, one: env.observe(one), state.env_id, state.env_state)

    def action_mask(self, state: VectorState) -> Any:
        """bool[N, actions], or `None` for continuous actions."""
        return self._map(lambda env, one: env.action_mask(one), state.env_id, state.env_state)

    def active(self, state: VectorState) -> jax.Array:
        """bool[N, players], or bool[N] for one player: whose next action counts."""
        if not isinstance(self.env, MultiPlayerEnv):
            return ~state.done
        playing: jax.Array = self._map(
            lambda env, one: env.active(one), state.env_id, state.env_state
        )
        return playing & ~state.done[:, None]

    def instance(self, state: VectorState, index: Any) -> VectorState:
        """The instance at `index`, or those at a list of indices. Under `jit`, ids clamp.

        Its `env_state` is what the environment's own methods take.
        """
        index = np.asarray(index) if is_known(index) else jnp.asarray(index)
        ids = as_ids(index.ravel(), self.num_envs, unique=False)
        ids = jnp.clip(ids, 0, self.num_envs - 1).reshape(index.shape)
        rows: VectorState = jax.tree.map(lambda leaf: leaf[ids], state)
        return rows

    def _map(self, function: Callable[..., Any], env_id: jax.Array, *rows: Any) -> Any:
        """Maps `function(env, *row)` over rows, giving each the parameters of its instance."""

        def call(parameters: dict[str, Any], *row: Any) -> Any:
            return function(replace_leaves(self.env, parameters), *row)

        own = jax.tree.map(lambda leaf: leaf[env_id], self.parameters)
        # The size is given because a state may hold no array at all.
        return jax.vmap(call, axis_size=len(env_id))(own, *rows)

    def _write(
        self, state: VectorState, ids: jax.Array, usable: jax.Array, rows: VectorState
    ) -> VectorState:
        written = write_rows(state, ids, usable, rows)
        # JAX's reuse checker cannot tell that the other instances' keys are still unspent.
        return replace(written, key=jax.random.clone(written.key))

    def _reset_the_done(self, state: VectorState, keys: jax.Array, at_once: int) -> VectorState:
        """In a loop, which unlike a branch is still skipped when seeds are mapped."""
        words, impl = jax.random.key_data(keys), jax.random.key_impl(keys)

        def draw(env: Env, words: jax.Array) -> Any:
            return strengthen(env.reset(jax.random.wrap_key_data(words, impl=impl)))

        def reset_some(loop: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            env_state, waiting = loop
            if at_once == len(waiting):
                # XLA lifts out of a loop what does not depend on it, and would then always reset.
                fresh = self._map(draw, state.env_id, jnp.where(waiting[:, None], words, 0))
                return select(waiting, fresh, env_state), jnp.zeros_like(waiting)
            rows = jax.lax.top_k(waiting.astype(jnp.float32), at_once)[1]
            fresh = self._map(draw, state.env_id[rows], words[rows])
            return write_rows(loop, rows, waiting[rows], (fresh, False))

        first = state.env_state, state.done
        env_state, done = jax.lax.while_loop(lambda loop: loop[1].any(), reset_some, first)
        elapsed_step = jnp.where(state.done, 0, state.elapsed_step)
        return replace(state, env_state=env_state, elapsed_step=elapsed_step, done=done)

    def _advance_one(
        self, env: Env, before: VectorState, action: Any
    ) -> tuple[VectorState, StateTransition, Any]:
        """The last result is the key of a reset that is left for later, if the environment asks."""
        key, step_key, reset_key = branch(before.key, 3)
        env_state, outcome = env.step(step_key, before.env_state, action)
        if isinstance(env, MultiPlayerEnv):
            valid, ended = env.active(before.env_state), env.game_over(env_state)
        else:
            valid, ended = jnp.ones((), bool), outcome.terminated | outcome.truncated

        def slot(env_state: Any, elapsed_step: Any, done: Any) -> tuple[Any, jax.Array, jax.Array]:
            return strengthen(env_state), jnp.int32(elapsed_step), jnp.asarray(done, bool)

        after = slot(env_state, before.elapsed_step + 1, ended)
        is_deferred = self.auto_reset == "same_step" and reset_share(env) is not None
        if is_deferred:
            successor = after
        elif self.auto_reset == "same_step":
            successor, after = after, select(after[2], slot(env.reset(reset_key), 0, False), after)
        else:
            if self.auto_reset == "next_step":
                instead = slot(env.reset(reset_key), 0, False)
            else:
                instead = slot(before.env_state, before.elapsed_step, True)
                # Otherwise the next episode would depend on how long the others kept it waiting.
                key = select(before.done, before.key, key)
            successor = after = select(before.done, instead, after)
            valid &= ~before.done

        transition = StateTransition(
            observation=before.env_state,
            action=action,
            reward=jnp.asarray(outcome.reward, jnp.float32),
            terminated=jnp.asarray(outcome.terminated, bool),
            truncated=jnp.asarray(outcome.truncated, bool),
            next_observation=successor[0],
            action_mask=env.action_mask(before.env_state),
            next_action_mask=env.action_mask(successor[0]),
            valid=valid,
            env_id=before.env_id,
            elapsed_step=successor[1],
            info=strengthen(outcome.info),
        )
        if isinstance(env, TurnBasedEnv):
            now, then = (jnp.int32(env.current_player(x)) for x in (before.env_state, successor[0]))
            transition = replace(transition, turn=Turn(now, then, transition.reward))
        state = VectorState(after[0], key, before.env_id, after[1], after[2])
        return state, _void_unless(valid, transition), reset_key if is_deferred else None


def _start(env: Env, key: jax.Array, env_id: jax.Array) -> VectorState:
    key, reset_key = jax.random.split(key)
    env_state = strengthen(env.reset(reset_key))
    return VectorState(env_state, key, env_id, jnp.zeros((), jnp.int32), jnp.zeros((), bool))


def _void_unless(keep: jax.Array, transition: StateTransition) -> StateTransition:
    """Clears the reward, both flags and `valid` of the other steps, so that sums ignore them."""
    names = ("reward", "terminated", "truncated", "valid")
    values = {name: getattr(transition, name) for name in names}
    kept = select(keep, values, jax.tree.map(jnp.zeros_like, values))
    turn = transition.turn and replace(transition.turn, rewards=kept["reward"])
    return replace(transition, **kept, turn=turn)
