"""Statistics of steps and episodes, kept on the device."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core import devices, spaces
from jaxrl.core.description import record, select
from jaxrl.core.metrics import Metrics
from jaxrl.core.moments import Moments
from jaxrl.core.transition import Transition

SCORE_WINDOW = 200


@record
class Summary:
    """Moments of step rewards, undiscounted episode returns and episode lengths.

    A truncated episode counts as an episode. An unfinished one adds only its step rewards.
    """

    step_reward: Moments
    episode_return: Moments
    episode_length: Moments

    @staticmethod
    def empty() -> "Summary":
        return Summary(Moments.empty(), Moments.empty(), Moments.empty())

    def merge(self, other: "Summary") -> "Summary":
        """The summary of both, whether they come from other chunks, instances or devices."""
        return Summary(**{name: vars(self)[name].merge(x) for name, x in vars(other).items()})

    def merge_axis(self) -> "Summary":
        """Merges summaries that `vmap`, `scan` or `all_gather` stacked on a leading axis."""
        return Summary(**{name: moments.merge_axis() for name, moments in vars(self).items()})

    def __str__(self) -> str:
        return "\n".join(f"{name.replace('_', ' '):<16}{x}" for name, x in vars(self).items())


@record
class Episodes:
    """The return and the length so far of the episode that runs in each row."""

    returns: jax.Array  # float32[rows]
    lengths: jax.Array  # int32[rows]

    @staticmethod
    def start(shape: int | tuple[int, ...]) -> "Episodes":
        return Episodes(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.int32))

    def extend(self, transition: Transition) -> "Episodes":
        """Adds one step to each valid row."""
        valid = is_valid(transition)
        reward = jnp.where(valid, transition.reward, 0).astype(jnp.float32)
        return Episodes(self.returns + reward, self.lengths + valid)

    def update(self, transition: Transition) -> tuple["Episodes", Summary]:
        """Adds one step and starts over at endings. Also returns that step's summary."""
        totals, valid = self.extend(transition), is_valid(transition)
        ended = valid & transition.done
        summary = Summary(
            Moments.of(transition.reward, valid),
            Moments.of(totals.returns, ended),
            Moments.of(totals.lengths, ended),
        )
        return select(ended, Episodes.start(ended.shape), totals), summary


def summarize(
    transitions: Transition, episodes: Episodes | None = None
) -> tuple[Episodes, Summary]:
    """Summarises the valid rows of `transitions`, whose first axis is time.

    Pass the returned `Episodes` along with the next chunk, so that an episode which spans both
    counts once, and whole.
    """

    def step(loop: tuple[Episodes, Summary], transition: Transition) -> tuple[Any, None]:
        episodes, summary = loop[0].update(transition)
        return (episodes, loop[1].merge(summary)), None

    episodes = episodes or Episodes.start(transitions.reward.shape[1:])
    (episodes, summary), _ = jax.lax.scan(step, (episodes, Summary.empty()), transitions)
    return episodes, summary


def is_valid(transition: Any) -> jax.Array:
    """`transition.valid`, where `None` means all."""
    if transition.valid is None:
        return jnp.ones(jnp.shape(transition.reward), bool)
    return jnp.asarray(transition.valid)


@record
class Monitor:
    """Turns a stream of vector steps into the metrics that every agent logs."""

    episodes: Episodes
    scores: jax.Array  # float32[window]: the mean running score of the latest steps, newest first
    filled: jax.Array  # int32[]: how many of those are real

    @staticmethod
    def start(rows: int, window: int = SCORE_WINDOW) -> "Monitor":
        return Monitor(Episodes.start(rows), jnp.zeros(window, jnp.float32), jnp.int32(0))

    def update(
        self, transition: Transition, action_space: spaces.Space
    ) -> tuple["Monitor", Metrics]:
        """Takes one step of shape `[rows]`.

        The metrics are the fields of `Summary`; `action_frequencies`, for discrete actions;
        `episode_<name>` for each of `info["totals"]`; and `score`. That is RLOP's measure:
        `info["score"]`, with 0 at endings, averaged over all rows and the window. It is NaN until
        the window has filled.
        """
        episodes, summary = self.episodes.update(transition)
        valid, info = is_valid(transition), transition.info or {}
        metrics: Metrics = dict(vars(summary))
        if isinstance(action_space, spaces.Discrete):
            choices = spaces.encode(action_space, transition.action)
            metrics["action_frequencies"] = Moments.of(choices, valid)
        for name, total in info.get("totals", {}).items():
            metrics.setdefault(f"episode_{name}", Moments.of(total, valid & transition.done))

        scores, filled = self.scores, self.filled
        if "score" in info:
            running = Moments.of(jnp.where(transition.done, 0, info["score"]), valid)
            scores = jnp.concatenate([devices.merge(running).center[0][None], scores[:-1]])
            filled = jnp.minimum(filled + 1, len(scores))
            metrics["score"] = jnp.where(filled == len(scores), scores.mean(), jnp.nan)
        return Monitor(episodes, scores, filled), metrics
