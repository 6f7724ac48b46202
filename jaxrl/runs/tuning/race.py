"""Trains a batch of trials together, and halves it twice on the way."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jaxrl.runs.errors import InputError
from jaxrl.runs.memory import Allowance
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.runs.trainers import compile_within, forget_programs, make_trainer
from jaxrl.training.arrays import Arrays
from jaxrl.training.members import Member, Status, by_shape
from jaxrl.training.population import Population
from jaxrl.training.recipe import Recipe
from jaxrl.training.trainer import Snapshot, Trainer

_RUNGS = (4, 2, 1)  # a trial is scored after a quarter, a half and all of its steps
_MOST_PROGRAMS = 6


@dataclasses.dataclass
class Entrant:
    """One trial: its seeds, and its mean return at each rung that it has reached."""

    members: list[Member]
    returns: dict[int, float] = dataclasses.field(default_factory=dict)  # by step; NaN if it failed
    cut_steps: set[int] = dataclasses.field(default_factory=set)  # where an episode was cut
    has_finished: bool = False
    refusal: str = ""  # why it could not train
    states: list[Arrays] = dataclasses.field(default_factory=list)  # on the host, between rungs

    @property
    def has_failed(self) -> bool:
        return math.isnan(list(self.returns.values())[-1])

    @property
    def is_cut(self) -> bool:
        """Whether its last return has an episode that was cut."""
        return list(self.returns)[-1] in self.cut_steps

    @property
    def merit(self) -> tuple[float, float]:
        """Of two with the same return, the one that learned sooner is ahead.

        A cut return says nothing, so all that have one are level, behind those that have none.
        """
        if self.has_failed or self.is_cut:
            return -math.inf, -math.inf if self.has_failed else 0.0
        returns = list(self.returns.values())
        return returns[-1], -math.inf if self.cut_steps else sum(returns)


class Race:
    """Keeps its compiled programs, which serve every batch of the same shapes.

    Under `vmap` a trial that has stopped would cost as much as before. So the survivors move into a
    smaller program, and since it is always the better half, there are only three sizes.
    """

    def __init__(
        self, recipe: Recipe, devices: Sequence[Any], initial: InitialPolicies | None
    ) -> None:
        self._devices, self._initial, self._total_steps = devices, initial, recipe.legs[0].total
        # A trial is scored at its rungs and nowhere else, and keeps no log.
        self._recipe = dataclasses.replace(
            recipe,
            log_every=self._total_steps,
            eval_every=0,
            eval_episodes=None,
            records_a_game=False,
        )
        self._allowance = Allowance.on(devices[0])
        self._trainers: dict[Hashable, Trainer] = {}

    def run(self, entrants: Sequence[Entrant], on_rung: Callable[[int, int], None]) -> None:
        """Fills in their returns. `on_rung` is told how many trials train on, and to which step."""
        running, done = list(entrants), 0
        for step in sorted({-(-self._total_steps // part) for part in _RUNGS}):
            if done:
                ranked = sorted(running, key=lambda entrant: entrant.merit, reverse=True)
                kept = [x for x in ranked[: -(-len(running) // 2)] if not x.has_failed]
                running = [x for x in running if any(x is other for other in kept)]
            on_rung(len(running), step)
            for group in by_shape([entrant.members[0] for entrant in running]):
                alike = [x for x in running if any(x.members[0] is first for first in group)]
                try:
                    self._train(alike, done, step)
                except InputError as error:  # such as a shape too large for memory
                    for entrant in alike:
                        entrant.returns[step], entrant.refusal = math.nan, str(error)
            done = step
        for entrant in entrants:
            entrant.has_finished = done in entrant.returns and not entrant.has_failed
            entrant.states = []

    def _train(self, entrants: Sequence[Entrant], start: int, end: int) -> None:
        members = [member for entrant in entrants for member in entrant.members]
        trainer = self._trainer_for(members)
        if start:
            states = [state for entrant in entrants for state in entrant.states]
            stacked = {name: np.stack([state[name] for state in states]) for name in states[0]}
            step, statuses = trainer.timetable.round_up(start), [Status() for _ in members]
            trainer.restore(Snapshot(step, stacked if len(states) > 1 else states[0], statuses))
            trainer.rebuild()  # a trial's score is as good from new episodes
        else:
            trainer.start(self._initial.weights(members) if self._initial else ())
        for _ in trainer.chunks(until=end):
            pass
        scores = trainer.evaluate(end)
        arrays = trainer.snapshot().arrays if end < self._total_steps else {}
        trainer.seat(members)  # frees the state

        seeds = len(members) // len(entrants)
        for number, entrant in enumerate(entrants):
            positions = range(number * seeds, (number + 1) * seeds)
            own = [scores.get(position) for position in positions]  # one that diverged has none
            returns = np.array([score and score.task_return for score in own], float)  # None is NaN
            entrant.returns[end] = float(returns.mean())
            if any(score and score.unfinished for score in own):
                entrant.cut_steps.add(end)
            entrant.states = [trainer.population.member(arrays, position) for position in positions]

    def _trainer_for(self, members: Sequence[Member]) -> Trainer:
        program = Population.program_of([member.agent for member in members])
        if program not in self._trainers:
            if len(self._trainers) >= _MOST_PROGRAMS:  # a search over shapes would pile them up
                self._trainers.clear()
                forget_programs()
            # Only whole members are shared out, since a member's bits depend on its devices.
            count = max(n for n in range(1, len(self._devices) + 1) if len(members) % n == 0)
            trainer = make_trainer(members, self._recipe, self._devices[:count])
            compile_within(self._allowance, trainer)
            self._trainers[program] = trainer
        self._trainers[program].seat(members)
        return self._trainers[program]
