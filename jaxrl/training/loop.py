"""The training loop."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxrl._trees import select, strengthen
from jaxrl.agents.base import Agent
from jaxrl.core.description import record
from jaxrl.core.env import with_overall_totals
from jaxrl.core.seeds import Seeds
from jaxrl.statistics.counter import Counter
from jaxrl.statistics.metrics import Metrics, Tally
from jaxrl.training.sharding import across_devices


@record
class Progress:
    """An agent's state, and what the loop keeps beside it."""

    state: Any
    tally: Tally
    finite_iterations: Counter  # those before the first whose loss was not finite
    diverged: jax.Array  # bool[]: whether there was such a loss


@jax.jit
def _step(agent: Agent, state: Any) -> tuple[Any, Metrics]:
    """Jitted, so that finding the metrics' shapes and building the loop share one trace."""
    return agent.step(state)


def start(
    agent: Agent, key: jax.Array | Seeds, total_steps: int, mesh: Mesh | None = None
) -> Progress:
    """`mesh` is the one that `advance` will run over, which then needs no trace of its own."""
    return go_on(agent, agent.init(Seeds.of(key), total_steps), mesh)


def go_on(agent: Agent, state: Any, mesh: Mesh | None = None) -> Progress:
    """As `start`, from a state."""
    state = strengthen(state)

    def first_tally(agent: Agent, progress: dict[str, Any]) -> tuple[Any, Tally]:
        return progress, Tally.of(_step(agent, progress["state"])[1], agent.latest_metrics)

    shapes = jax.eval_shape(across_devices(first_tally, mesh), agent, {"state": state})[1]
    tally = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    return Progress(state, tally, Counter.of(0), jnp.zeros((), bool))


def advance(agent: Agent, progress: Progress, iterations: jax.Array) -> Progress:
    """Takes `iterations` steps of the agent.

    The count is data, so one compiled program serves every way of cutting a run into chunks, and
    no result can depend on the cuts.
    """

    def iterate(_: jax.Array, progress: Progress) -> Progress:
        return after_iteration(progress, *_step(agent, progress.state))

    return checked(agent, jax.lax.fori_loop(jnp.int32(0), iterations, iterate, progress))


def after_iteration(progress: Progress, state: Any, metrics: Metrics) -> Progress:
    tally = progress.tally.add(metrics)
    diverged = progress.diverged | ~_is_finite(tally.losses())
    return Progress(state, tally, progress.finite_iterations + ~diverged, diverged)


def checked(agent: Agent, progress: Progress) -> Progress:
    """The last update may have ruined the parameters, which only the next loss would show."""
    finite = _is_finite(agent.weights(progress.state))
    return replace(progress, diverged=progress.diverged | ~finite)


def _is_finite(tree: Any) -> jax.Array:
    leaves = [x.ravel() for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0), *leaves])).all()


def advance_and_log(
    agent: Agent, progress: Progress, iterations: jax.Array, close_row: Any = True
) -> tuple[Progress, dict[str, jax.Array]]:
    """Also returns the metrics since the last row. With `close_row`, the next row starts here."""
    return logged(agent, advance(agent, progress, iterations), close_row)


def logged(
    agent: Agent, progress: Progress, close_row: Any
) -> tuple[Progress, dict[str, jax.Array]]:
    tally = select(jnp.asarray(close_row), progress.tally.cleared(), progress.tally)
    row = with_overall_totals(agent.env, progress.tally.as_row(), "episode_{}")
    return replace(progress, tally=tally), row
