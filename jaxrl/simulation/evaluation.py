"""Plays a fixed number of whole episodes.

Every score comes from `play_round`: that of `evaluate`, of a learning curve, of a run's end and of
`jaxrl eval`. Those that are logged get their names from `name_scores`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count, check
from jaxrl._trees import is_known, select, stack
from jaxrl.core.description import record
from jaxrl.core.env import (
    Env,
    MultiPlayerEnv,
    episode_limits,
    has_task_reward,
    total_names,
    with_overall_totals,
)
from jaxrl.core.host import HostEnv, require_pure
from jaxrl.core.seeds import as_key, instance_keys, stream
from jaxrl.core.transition import Transition
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.host.accepting import converted
from jaxrl.simulation.host_play import Player
from jaxrl.simulation.opponents import Seating, Table, fixed_opponents
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import Policy, act, initial_carry
from jaxrl.simulation.statistics import Episodes, EvaluationSummary
from jaxrl.simulation.vector import VectorEnv, VectorState
from jaxrl.statistics.counter import Counter
from jaxrl.statistics.moments import Moments

MAX_EPISODE_STEPS = 10_000
DEFAULT_NUM_ENVS = 1024
CURVE_EPISODES = 32
"""In an evaluation during training, by default."""

_HOST_NUM_ENVS = 8

Column = tuple[jax.Array, jax.Array]
"""A value for each row, and whether it counts."""


@record
class Evaluation:
    """With several players, `returns` and `lengths` have a second axis, of players."""

    returns: jax.Array  # float32[episodes], undiscounted
    lengths: jax.Array  # int32[episodes]
    unfinished: jax.Array  # bool[episodes]: cut at `max_steps`, and counted as they stood
    final_states: Any  # the environment's, one for each episode
    summary: EvaluationSummary
    task_returns: Any = None  # as `returns`, by the task's own rewards if a wrapper changes them

    @property
    def saw_nan(self) -> jax.Array:
        """bool[]: whether an action, or any of the policy's extras, was NaN."""
        return self.summary.failed_rounds > 0

    @property
    def saw_hidden_state(self) -> bool:
        """Whether the policy searched through state that the observation may hide."""
        return self.summary.saw_hidden_state


@record
class Recording:
    """The start of one episode, as the environment's states."""

    states: Any  # leaves [frames, ...]
    returns: jax.Array  # float32[frames]: the task's so far; with several players, the first one's
    length: jax.Array  # int32[]: how many of those are real


@record
class Round:
    """One episode of each instance. With several players, `episodes` has an axis of them too."""

    episodes: Episodes
    task_returns: Any  # float32[instances]: by `info["task_reward"]`; `None` if there is none
    totals: dict[str, Column]  # `info["totals"]` at the last step
    unfinished: jax.Array  # bool[instances]
    final_states: Any
    rewards: Moments
    saw_nan: jax.Array  # bool[]: in an action or in the policy's extras
    recording: Recording  # of the last instance
    leads: Any = None  # float32[instances], in a game of turns: the return less the players' mean

    @property
    def columns(self) -> dict[str, Column]:
        """What is reported of each episode, a row for each player. Idle rows do not count."""
        columns = {"return": self.episodes.returns.ravel(), "length": self.episodes.lengths.ravel()}
        columns |= {} if self.task_returns is None else {"task_return": self.task_returns}
        return self.totals | {name: (x, columns["length"] > 0) for name, x in columns.items()}


def evaluate(
    key: jax.Array,
    env: Env,
    policy: Policy,
    num_episodes: int,
    *,
    num_envs: int | None = None,
    max_steps: int | None = None,
) -> Evaluation:
    """Plays `num_episodes` episodes, each to its end, so that short ones are not favoured.

    In a game of turns the policy takes each seat in turn, against the fixed opponents of `match`.

    Args:
        env: It may be Gymnasium's too, outside `jit`.
        num_envs: How many play at once; by default all, up to 1,024, or 8 on the host. Starts and
            dynamics do not depend on it.
        max_steps: Ends an episode that the environment does not. By default 10,000, or the
            environment's own limit if that is higher.
    """
    env = converted(env)
    num_episodes = check("num_episodes", Count, num_episodes)
    limit = step_limit(env) if max_steps is None else check("max_steps", Count, max_steps)
    most = _HOST_NUM_ENVS if isinstance(env, HostEnv) else DEFAULT_NUM_ENVS
    num_envs = min(most if num_envs is None else check("num_envs", Count, num_envs), num_episodes)
    play = _play_on_host if isinstance(env, HostEnv) else _play_rounds
    results, rewards, saw_nan = play(key, env, policy, num_episodes, num_envs, limit)
    episodes, task_returns, unfinished, final_states = results
    played = episodes.lengths > 0
    summary = EvaluationSummary(
        rewards.merge_axis(),
        Moments.of(episodes.returns, played),
        Moments.of(episodes.lengths, played),
        task_return=None if task_returns is None else Moments.of(task_returns, played),
        unfinished=unfinished.sum(dtype=jnp.int32),
        failed_rounds=saw_nan.sum(dtype=jnp.int32),
        saw_hidden_state=sees_hidden_state(policy, env),
    )
    own = episodes.returns if task_returns is None else task_returns
    return Evaluation(episodes.returns, episodes.lengths, unfinished, final_states, summary, own)


def _play_rounds(
    key: jax.Array, env: Env, policy: Policy, num_episodes: int, num_envs: int, limit: Any
) -> tuple[Any, Moments, jax.Array]:
    """What there is of each episode; and of each round, its rewards and whether it saw NaN."""

    def play(episode_ids: jax.Array) -> tuple[Any, ...]:
        played = play_round(key, env, policy, episode_ids, limit)
        each = played.episodes, played.task_returns, played.unfinished, played.final_states
        return each, played.rewards, played.saw_nan

    idle = -num_episodes % num_envs
    rounds = jnp.arange(-idle, num_episodes).reshape(-1, num_envs)
    results, rewards, saw_nan = jax.lax.map(play, rounds)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[idle:], results), rewards, saw_nan


def _play_on_host(
    key: jax.Array, env: HostEnv, policy: Policy, num_episodes: int, num_envs: int, limit: Any
) -> tuple[Any, Moments, jax.Array]:
    if not is_known(key, policy, limit):
        require_pure(env, "evaluate, under jit or vmap,", "call it outside them")
    facts, each, rewards, saw_nan = env.host_facts, [], [], []
    width = facts.num_envs or num_envs
    for games in Player(env, policy).episodes(as_key(key), policy, num_episodes, width, int(limit)):
        episodes = Episodes(games.returns, games.lengths)  # type: ignore[arg-type]
        task_returns = games.task_returns if facts.changes_rewards else None
        each.append((episodes, task_returns, games.running, games.state))
        rewards.append(Moments.of(jnp.asarray(np.concatenate(games.rewards))))
        saw_nan.append(games.saw_nan)
    results = jax.tree.map(lambda *rows: jnp.asarray(np.concatenate(rows)[:num_episodes]), *each)
    return results, jax.tree.map(jnp.asarray, stack(rewards)), jnp.array(saw_nan)


class Spread(Protocol):
    """The moments of a column, on the device or on the host."""

    @property
    def mean(self) -> Any: ...

    @property
    def std(self) -> Any: ...


def name_scores(env: Env, columns: Mapping[str, Spread]) -> dict[str, Any]:
    """The `eval_` figures of logs and results, from the moments of each of `Round.columns`."""
    scores = {}
    for name in ("return", "task_return"):
        if name in columns:
            scores[f"eval_{name}_mean"] = columns[name].mean
            scores[f"eval_{name}_std"] = columns[name].std
    scores |= {f"eval_{name}_mean": column.mean for name, column in columns.items()}
    return with_overall_totals(env, scores, "eval_{}_mean")


def sees_hidden_state(policy: object, env: Env) -> bool:
    """Whether `policy` plans from states of which `env`, or its own model, may hide a part."""
    if not hasattr(policy, "plan"):
        return False
    return not env.fully_observed or getattr(policy, "sees_hidden_state", False)


def curve_key(env_key: jax.Array, step: Counter) -> jax.Array:
    """That of the evaluation at `step` of training. No other evaluation has its episodes."""
    return jax.random.fold_in(jax.random.fold_in(stream(env_key, "curve"), step.high), step.low)


def step_limit(env: Env) -> Any:
    """The steps after which evaluation cuts an episode, unless it is told otherwise."""
    on_host = [env.host_facts.episode_limit] if isinstance(env, HostEnv) else []
    return jnp.array([MAX_EPISODE_STEPS, *episode_limits(env), *on_host]).max()


def play_round(
    key: jax.Array,
    env: Env,
    policy: Any,
    episode_ids: jax.Array,
    max_steps: Any,
    frames: int = 0,
) -> Round:
    """Plays the episodes of those ids at once, and records `frames` states of the last.

    An instance with a negative id sits the round out. In a game of turns the policy plays the fixed
    opponents, unless it is a `Table` already.
    """
    if isinstance(env, TurnBasedEnv) and not isinstance(policy, Table):
        policy = Table(env, policy, fixed_opponents(env))
    batch = PlayerBatch(VectorEnv(env, len(episode_ids), auto_reset="off"))
    round_key = jax.random.fold_in(stream(as_key(key), "policy"), episode_ids[-1])
    state = batch.reset(instance_keys(stream(as_key(key), "env"), jnp.maximum(episode_ids, 0)))
    state, rows = replace(state, done=episode_ids < 0), batch.num_rows
    first_carry = initial_carry(policy, rows)
    if isinstance(policy, Table):
        first_carry = jax.vmap(policy.seat)(episode_ids, state.env_state)

    def is_running(loop: tuple[Any, ...]) -> Any:
        return (loop[0] < max_steps) & ~jnp.all(loop[1].done)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        count, before, carry, so_far = loop
        step_key = jax.random.fold_in(round_key, count)
        state, carry, transition = act(step_key, batch, policy, before, carry)
        if (turn := transition.turn) is not None:
            own = turn.rewards[jnp.arange(rows), first_carry.player]
            transition = replace(transition, reward=own)
            so_far = replace(so_far, leads=so_far.leads + own - turn.rewards.mean(axis=1))
        valid, task_returns = transition.valid, so_far.task_returns
        if task_returns is not None:
            task_returns += jnp.where(valid, transition.info["task_reward"], 0)
        so_far = replace(
            so_far,
            episodes=so_far.episodes.extend(transition),
            task_returns=task_returns,
            totals=select(valid, {x: _total(transition, x) for x in so_far.totals}, so_far.totals),
            rewards=so_far.rewards.merge(Moments.of(transition.reward, valid)),
            saw_nan=so_far.saw_nan | _has_nan((transition.action, transition.extras), valid),
        )
        score = (so_far.episodes.returns if task_returns is None else task_returns)[
            -batch.num_players
        ]
        recording = _with_frame(so_far.recording, count + 1, state, score, ~before.done[-1])
        return count + 1, state, carry, replace(so_far, recording=recording)

    blank = jax.tree.map(
        lambda leaf: jnp.zeros((frames, *leaf.shape[1:]), leaf.dtype),
        state.env_state if frames else None,
    )
    recording = Recording(blank, jnp.zeros(frames, jnp.float32), jnp.int32(0))
    first = Round(
        episodes=Episodes.start(rows),
        task_returns=jnp.zeros(rows, jnp.float32) if has_task_reward(env) else None,
        totals=dict.fromkeys(
            total_names(env), (jnp.zeros(rows, jnp.float32), jnp.zeros(rows, bool))
        ),
        unfinished=~state.done,
        final_states=None,
        rewards=Moments.empty(),
        saw_nan=jnp.zeros((), bool),
        recording=_with_frame(recording, 0, state, 0.0, True),
        leads=jnp.zeros(rows, jnp.float32) if isinstance(policy, Table) else None,
    )
    _, state, _, played = jax.lax.while_loop(is_running, step, (0, state, first_carry, first))
    episodes = played.episodes
    if isinstance(policy, Table):
        played = replace(played, totals=played.totals | _results(policy, first_carry, played))
    if isinstance(env, MultiPlayerEnv):
        episodes = jax.tree.map(lambda leaf: leaf.reshape(len(episode_ids), -1), episodes)
    return replace(played, episodes=episodes, unfinished=~state.done, final_states=state.env_state)


def _results(table: Table, seating: Seating, played: Round) -> dict[str, Column]:
    """Of games of turns: whether each was won, drawn or lost, and the returns by opponent."""
    counts, signs = played.episodes.lengths > 0, {"wins": 1, "draws": 0, "losses": -1}
    columns = {
        name: (jnp.float32(jnp.sign(played.leads) == x), counts) for name, x in signs.items()
    }
    for index, name in enumerate(table.opponents):
        against = played.episodes.returns, counts & (seating.opponent == index)
        columns[f"against_{name.replace('-', '_')}"] = against
    return columns


def _total(transition: Transition, name: str) -> Column:
    counts = transition.valid & transition.info.get("totals_valid", {}).get(name, True)
    return jnp.float32(transition.info["totals"][name]), counts


def _has_nan(rows: Any, valid: jax.Array) -> jax.Array:
    floats = [leaf for leaf in jax.tree.leaves(rows) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    found = [jnp.any(jnp.isnan(leaf).T & valid) for leaf in floats]
    return jnp.any(jnp.array(found, bool))


def _with_frame(
    recording: Recording, step: Any, state: VectorState, score: Any, is_new: Any
) -> Recording:
    if not (frames := len(recording.returns)):
        return recording
    index = jnp.where(is_new, step, frames)
    states = jax.tree.map(
        lambda stored, rows: stored.at[index].set(rows[-1], mode="drop"),
        recording.states,
        state.env_state,
    )
    length = jnp.where(index < frames, step + 1, recording.length).astype(jnp.int32)
    return Recording(states, recording.returns.at[index].set(score, mode="drop"), length)
