"""The only acting loop. It keeps the carries, the clock, the normaliser and episode statistics."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp

from jaxrl._compute.hashing import fold
from jaxrl._compute.scans import scan_packed
from jaxrl._trees import select
from jaxrl.agents.base import AgentState
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import MultiPlayerEnv
from jaxrl.core.transition import Transition
from jaxrl.simulation.monitor import monitored
from jaxrl.simulation.rollouts import initial_carry
from jaxrl.statistics.metrics import Metrics

if TYPE_CHECKING:
    from jaxrl.agents.algorithm import Algorithm

State = TypeVar("State", bound=AgentState)


@record
class View:
    """What one instance, or one player, has to act on."""

    observation: Any
    mask: Any  # bool[actions]; `None` for continuous actions, or without `use_mask`
    row: jax.Array  # int32[]: its place among the rows of all devices
    env_state: Any  # for planners; `None` in a game of several players


@record
class Step(Transition):
    """One vector step, with a row for each instance or player.

    `extras` are those of `explore`. `valid` is `None` with one player, where every row is valid.
    The masks are the environment's, whatever `use_mask` says.
    """

    snapshot: Any = None  # what `envs.look` turns into the observation and the mask
    next_snapshot: Any = None
    carry: Any = None  # the one that `explore` was given
    next_carry: Any = None  # after the reward, and before any reset


def collect(algorithm: "Algorithm", key: jax.Array, state: State) -> tuple[State, Any, Metrics]:
    """Takes `algorithm.rollout_length` vector steps.

    Returns:
        The state, what `algorithm.record` kept of each step as `[time, rows]`, and metrics.
    """
    held = state.normalizer if algorithm.holds_normalizer else None
    keys = fold(key, jnp.arange(algorithm.rollout_length))
    state, (rollout, steps) = scan_packed(functools.partial(_step, algorithm, held), state, keys)
    monitor, metrics = state.monitor.update(steps, algorithm.env.action_space)
    return replace(state, monitor=monitor), rollout, metrics


def _step(algorithm: "Algorithm", held: Any, state: State, key: jax.Array) -> tuple[State, Any]:
    envs, is_alone = algorithm.envs, not isinstance(algorithm.env, MultiPlayerEnv)
    rows, observations = envs.row_ids(state.envs), envs.observe(state.envs)
    masks = algorithm.mask(envs.action_mask(state.envs))
    views = View(observations, masks, rows, state.envs.env_state if is_alone else None)
    acting = replace(state, normalizer=held or state.normalizer)
    explore = jax.vmap(functools.partial(algorithm.explore, acting))
    carry, actions, extras = explore(fold(key, rows), state.carry, views)

    env_states, moved = envs.advance(state.envs, actions)
    if carry is not None:
        carry = jax.vmap(algorithm.observe_reward)(carry, moved.reward)
    step = replace(
        Step(**vars(moved)),
        observation=observations,
        next_observation=jax.vmap(envs.look, axis_size=len(rows))(moved.next_observation)[0],
        valid=None if is_alone else moved.valid,
        extras=extras,
        snapshot=moved.observation,
        next_snapshot=moved.next_observation,
        carry=state.carry,
        next_carry=carry,
    )

    normalizer = state.normalizer
    if normalizer is not None:
        encoded = spaces.encode(algorithm.env.observation_space, observations)
        normalizer = normalizer.update(encoded, moved.valid)
    state = replace(
        state,
        envs=env_states,
        clock=state.clock.tick(algorithm.num_envs),
        carry=select(moved.done | ~moved.valid, initial_carry(algorithm, len(rows)), carry),
        normalizer=held or normalizer,
    )
    state, kept = algorithm.record(state, step)
    return replace(state, normalizer=normalizer), (kept, monitored(step))
