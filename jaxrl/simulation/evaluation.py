"""Plays a fixed number of whole episodes."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.description import record
from jaxrl.core.env import Env, MultiPlayerEnv
from jaxrl.core.fields import Count, check
from jaxrl.core.seeds import as_key, instance_keys, stream
from jaxrl.core.statistics.moments import Moments
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import Policy, act, initial_carry
from jaxrl.simulation.statistics import Episodes, Summary
from jaxrl.simulation.vector import VectorEnv, VectorState

MAX_EPISODE_STEPS = 10_000
_DEFAULT_NUM_ENVS = 1024


@record
class Evaluation:
    """With several players, `returns` and `lengths` have a second axis, of players."""

    returns: jax.Array  # float32[episodes], undiscounted
    lengths: jax.Array  # int32[episodes]
    unfinished: jax.Array  # bool[episodes]: cut at `max_steps`, and counted as they stood
    final_states: Any  # the environment's, one for each episode
    summary: Summary


@record
class Recording:
    """The start of one episode, as the environment's states."""

    states: Any  # leaves [frames, ...]
    length: jax.Array  # int32[]: how many of those are real


def evaluate(
    key: jax.Array,
    env: Env,
    policy: Policy,
    num_episodes: int,
    *,
    num_envs: int | None = None,
    max_steps: int = MAX_EPISODE_STEPS,
) -> Evaluation:
    """Plays `num_episodes` episodes, each to its end, so that short ones are not favoured.

    Args:
        num_envs: How many play at once; by default all, up to 1,024. Instance `i` plays a quota of
            `(num_episodes + i) // num_envs`. Starts and dynamics do not depend on it.
        max_steps: Ends an episode that the environment does not.
    """
    return evaluate_and_record(key, env, policy, num_episodes, 0, num_envs, max_steps)[0]


def evaluate_and_record(
    key: jax.Array,
    env: Env,
    policy: Policy,
    num_episodes: int,
    frames: int,
    num_envs: int | None = None,
    max_steps: int = MAX_EPISODE_STEPS,
) -> tuple[Evaluation, Recording]:
    """`evaluate`, and up to `frames` states of its last episode."""
    num_episodes = check("num_episodes", Count, num_episodes)
    max_steps = check("max_steps", Count, max_steps)
    num_envs = _DEFAULT_NUM_ENVS if num_envs is None else check("num_envs", Count, num_envs)
    num_envs = min(num_envs, num_episodes)
    batch = PlayerBatch(VectorEnv(env, num_envs, auto_reset="off"))
    env_key, policy_key = stream(as_key(key), "env"), stream(as_key(key), "policy")

    def record_frame(recording: Recording, step: Any, state: VectorState, is_new: Any) -> Recording:
        if not frames:
            return recording
        index = jnp.where(is_new, step, frames)
        states = jax.tree.map(
            lambda stored, rows: stored.at[index].set(rows[-1], mode="drop"),
            recording.states,
            state.env_state,
        )
        return Recording(
            states, jnp.where(index < frames, step + 1, recording.length).astype(jnp.int32)
        )

    def play_round(
        recording: Recording, episode_ids: jax.Array
    ) -> tuple[Recording, tuple[Any, ...]]:
        round_key = jax.random.fold_in(policy_key, episode_ids[-1])

        def is_running(loop: tuple[Any, ...]) -> Any:
            step, state = loop[:2]
            return (step < max_steps) & ~jnp.all(state.done)

        def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            step, before, carry, episodes, rewards, recording = loop
            step_key = jax.random.fold_in(round_key, step)
            state, carry, transition = act(step_key, batch, policy, before, carry)
            rewards = rewards.merge(Moments.of(transition.reward, transition.valid))
            recording = record_frame(recording, step + 1, state, ~before.done[-1])
            return step + 1, state, carry, episodes.extend(transition), rewards, recording

        state = batch.reset(instance_keys(env_key, jnp.maximum(episode_ids, 0)))
        state = replace(state, done=episode_ids < 0)
        rows = batch.num_rows
        start = (0, state, initial_carry(policy, rows), Episodes.start(rows), Moments.empty())
        _, state, _, episodes, rewards, recording = jax.lax.while_loop(
            is_running, step, (*start, record_frame(recording, 0, state, True))
        )
        if isinstance(env, MultiPlayerEnv):
            episodes = jax.tree.map(lambda leaf: leaf.reshape(num_envs, -1), episodes)
        return recording, (episodes, ~state.done, state.env_state, rewards)

    # Negative ids fill up the first round, and sit it out.
    idle = -num_episodes % num_envs
    shapes = jax.eval_shape(batch.reset, env_key).env_state if frames else None
    blank = jax.tree.map(lambda leaf: jnp.zeros((frames, *leaf.shape[1:]), leaf.dtype), shapes)
    recording, (*results, rewards) = jax.lax.scan(
        play_round,
        Recording(blank, jnp.int32(0)),
        jnp.arange(-idle, num_episodes).reshape(-1, num_envs),
    )
    episodes, unfinished, final_states = jax.tree.map(
        lambda leaf: jax.lax.collapse(leaf, 0, 2)[idle:], results
    )
    played = episodes.lengths > 0
    summary = Summary(
        rewards.merge_axis(),
        Moments.of(episodes.returns, played),
        Moments.of(episodes.lengths, played),
    )
    return Evaluation(
        episodes.returns, episodes.lengths, unfinished, final_states, summary
    ), recording
