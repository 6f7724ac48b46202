"""A whole run as one pure function."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl._checks.fields import INT32_MAX, Count, Interval, Steps, check
from jaxrl._compute.platforms import DETERMINISTIC, WIDE_VECTORS
from jaxrl._trees import is_known, named_leaves, select
from jaxrl.agents.base import Agent, AgentPolicy
from jaxrl.core.host import HostEnv, require_pure
from jaxrl.core.seeds import Seeds
from jaxrl.simulation.evaluation import (
    CURVE_EPISODES,
    curve_key,
    name_scores,
    play_round,
    sees_hidden_state,
    step_limit,
)
from jaxrl.statistics.counter import Clock, Counter, reschedule
from jaxrl.statistics.moments import Moments
from jaxrl.training import loop
from jaxrl.training.host_run import run_rows
from jaxrl.training.progress_bar import ProgressBar
from jaxrl.training.sharding import across_devices

Rows = dict[str, jax.Array]


def train(
    key: jax.Array | Seeds,
    agent: Agent,
    total_steps: int,
    num_logs: int = 100,
    *,
    mesh: Mesh | None = None,
    state: Any = None,
    eval_every: int = 0,
    eval_episodes: int = CURVE_EPISODES,
    progress: bool = False,
    deterministic: bool = True,
) -> tuple[Any, Rows]:
    """Trains `agent` from `key`, as one compiled scan.

    It is a pure function: `vmap` it over keys for several seeds, or over an agent's leaves for a
    sweep. Under `jit`, all arguments but `key`, `agent` and `state` are static.

    On a Gymnasium environment it is a loop in Python, which cannot be under `jit` or `vmap`. Going
    on from a `state` then starts new episodes.

    Args:
        total_steps: Environment transitions, rounded up to whole iterations of the agent.
        num_logs: Rows of metrics, evenly spaced. A run of fewer iterations has a row for each.
        mesh: Devices that share the environments and replay. The agent's sizes stay global.
        state: One to go on from, for `total_steps` more. Schedules that would end before that are
            stretched to the new end. `key` then seeds only the evaluations.
        eval_every: Steps between evaluations of the policy, which change no training; 0 for none.
            Each comes at the end of a row, and the last row has one.
        eval_episodes: In each of those, all played at once.
        progress: Whether to draw a bar on standard error, from a callback at each row.
        deterministic: Whether to compile for the same bits every time, at some cost in speed.
            Inside a `jit` or a `scan` only the outermost `jax.jit` can ask for that, so give it
            `compiler_options={"xla_gpu_deterministic_ops": True}`.

    Returns:
        The agent's final state, and a dict of metrics with an entry for each row. `step` is where a
        row ends: int32, or float32 in a run that is too long for that or goes on from a state. The
        `eval_` entries are NaN in a row without an evaluation, and once training has diverged or
        the policy gives NaN; `eval_unfinished` counts the episodes that were cut. The others
        summarise the steps since the row before, and are NaN where there was nothing to average.
    """
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be a jaxrl.Agent, got {agent!r}")
    if not isinstance(mesh, Mesh | None):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, got {mesh!r}")
    if state is None and agent.needs_recorded:
        raise ValueError(
            "state must be given to an offline agent: agent.add_recorded(agent.init(key, "
            "total_steps), transitions)"
        )
    agent.check_run(check("total_steps", Steps, total_steps))
    is_deterministic = check("deterministic", bool, deterministic) and not _is_inside_a_program()
    function = _compiled(is_deterministic)
    if isinstance(agent.env, HostEnv):
        if _is_inside_a_program() or not is_known(key, agent, state):
            require_pure(agent.env, "train, under jit or vmap,", "for several seeds, use jaxrl.run")
        facts = agent.env.host_facts
        least = facts.truncates_after * agent.num_envs if facts.stacked_frames > 1 else 0
        if state is not None and check("total_steps", Steps, total_steps) < least:
            raise ValueError(
                f"total_steps must be at least {least} to go on from a state, since replay keeps "
                "room for the first frames of only so many episodes"
            )
        function = functools.partial(_train, host_options=_options(is_deterministic))
    result: tuple[Any, Rows] = function(
        Seeds.of(key),
        agent,
        state,
        check("total_steps", Steps, total_steps),
        check("num_logs", Count, num_logs),
        mesh,
        check("eval_every", Interval, eval_every),
        check("eval_episodes", Count, eval_episodes),
        check("progress", bool, progress),
    )
    return result


@functools.cache
def _compiled(deterministic: bool) -> Any:
    return jax.jit(_train, static_argnums=range(3, 9), compiler_options=_options(deterministic))


def _options(deterministic: bool) -> dict[str, Any] | None:
    return DETERMINISTIC | WIDE_VECTORS if deterministic else None


def _is_inside_a_program() -> bool:
    """As under `jit` or `scan`, which record even an operation on constants. `vmap` does not."""
    return not is_known(jnp.logical_not(np.False_))


def _train(
    seeds: Seeds,
    agent: Agent,
    state: Any,
    total_steps: int,
    num_logs: int,
    mesh: Mesh | None,
    eval_every: int,
    eval_episodes: int,
    shows_progress: bool,
    host_options: dict[str, Any] | None = None,
) -> tuple[Any, Rows]:
    stride = agent.steps_per_iteration
    num_logs = min(num_logs, -(-total_steps // stride))
    ends = np.array([-(-total_steps * row // (num_logs * stride)) for row in range(num_logs + 1)])
    if np.diff(ends).max() > INT32_MAX:
        raise ValueError(f"num_logs must leave under 2**31 iterations to a row, got {num_logs}")
    steps, done = ends * stride, Counter.of(0)
    is_host = isinstance(agent.env, HostEnv)  # this is then not under jit
    if state is None:
        start = jax.jit(loop.start, static_argnums=(2, 3), compiler_options=host_options)
        first = (start if is_host else loop.start)(agent, seeds, total_steps, mesh)
    else:
        _require_own_state(agent, seeds, state)
        done = _steps_taken(state)
        first = loop.go_on(agent, _stretched(state, total_steps, stride), mesh)
    advance = across_devices(loop.advance_and_log, mesh)
    bar = ProgressBar(steps[1:].tolist()) if shows_progress else None

    def one_row(progress: loop.Progress, plan: tuple[Any, ...]) -> tuple[loop.Progress, Rows]:
        index, iterations, step, is_due = plan
        progress, row = advance(agent, progress, iterations)
        if eval_every:
            key = curve_key(seeds.env, done + step)
            scores = _evaluate_if(is_due, key, agent.policy(progress.state), eval_episodes)
            row |= {name: jnp.where(progress.diverged, jnp.nan, x) for name, x in scores.items()}
        if bar is not None:
            bar.show(index, row, progress.diverged)
        return progress, row

    is_due = np.diff(steps // (eval_every or 1)) > 0
    is_due[-1] = True
    counters = Counter(*(jnp.asarray(x.astype(np.uint32)) for x in np.divmod(steps[1:], 2**32)))
    if is_host:
        each = zip(range(num_logs), np.diff(ends), int(done) + steps[1:], is_due, strict=True)
        own = first if state is None else jax.tree.map(jnp.copy, first)  # it is consumed
        scoring = seeds.env, eval_episodes if eval_every else 0
        last, rows = run_rows(agent, own, each, *scoring, mesh, bar, host_options)
    else:
        plans = jnp.arange(num_logs), jnp.asarray(np.diff(ends), jnp.int32), counters, is_due
        last, rows = jax.lax.scan(one_row, first, plans)
    fits = state is None and steps[-1] <= INT32_MAX
    step = counters.low.astype(jnp.int32) if fits else (done + counters).to_float()
    return last.state, {"step": step, **rows}


def _steps_taken(state: Any) -> Counter:
    """By the outermost `Clock` in `state`, or 0 if it has none."""
    nodes = jax.tree.leaves_with_path(state, is_leaf=lambda node: isinstance(node, Clock))
    clocks = [(len(path), node.steps) for path, node in nodes if isinstance(node, Clock)]
    return min(clocks, key=lambda found: found[0])[1] if clocks else Counter.of(0)


def _stretched(state: Any, more_steps: int, stride: int) -> Any:
    """An end within the last iteration stays, so that rounding up to iterations moves none."""

    def total(clock: Clock) -> Counter:
        end = clock.steps + more_steps
        return select(end < clock.total + stride, clock.total, end)

    return reschedule(state, total)


def _evaluate_if(is_due: jax.Array, key: jax.Array, policy: AgentPolicy, episodes: int) -> Rows:
    @jax.jit
    def evaluate(key: jax.Array, policy: AgentPolicy) -> Rows:
        played = play_round(key, policy.env, policy, jnp.arange(episodes), step_limit(policy.env))
        moments = {name: Moments.of(*column) for name, column in played.columns.items()}
        scores = name_scores(policy.env, moments)
        scores["eval_unfinished"] = played.unfinished.sum(dtype=jnp.float32)
        if sees_hidden_state(policy, policy.env):
            scores["eval_hidden_state"] = jnp.float32(1)
        return {name: jnp.where(played.saw_nan, jnp.nan, x) for name, x in scores.items()}

    blank = dict.fromkeys(jax.eval_shape(evaluate, key, policy), jnp.float32(jnp.nan))
    # `is_due` is the same for all mapped seeds, so this stays a branch under `vmap`.
    scores: Rows = jax.lax.cond(is_due, evaluate, lambda *_: blank, key, policy)
    return scores


def _require_own_state(agent: Agent, seeds: Seeds, state: Any) -> None:
    wanted, given = (
        {name: jnp.shape(leaf) for name, leaf in named_leaves(tree).items()}
        for tree in (jax.eval_shape(agent.init, seeds), state)
    )
    for name in wanted | given:
        if wanted.get(name) != given.get(name):
            raise ValueError(
                f"state must be one of this agent's, but its {name or 'whole'} is "
                f"{given.get(name, 'missing')} where the agent has {wanted.get(name, 'none')}; "
                "go on with several seeds' states under vmap"
            )
