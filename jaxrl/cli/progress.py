"""Shows a run as it goes: a bar on a terminal, and plain lines anywhere else."""

import datetime
import itertools
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from rich.console import Console, RenderableType
from rich.console import Group as Stack
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table

from jaxrl.cli.screen import Screen
from jaxrl.cli.text import plain, say, tell
from jaxrl.runs import cores
from jaxrl.runs.config.plan import Plan
from jaxrl.runs.listeners import Watcher
from jaxrl.runs.reports.animation import play_games
from jaxrl.runs.reports.marks import marked, marks_of
from jaxrl.runs.store.log import Row, is_evaluation
from jaxrl.runs.summary import task_return
from jaxrl.training.trainer import Trainer

_PLAIN_LINES = 20
_FRAMES_PER_SECOND = 12
_CLIP_STEPS = 100


class Display(Watcher):
    owns_process = True

    def __init__(self, *, render: bool = False) -> None:
        self.folder: Path | None = None
        self._console = Console()
        self._is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._render = render
        self._work = 0  # in steps, of all members
        self._work_before: dict[int, int] = {}  # that of earlier groups, by a group's first member
        self._points: dict[int, str] = {}  # of the sweep, by member
        self._activity: Spinner | None = None
        self._fraction, self._figures = 0.0, ""
        self._return, self._greedy = "-", ""
        self._lines_printed = 0
        self._is_stopping = False
        self._clip: tuple[float, Screen, Any, Any] | None = None
        self._live = Live(
            console=self._console,
            get_renderable=self._draw,
            refresh_per_second=_FRAMES_PER_SECOND if render else 4,
            transient=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def began(self, folder: Path, plan: Plan) -> None:
        self.folder, members, groups = folder, plan.members, plan.groups
        work = [group.timetable.end * len(group.members) for group in groups]
        firsts = (group.members[0].index for group in groups)
        self._work_before = dict(zip(firsts, itertools.accumulate([0, *work]), strict=False))
        self._work = sum(work)
        self._points = {member.index: repr(member.overrides) for member in members}
        names = (members[0].tables[table]["name"] for table in ("agent", "env"))
        who = f"seed {members[0].seed}" if len(members) == 1 else f"{len(members)} members"
        if len(groups) > 1:
            who += f" in {len(groups)} groups"
        say(f"{' on '.join(names)}, {who}, {groups[0].timetable.end:,} steps", "bold")
        say(f"device: {plan.setup['hardware']['device']}")
        usable = cores.usable()
        if (threads := plan.setup["hardware"].get("threads", usable)) < usable:
            say(f"cores: {threads} of {usable}; threads={usable} uses all, and rounds differently")
        say(f"folder: {folder}")
        if self._is_live:
            self._live.start()
        elif self._render:
            self.warn("--render needs a terminal, so no game is shown")

    def working(self, activity: str) -> None:
        self._activity = Spinner("dots", activity)
        if not self._live.is_started:
            say(activity)

    def advanced(self, trainer: Trainer, rows: Sequence[Row]) -> None:
        self._activity = None
        self._note_returns(rows)

        steps = trainer.step * len(trainer.members)
        done = self._work_before[trainer.members[0].index] + steps
        speed = steps / trainer.train_seconds
        left = datetime.timedelta(seconds=round((self._work - done) / speed))
        self._fraction = done / self._work
        figures = f"{speed:,.0f} steps/s  return {self._return}{self._greedy}"
        if trainer.num_diverged:  # the means are over the others
            figures += f"  ({trainer.num_diverged} diverged)"
        self._figures = f"{self._fraction:4.0%}  {figures}  {left} left"

        if self._is_live and self._render:
            self._renew_clip(trainer)
        elif not self._is_live and int(self._fraction * _PLAIN_LINES) > self._lines_printed:
            self._lines_printed = int(self._fraction * _PLAIN_LINES)
            say(f"step {trainer.step:>{len(f'{trainer.timetable.end:,}')},}  {self._figures}")

    def _note_returns(self, rows: Sequence[Row]) -> None:
        """They stay on show until there are newer ones. An untrained policy's is not shown."""
        metrics = [row for row in rows if not is_evaluation(row)]
        logged = [row.get("episode_task_return", row.get("episode_return")) for row in metrics]
        if shown := self._summary(metrics, logged):
            self._return = marked(shown, marks_of(metrics))
        if evaluations := [row for row in rows if is_evaluation(row) and row["step"]]:
            scores = [None if "error" in row else task_return(row) for row in evaluations]
            marks = marks_of(evaluations)
            if failed := scores.count(None):
                marks.append(f"{failed} failed")
            self._greedy = "  greedy " + marked(self._summary(evaluations, scores) or "-", marks)

    def _summary(self, rows: Sequence[Row], values: Sequence[float | None]) -> str:
        """The mean over seeds, or in a sweep the lowest and the highest point's. Empty for none."""
        points: dict[str | None, list[float]] = {}
        for row, value in zip(rows, values, strict=True):
            if value is not None:
                points.setdefault(self._points.get(row["member"]), []).append(value)
        means = sorted(map(statistics.fmean, points.values()))
        if len(means) < 2:
            return "".join(f"{mean:.2f}" for mean in means)
        digits = 0 if max(-means[0], means[-1]) >= 100 else 1 if means[-1] - means[0] > 1 else 2
        return f"{means[0]:.{digits}f} to {means[-1]:.{digits}f}"

    def stopping(self) -> None:
        self._is_stopping = True

    def note(self, message: str) -> None:
        if self._live.is_started:
            self._console.print(plain(message), soft_wrap=True)
        else:
            say(message)

    def warn(self, message: str) -> None:
        if self._live.is_started:
            self._console.print(plain(f"warning: {message}", "yellow"), soft_wrap=True)
        else:
            tell(f"warning: {message}", "yellow")

    def _renew_clip(self, trainer: Trainer) -> None:
        """Plays a game with the newest weights once the last has been shown.

        It has keys of its own, so watching changes no result.
        """
        if self._clip is None or self._clip_position(self._clip[0]) >= len(self._clip[2]):
            policy = trainer.policies()[0]
            try:
                frames, returns = play_games(policy, trainer.step % 2**32, max_steps=_CLIP_STEPS)
            except Exception as error:  # a user's `render` must not cost them the run
                self._render, self._clip = False, None
                self.warn(f"no game is shown: {error}")
                return
            self._clip = time.monotonic(), Screen(policy.env), frames[:, 0], returns[:, 0]

    @staticmethod
    def _clip_position(began: float) -> int:
        return int((time.monotonic() - began) * _FRAMES_PER_SECOND)

    def _draw(self) -> RenderableType:
        """Called from Rich's own thread, so it only reads."""
        if self._is_stopping:
            return plain("stopping; Ctrl-C again stops without saving", "yellow")
        if activity := self._activity:
            return activity
        line = Table.grid(padding=(0, 1))
        # Leaves room for the terminal's echo of Ctrl-C, which must not wrap the line.
        width = max(10, min(40, self._console.width - len(self._figures) - 4))
        line.add_row(ProgressBar(1, self._fraction, width), plain(self._figures))
        if self._clip is None:
            return line
        began, screen, frames, returns = self._clip
        position = min(self._clip_position(began), len(frames) - 1)
        caption = plain(f"move {position}  return {returns[position]:.2f}", "dim")
        return Stack(screen.draw(frames[position], self._console.size), caption, line)
