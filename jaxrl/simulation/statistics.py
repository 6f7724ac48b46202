"""Statistics of steps and episodes, kept on the device."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.platforms import running_sums
from jaxrl._trees import is_known
from jaxrl.core.description import record, static
from jaxrl.core.transition import Transition
from jaxrl.statistics.moments import Moments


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
        return Summary(*map(Moments.merge, self._moments, other._moments))

    def merge_axis(self) -> "Summary":
        """Merges summaries that `vmap`, `scan` or `all_gather` stacked on a leading axis."""
        return Summary(*map(Moments.merge_axis, self._moments))

    @property
    def _moments(self) -> tuple[Moments, ...]:
        return self.step_reward, self.episode_return, self.episode_length

    def __str__(self) -> str:
        return "\n".join(f"{name:<16}{text}" for name, text in self._lines().items())

    def _lines(self) -> dict[str, str]:
        names = ("step reward", "episode return", "episode length")
        return dict(zip(names, map(str, self._moments), strict=True))


@record
class EvaluationSummary(Summary):
    """The summary of `evaluate`, which also says what speaks against its figures.

    An episode that was cut counts as it stood. Merging two of these keeps their marks.
    """

    task_return: Moments | None  # by the task's own rewards, if a wrapper changes them
    unfinished: jax.Array  # int32[]: episodes that were cut
    failed_rounds: jax.Array  # int32[]: batches of episodes in which the policy gave NaN
    saw_hidden_state: bool = static(False)

    def merge(self, other: Summary) -> Summary:
        merged = super().merge(other)
        if not isinstance(other, EvaluationSummary):
            return merged
        ours, theirs = self.task_return, other.task_return
        return EvaluationSummary(
            **vars(merged),
            task_return=None if ours is None or theirs is None else ours.merge(theirs),
            unfinished=self.unfinished + other.unfinished,
            failed_rounds=self.failed_rounds + other.failed_rounds,
            saw_hidden_state=self.saw_hidden_state or other.saw_hidden_state,
        )

    def merge_axis(self) -> Summary:
        return replace(
            self,
            **vars(super().merge_axis()),
            task_return=None if self.task_return is None else self.task_return.merge_axis(),
            unfinished=self.unfinished.sum(0),
            failed_rounds=self.failed_rounds.sum(0),
        )

    def _lines(self) -> dict[str, str]:
        lines, marks = super()._lines(), ""
        if self.task_return is not None:
            lines["task return"] = str(self.task_return)
        if is_known(self.unfinished) and np.any(self.unfinished):
            lines["unfinished"] = f"{self.unfinished}, cut at max_steps"
            marks += " (cut)"
        if is_known(self.failed_rounds) and np.any(self.failed_rounds):
            marks += " (its policy gave NaN)"
        if self.saw_hidden_state:
            marks += " (saw hidden state)"
        return {name: x + marks if name.endswith("return") else x for name, x in lines.items()}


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
    episodes, columns = episode_columns(transitions, episodes)
    return episodes, Summary(**{name: Moments.of(*column) for name, column in columns.items()})


def episode_columns(
    transitions: Transition, episodes: Episodes | None
) -> tuple[Episodes, dict[str, tuple[jax.Array, jax.Array]]]:
    """As `summarize`, with the values of each field of `Summary` and where they count."""
    episodes = episodes or Episodes.start(transitions.reward.shape[1:])
    if transitions.reward.shape[1:] != episodes.returns.shape:
        raise ValueError(
            f"the steps must have a time axis and then the shape {episodes.returns.shape} of the "
            f"running episodes, got {transitions.reward.shape}"
        )
    valid = is_valid(transitions)
    ended = valid & transitions.done

    def totals(before: jax.Array, gains: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each episode's total up to each step, and that of the one that still runs."""
        terms = jnp.concatenate([before[None], jnp.where(valid, gains, 0).astype(before.dtype)])
        goes_on = jnp.concatenate([jnp.ones((2, *before.shape), bool), ~ended])
        sums = running_sums(terms, goes_on[:-1].astype(before.dtype))
        return sums[1:], jnp.where(goes_on[-1], sums[-1], 0)

    returns, last_returns = totals(episodes.returns, transitions.reward)
    lengths, last_lengths = totals(episodes.lengths, valid)
    return Episodes(last_returns, last_lengths), {
        "step_reward": (transitions.reward, valid),
        "episode_return": (returns, ended),
        "episode_length": (lengths, ended),
    }


def is_valid(transition: Any) -> jax.Array:
    """`transition.valid`, where `None` means all."""
    if transition.valid is None:
        return jnp.ones(jnp.shape(transition.reward), bool)
    return jnp.asarray(transition.valid)
