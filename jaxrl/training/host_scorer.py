"""Scores policies on a host environment."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl._compute.platforms import for_brief_use
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.host import HostEnv
from jaxrl.core.seeds import stream
from jaxrl.simulation.evaluation import CURVE_EPISODES, curve_key, step_limit
from jaxrl.simulation.host_play import Player
from jaxrl.statistics.counter import Counter
from jaxrl.training.scorer import Score, Scorer, Sheet


class HostScorer:
    """As a `Scorer`. Each evaluation has new instances, and no more of them than training has."""

    working_bytes = 0

    def __init__(
        self,
        policy: AgentPolicy,
        episodes: int,
        max_steps: int | None = None,
        compiler_options: dict[str, Any] | None = None,
    ) -> None:
        assert isinstance(policy.env, HostEnv)
        self._env, self._episodes, self._max_steps = policy.env, episodes, max_steps
        self._player = Player(policy.env, policy, for_brief_use(compiler_options))

    def final(
        self, policy: AgentPolicy, seed: int, between_batches: Callable[[], None] = lambda: None
    ) -> tuple[Score, None]:
        key = stream(jax.random.key(seed), "evaluation")
        return self.score(key, policy, self._episodes, between_batches), None

    def at_step(
        self, step: int, policies: Sequence[AgentPolicy], seeds: Sequence[int], episodes: int
    ) -> list[Score]:
        keys = (curve_key(jax.random.key(seed), Counter.of(step)) for seed in seeds)
        return [self.score(key, x, episodes) for key, x in zip(keys, policies, strict=True)]

    def score(
        self,
        key: jax.Array,
        policy: AgentPolicy,
        episodes: int,
        pause: Callable[[], None] = lambda: None,
    ) -> Score:
        sheet, width = Sheet(policy), min(episodes, policy.agent.num_envs, CURVE_EPISODES)
        limit = self._max_steps or int(step_limit(self._env))
        for games in self._player.episodes(key, policy, episodes, width, limit, pause):
            columns = {"return": games.returns, "length": games.lengths}
            if self._env.host_facts.changes_rewards:
                columns["task_return"] = games.task_returns
            played = np.flatnonzero(games.lengths)
            sheet.add(
                {name: x[played] for name, x in columns.items()}, games.running, games.saw_nan
            )
        return sheet.score(episodes)


def make_scorer(policy: AgentPolicy, *settings: Any, **compiled_only: Any) -> Scorer | HostScorer:
    """The one that suits the policy's environment, from the arguments of `Scorer`."""
    if isinstance(policy.env, HostEnv):
        return HostScorer(policy, *settings)
    return Scorer(policy, *settings, **compiled_only)
