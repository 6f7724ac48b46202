"""Statistics of steps and episodes, kept on the device."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.description import record, select
from jaxrl.core.moments import Moments
from jaxrl.core.transition import Transition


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


def summarize(
    transitions: Transition, episodes: Episodes | None = None
) -> tuple[Episodes, Summary]:
    """Summarises the valid rows of `transitions`, whose first axis is time.

    Pass the returned `Episodes` along with the next chunk, so that an episode which spans both
    counts once, and whole.
    """
    episodes = episodes or Episodes.start(transitions.reward.shape[1:])
    if transitions.reward.shape[1:] != episodes.returns.shape:
        raise ValueError(
            f"the steps must have a time axis and then the shape {episodes.returns.shape} of the "
            f"running episodes, got {transitions.reward.shape}"
        )
    valid = is_valid(transitions)
    ended = valid & transitions.done

    def step(episodes: Episodes, row: tuple[Transition, jax.Array]) -> tuple[Episodes, Episodes]:
        totals = episodes.extend(row[0])
        return select(row[1], Episodes.start(row[1].shape), totals), totals

    episodes, totals = jax.lax.scan(step, episodes, (transitions, ended))
    return episodes, Summary(
        Moments.of(transitions.reward, valid),
        Moments.of(totals.returns, ended),
        Moments.of(totals.lengths, ended),
    )


def is_valid(transition: Any) -> jax.Array:
    """`transition.valid`, where `None` means all."""
    if transition.valid is None:
        return jnp.ones(jnp.shape(transition.reward), bool)
    return jnp.asarray(transition.valid)
