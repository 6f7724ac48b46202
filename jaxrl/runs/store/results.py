"""The result of one group of members, and that of a run."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrl.runs.summary import summarize_seeds

Result = dict[str, Any]
"""The content of result.json."""


@dataclasses.dataclass(frozen=True)
class GroupResult:
    total_steps: int  # the run's length, for which it holds
    step: int  # the last at which a member trained
    compile_seconds: float
    train_seconds: float
    members: list[dict[str, Any]]  # each a `MemberResult.as_json()`

    @property
    def survivors(self) -> list[dict[str, Any]]:
        """The members that trained to their end."""
        return [entry for entry in self.members if entry["state_digest"]]


def combined(results: Sequence[GroupResult]) -> Result:
    members = sorted((x for result in results for x in result.members), key=lambda x: x["member"])
    return {
        "total_steps": results[0].total_steps,
        "env_steps": max(x.step for x in results),
        "compile_seconds": round(sum(x.compile_seconds for x in results), 3),
        "train_seconds": round(sum(x.train_seconds for x in results), 3),
        "members": members,
        "summary": summarize_seeds(members),
    }
