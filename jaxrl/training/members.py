"""A member of a run, what has become of it, and its result."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.agents.base import Agent
from jaxrl.training.arrays import Arrays
from jaxrl.training.scorer import Score


@dataclasses.dataclass(frozen=True)
class Member:
    """One seed at one point of a sweep."""

    index: int
    seed: int
    env_seed: int
    agent_seed: int
    overrides: dict[str, Any]  # its point of the sweep
    agent: Agent
    tables: dict[str, dict[str, Any]]  # from which `agent` is built again

    @property
    def seeds(self) -> tuple[int, int]:
        return self.env_seed, self.agent_seed

    def describe_divergence(self, step: int) -> str:
        return (
            f"member {self.index} (seed {self.seed}) diverged: "
            f"its loss is NaN or infinite at step {step}"
        )


def describe_inexact(resume: dict[str, Any]) -> str:
    return (
        f"member {resume['member']} was not resumed exactly at step {resume['step']:,}, because "
        f"{resume['cause']}; it went on from new episodes, with its learner and replay whole"
    )


def by_shape(members: Sequence[Member]) -> list[list[Member]]:
    """Members train as one group, with one compilation, when their static settings agree."""
    groups: dict[Any, list[Member]] = {}
    for member in members:
        shapes = tuple(np.shape(leaf) for leaf in jax.tree.leaves(member.agent))
        groups.setdefault((jax.tree.structure(member.agent), shapes), []).append(member)
    return list(groups.values())


@dataclasses.dataclass
class Status:
    """What has become of one member."""

    finite_until: int = 0  # the last step at which it was seen to be finite
    diverged_at: int | None = None
    best_step: int | None = None  # of its best evaluation, which is also where it stops early
    best_return: float | None = None
    final_digest: str | None = None  # of its state, once it has stopped early
    weights: Arrays | None = None  # as of its stop, or of the last snapshot in which it trained
    best_weights: Arrays | None = None
    # A `step` and a `cause` for each.
    inexact_resumes: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @property
    def is_training(self) -> bool:
        return self.diverged_at is None and self.final_digest is None


@dataclasses.dataclass(frozen=True)
class MemberResult:
    """A saved policy may have no seed. A member that diverged has no score and no digest."""

    member: int
    seed: int | None
    overrides: dict[str, Any] | None
    score: Score | None
    state_digest: str | None = None
    error: str | None = None  # of its training
    best: tuple[int, Score] | None = None  # the step and the score of its best policy
    stopped_at: int | None = None
    inexact_resumes: Sequence[dict[str, Any]] = ()

    def as_json(self) -> dict[str, Any]:
        """Its entry of `members` in result.json."""
        entry: dict[str, Any] = {
            "member": self.member,
            "seed": self.seed,
            "overrides": self.overrides,
        }
        entry |= self.score.as_json() if self.score else _NO_SCORE
        entry["state_digest"] = self.state_digest
        if self.error:
            entry["error"] = self.error
        elif self.score and self.score.error:
            seed = "" if self.seed is None else f" (seed {self.seed})"
            entry["error"] = f"member {self.member}{seed}: {self.score.error}"
        if self.best:
            entry["best"] = {"step": self.best[0]} | self.best[1].as_json()
        if self.stopped_at is not None:
            entry["stopped_at"] = self.stopped_at
        if self.inexact_resumes:
            entry["inexact_resumes"] = list(self.inexact_resumes)
        return entry


_NO_SCORE: dict[str, Any] = {"eval_return_mean": None, "eval_episodes": 0}
