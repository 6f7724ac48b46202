"""The training loop."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl.agents.base import Agent
from jaxrl.core.description import record
from jaxrl.core.fields import INT32_MAX, Count, Steps, check
from jaxrl.core.seeds import Seeds
from jaxrl.core.statistics.counter import Counter
from jaxrl.core.statistics.metrics import Metrics, Tally
from jaxrl.core.trees import select, strengthen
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
    state = strengthen(agent.init(Seeds.of(key), total_steps))

    def first_tally(agent: Agent, progress: dict[str, Any]) -> tuple[Any, Tally]:
        return progress, Tally.of(_step(agent, progress["state"])[1])

    shapes = jax.eval_shape(across_devices(first_tally, mesh), agent, {"state": state})[1]
    tally = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    return Progress(state, tally, Counter.of(0), jnp.zeros((), bool))


def advance(agent: Agent, progress: Progress, iterations: jax.Array) -> Progress:
    """Takes `iterations` steps of the agent.

    The count is data, so one compiled program serves every way of cutting a run into chunks, and
    no result can depend on the cuts.
    """

    def iterate(_: jax.Array, progress: Progress) -> Progress:
        state, metrics = _step(agent, progress.state)
        tally = progress.tally.add(metrics)
        diverged = progress.diverged | ~_is_finite(tally.losses())
        return Progress(state, tally, progress.finite_iterations + ~diverged, diverged)

    progress = jax.lax.fori_loop(jnp.int32(0), iterations, iterate, progress)
    # The last update may have ruined the parameters, which only the next loss would show.
    finite = _is_finite(agent.weights(progress.state))
    return replace(progress, diverged=progress.diverged | ~finite)


def _is_finite(tree: Any) -> jax.Array:
    leaves = [x.ravel() for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0), *leaves])).all()


def advance_and_log(
    agent: Agent, progress: Progress, iterations: jax.Array, close_row: Any = True
) -> tuple[Progress, dict[str, jax.Array]]:
    """Also returns the metrics since the last row. With `close_row`, the next row starts here."""
    progress = advance(agent, progress, iterations)
    tally = select(jnp.asarray(close_row), progress.tally.cleared(), progress.tally)
    return replace(progress, tally=tally), progress.tally.as_row()


def train(
    key: jax.Array | Seeds,
    agent: Agent,
    total_steps: int,
    num_logs: int = 100,
    *,
    mesh: Mesh | None = None,
) -> tuple[Any, dict[str, jax.Array]]:
    """Trains `agent` from `key`, as one compiled scan.

    It is a pure function: `vmap` it over keys for several seeds, or over an agent's leaves for a
    sweep. Under `jit`, `total_steps` and `num_logs` are static.

    Args:
        total_steps: Environment transitions, rounded up to whole iterations of the agent.
        num_logs: Rows of metrics, evenly spaced.
        mesh: Devices that share the environments and replay. The agent's sizes stay global.

    Returns:
        The agent's final state, and a dict of metrics with `num_logs` rows each. `step` is where a
        row ends: int32, or float32 in a run too long for that. The others summarise the steps
        since the row before, and are NaN where there was nothing to average.
    """
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be a jaxrl.Agent, got {agent!r}")
    if not isinstance(mesh, Mesh | None):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, got {mesh!r}")
    total_steps = check("total_steps", Steps, total_steps)
    num_logs = check("num_logs", Count, num_logs)
    result: tuple[Any, dict[str, jax.Array]] = _train(
        Seeds.of(key), agent, total_steps, num_logs, mesh
    )
    return result


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _train(
    seeds: Seeds, agent: Agent, total_steps: int, num_logs: int, mesh: Mesh | None
) -> tuple[Any, dict[str, jax.Array]]:
    stride = agent.steps_per_iteration
    ends = np.array([-(-total_steps * row // (num_logs * stride)) for row in range(num_logs + 1)])
    if np.diff(ends).max() > INT32_MAX:
        raise ValueError(f"num_logs must leave under 2**31 iterations to a row, got {num_logs}")

    def scan_rows(agent: Agent, progress: Progress) -> Any:
        iterations = jnp.asarray(np.diff(ends), jnp.int32)
        return jax.lax.scan(functools.partial(advance_and_log, agent), progress, iterations)

    progress, rows = across_devices(scan_rows, mesh)(agent, start(agent, seeds, total_steps, mesh))
    steps = ends[1:] * stride
    step = jnp.asarray(steps.astype(np.int32 if steps[-1] <= INT32_MAX else np.float32))
    return progress.state, {"step": step, **rows}
