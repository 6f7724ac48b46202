"""An `Algorithm`'s iteration in three pure parts, between which the host steps the environments.

`begin`, then `proceed` for each step but the last, and `finish` do what `step` does, with the same
methods of the agent and the same keys.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._compute.hashing import fold
from jaxrl._trees import select, strengthen
from jaxrl.agents.algorithm import Algorithm
from jaxrl.core.description import record
from jaxrl.core.host import Arrival, HostEnv, HostState
from jaxrl.simulation.host import arrive, blank_arrival, outgoing
from jaxrl.simulation.rollouts import Decision, initial_carry
from jaxrl.statistics.metrics import Metrics


@record
class Rollout:
    """An iteration that is under way."""

    index: jax.Array  # int32[]: of the step whose actions are out
    decision: Decision  # of that step
    keys: jax.Array  # key[2]: for acting and for learning
    held: Any  # the normaliser as it was at the start, if the agent holds it
    steps: list[jax.Array]  # what is kept of each step but the last, as `[time, rows]`


def begin(agent: Algorithm, state: Any) -> tuple[Any, Rollout, jax.Array]:
    """Returns the state, the rollout and the first actions."""
    state, *keys = agent._split_keys(state)
    rollout = Rollout(jnp.int32(0), None, jnp.stack(keys), agent._held(state), [])  # type: ignore[arg-type]
    rollout, actions = _decide(agent, state, rollout)

    if length := agent.rollout_length - 1:
        blank = blank_arrival(_env(agent))
        arrival = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(actions), *x.shape)), blank)
        kept = jax.eval_shape(
            lambda *x: _distinct(_absorb(agent, *x)[1])[0], state, rollout, arrival
        )
        rollout = replace(rollout, steps=[jnp.zeros((length, *x.shape), x.dtype) for x in kept])
    return state, rollout, actions


def proceed(
    agent: Algorithm, state: Any, rollout: Rollout, arrival: Arrival
) -> tuple[Any, Rollout, jax.Array]:
    """Records a step, and returns as `begin` does."""
    state, kept = _absorb(agent, state, rollout, arrival)
    steps = [
        jax.lax.dynamic_update_index_in_dim(rows, leaf, rollout.index, 0)
        for rows, leaf in zip(rollout.steps, _distinct(kept)[0], strict=True)
    ]
    return state, *_decide(agent, state, replace(rollout, index=rollout.index + 1, steps=steps))


def finish(agent: Algorithm, state: Any, rollout: Rollout, arrival: Arrival) -> tuple[Any, Metrics]:
    """Records the last step, and learns."""
    state, kept = _absorb(agent, state, rollout, arrival)
    leaves, places = _distinct(kept)
    steps = [leaf[None] for leaf in leaves]
    if rollout.steps:
        steps = [jnp.concatenate(parts) for parts in zip(rollout.steps, steps, strict=True)]
    stacked = jax.tree.map(lambda place: steps[place], places)
    state, learned_from, acting = agent._summarize(state, *stacked)
    state, learning = agent._learn_from(rollout.keys[1], state, learned_from, rollout.held)
    return state, acting | learning


def enter(agent: Algorithm, state: Any, first: HostState, is_new: jax.Array) -> Any:
    """The state with the instances of `is_new`, bool[rows], at the start of an episode."""
    envs, monitor = state.envs, state.monitor
    running = envs.elapsed_step, monitor.episodes, monitor.task_returns
    elapsed_step, episodes, task_returns = select(
        is_new, jax.tree.map(jnp.zeros_like, running), running
    )
    env_state = select(is_new, first, envs.env_state)
    return replace(
        agent._drop_episodes(state, is_new),
        envs=replace(envs, env_state=env_state, elapsed_step=elapsed_step),
        monitor=replace(monitor, episodes=episodes, task_returns=task_returns),
        carry=select(is_new, initial_carry(agent, len(is_new)), state.carry),
    )


def _env(agent: Algorithm) -> HostEnv:
    assert isinstance(agent.env, HostEnv)
    return agent.env


def _decide(agent: Algorithm, state: Any, rollout: Rollout) -> tuple[Rollout, jax.Array]:
    decision = strengthen(agent._decide(fold(rollout.keys[0], rollout.index), state, rollout.held))
    masks = agent.envs.action_mask(state.envs)
    actions = outgoing(_env(agent), decision.actions, decision.extras, masks)
    # The state still has the observations.
    return replace(rollout, decision=replace(decision, observations=None)), actions


def _absorb(agent: Algorithm, state: Any, rollout: Rollout, arrival: Arrival) -> tuple[Any, Any]:
    decision = replace(rollout.decision, observations=agent.envs.observe(state.envs))
    envs, moved = arrive(_env(agent), state.envs, decision.actions, arrival)
    return agent._absorb(state, decision, envs, moved, rollout.held)


def _distinct(tree: Any) -> tuple[list[jax.Array], Any]:
    """Each array of `tree` once, and `tree` with their places. A successor is in a step twice."""
    arrays = {id(leaf): leaf for leaf in jax.tree.leaves(tree)}
    places = {identity: place for place, identity in enumerate(arrays)}
    return strengthen(list(arrays.values())), jax.tree.map(lambda leaf: places[id(leaf)], tree)
