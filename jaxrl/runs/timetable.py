"""The steps at which a run logs, evaluates and ends."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Timetable:
    """Every step that it gives is a whole number of iterations.

    Attributes:
        stride: The steps of an iteration.
        totals: The run's first `total_steps`, and each to which it was made longer. It reaches each
            as if that were its end, so the result does not depend on when it was made longer.
    """

    stride: int
    totals: Sequence[int]
    log_every: int
    eval_every: int

    @property
    def end(self) -> int:
        return self.round_up(self.totals[-1])

    def round_up(self, steps: int) -> int:
        return -(-steps // self.stride) * self.stride

    def total_after(self, step: int) -> int:
        """The total that the schedules follow from `step` on."""
        return next((x for x in self.totals if self.round_up(x) > step), self.totals[-1])

    def next_row(self, step: int) -> int:
        return self._next(step, self.log_every)

    def next_evaluation(self, step: int) -> int | None:
        return self._next(step, self.eval_every) if self.eval_every else None

    def rows_until(self, step: int) -> int:
        """How many rows of metrics a member that trains on has logged by `step`."""
        count, reached = 0, 0
        while reached < self.end and (reached := self.next_row(reached)) <= step:
            count += 1
        return count

    def _next(self, step: int, interval: int) -> int:
        return self.round_up(min((step // interval + 1) * interval, self.total_after(step)))
