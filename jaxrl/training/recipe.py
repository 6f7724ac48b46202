"""How members are trained, and the steps at which they log, evaluate and end."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrl.agents.base import Agent


@dataclasses.dataclass(frozen=True)
class Leg:
    """A stretch of a run whose schedules are those of a run of `total` steps."""

    total: int
    until: int  # where the next one takes over: `total`, unless the run was made shorter

    @property
    def is_whole(self) -> bool:
        return self.until == self.total


@dataclasses.dataclass(frozen=True)
class Timetable:
    """Every step that it gives is a whole number of iterations.

    Attributes:
        stride: The steps of an iteration.
        legs: One for the run's first `total_steps`, and one for each change of its length. A whole
            leg ends as a run does, so the result does not depend on when it was made longer.
    """

    stride: int
    legs: Sequence[Leg]
    log_every: int
    eval_every: int

    @property
    def ends(self) -> list[int]:
        """Of the whole legs. Each has a row and an evaluation, and the last is the run's end."""
        return [self.round_up(leg.total) for leg in self.legs if leg.is_whole]

    @property
    def end(self) -> int:
        return self.ends[-1]

    def round_up(self, steps: int) -> int:
        return -(-steps // self.stride) * self.stride

    def leg_after(self, step: int) -> Leg:
        return next((x for x in self.legs if self.round_up(x.until) > step), self.legs[-1])

    def was_ended_at(self, step: int) -> bool:
        """Whether the run was told to end at `step` when it had already trained that far."""
        cuts = (self.round_up(leg.until) for leg in self.legs if not leg.is_whole)
        return step in cuts and step in self.ends

    def next_row(self, step: int) -> int:
        return self._next(step, self.log_every)

    def next_evaluation(self, step: int) -> int | None:
        return self._next(step, self.eval_every) if self.eval_every else None

    def step_of_divergence(self, finite_iterations: int) -> int:
        """That of the first bad loss, even if a chunk ended on the update before it."""
        return min((finite_iterations + 1) * self.stride, self.end)

    def rows_until(self, step: int) -> int:
        """How many rows of metrics a member that trains on has logged by `step`."""
        count, reached = 0, 0
        if self.was_ended_at(step):  # its checkpoint may be older than that row
            step -= 1
        while reached < self.end and (reached := self.next_row(reached)) <= step:
            count += 1
        return count

    def _next(self, step: int, interval: int) -> int:
        end = next((end for end in self.ends if end > step), self.end)
        return min(self.round_up((step // interval + 1) * interval), end)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a trainer needs to know besides its members."""

    legs: Sequence[Leg]
    log_every: int
    eval_every: int  # 0 for no evaluations during training
    curve_episodes: int  # in each of those
    eval_episodes: int | None  # for the final score; `None` if none will be asked for
    eval_max_steps: int | None
    stop_at_return: float | None
    chunk_steps: int | None  # `None` to size the chunks by the clock
    records_a_game: bool  # whether the final score keeps an episode, for a picture
    compiler_options: dict[str, Any]
    evaluates_start: bool = False  # whether evaluations during training begin at step 0

    def timetable(self, agent: Agent) -> Timetable:
        return Timetable(agent.steps_per_iteration, self.legs, self.log_every, self.eval_every)
