"""`jaxrl.train` on a host environment."""

import contextlib
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl._trees import stack
from jaxrl.agents.base import Agent
from jaxrl.core.host import HostEnv
from jaxrl.simulation.evaluation import curve_key
from jaxrl.statistics.counter import Counter
from jaxrl.training import sharding
from jaxrl.training.host_loop import HostLoop
from jaxrl.training.host_programs import Layout
from jaxrl.training.host_scorer import HostScorer
from jaxrl.training.loop import Progress
from jaxrl.training.progress_bar import ProgressBar
from jaxrl.training.scorer import Score

Rows = dict[str, jax.Array]


def run_rows(
    agent: Agent,
    first: Progress,
    plans: Iterable[tuple[Any, int, int, bool]],
    env_key: jax.Array,
    eval_episodes: int,
    mesh: Mesh | None,
    bar: ProgressBar | None,
    compiler_options: dict[str, Any] | None,
) -> tuple[Progress, Rows]:
    """Each of `plans` is a row's index, its iterations, its last step, and whether it is scored."""
    assert isinstance(agent.env, HostEnv)
    if eval_episodes and agent.env.host_facts.is_borrowed:
        raise ValueError(
            "eval_every needs instances beside those that train, which a vector environment "
            "cannot give; pass one environment in its place, and set num_envs"
        )
    mesh = sharding.env_mesh(mesh.devices) if mesh is not None and mesh.size > 1 else None
    shapes, mapped = jax.eval_shape(lambda x: x, first), [False] * len(jax.tree.leaves(agent))
    layout = Layout(agent, mapped, shapes, 1, mesh, compiler_options)
    places = jax.tree.unflatten(jax.tree.structure(first), map(layout.place, layout.specs()))
    scorer = HostScorer(agent.policy(first.state), eval_episodes, None, compiler_options)
    rows, scores = [], {}
    with contextlib.closing(HostLoop(layout)) as host:
        host.compile()
        progress, _ = host.open(jax.device_put(first, places) if mesh else first)
        for index, iterations, step, is_due in plans:
            progress, row = host.advance(progress, iterations, close_row=True)
            if eval_episodes and is_due:
                policy = jax.device_get(agent.policy(progress.state))
                score = scorer.score(curve_key(env_key, Counter.of(step)), policy, eval_episodes)
                scores[index] = _figures(score, has_diverged=bool(progress.diverged))
            if bar is not None:
                bar.show(index, row, progress.diverged)
            rows.append(row)
    for index, row in enumerate(rows if scores else ()):
        row |= scores.get(index) or dict.fromkeys(scores[max(scores)], np.float32(np.nan))
    return progress, jax.tree.map(jnp.asarray, stack(rows))


def _figures(score: Score, *, has_diverged: bool) -> dict[str, Any]:
    figures = score.figures | {"eval_unfinished": score.unfinished}
    is_void = has_diverged or score.error
    return {name: np.float32(np.nan if is_void or x is None else x) for name, x in figures.items()}
