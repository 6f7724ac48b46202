"""The metrics that every agent logs about its environments."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._compute import devices
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env
from jaxrl.core.transition import Transition
from jaxrl.simulation.statistics import Episodes, episode_columns, is_valid
from jaxrl.statistics.metrics import Metrics, moments_of_each

SCORE_WINDOW = 200

_READ = ("score", "totals", "totals_valid", "task_reward")


def monitored(step: Transition) -> Transition:
    """The parts of a step that a `Monitor` reads."""
    info = {name: x for name, x in (step.info or {}).items() if name in _READ}
    # The movers' rewards would add up to the winner's, whoever that is.
    reward = step.reward if step.turn is None else step.turn.rewards[..., 0]
    outcome = reward, step.terminated, step.truncated
    return Transition(None, step.action, *outcome, None, valid=step.valid, info=info)


@record
class Monitor:
    """Turns a stream of vector steps into metrics."""

    episodes: Episodes = per_env()
    scores: jax.Array  # float32[window]: the mean running score of the latest steps, newest first
    filled: jax.Array  # int32[]: how many of those are real
    # float32[rows]: the running returns by `info["task_reward"]`, if they are followed
    task_returns: Any = per_env(default=None)

    @staticmethod
    def start(rows: int, window: int = SCORE_WINDOW, *, task_returns: bool = False) -> "Monitor":
        """`task_returns` adds the metric `episode_task_return`, from `info["task_reward"]`."""
        returns = jnp.zeros(rows, jnp.float32) if task_returns else None
        return Monitor(Episodes.start(rows), jnp.zeros(window, jnp.float32), jnp.int32(0), returns)

    def update(self, steps: Transition, action_space: spaces.Space) -> tuple["Monitor", Metrics]:
        """Takes the next steps, of shape `[time, rows]`.

        The metrics are the fields of `Summary`; `action_frequencies`, for discrete actions;
        `episode_<name>` for each of `info["totals"]`; and `score`. That is RLOP's measure:
        `info["score"]`, with 0 at an episode's end, averaged over all environments and the window.
        It is NaN until the window has filled.
        """
        episodes, columns = episode_columns(steps, self.episodes)
        valid, info = is_valid(steps), steps.info or {}
        if isinstance(action_space, spaces.Discrete):
            columns["action_frequencies"] = spaces.encode(action_space, steps.action), valid
        for name, total in info.get("totals", {}).items():
            counts = valid & steps.done & info.get("totals_valid", {}).get(name, True)
            columns.setdefault(f"episode_{name}", (total, counts))
        task_returns = self.task_returns
        if task_returns is not None:
            before = replace(self.episodes, returns=task_returns)
            after, found = episode_columns(replace(steps, reward=info["task_reward"]), before)
            task_returns, (returns, ended) = after.returns, found["episode_return"]
            # NaN stands for an episode that began before these returns were followed.
            columns["episode_task_return"] = returns, ended & ~jnp.isnan(returns)
        metrics = moments_of_each(columns)

        scores, filled = self.scores, self.filled
        if "score" in info:
            running = jnp.where(valid & ~steps.done, info["score"], 0).astype(jnp.float32)
            sums, counts = devices.total((running.sum(1), valid.sum(1, dtype=jnp.float32)))
            scores = jnp.concatenate([(sums / jnp.maximum(counts, 1))[::-1], scores])[: len(scores)]
            filled = jnp.minimum(filled + len(sums), len(scores))
            metrics["score"] = jnp.where(filled == len(scores), scores.mean(), jnp.nan)
        return Monitor(episodes, scores, filled, task_returns), metrics
