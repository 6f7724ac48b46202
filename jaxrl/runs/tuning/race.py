"""Trains a batch of trials together, and halves it twice on the way."""

import dataclasses
import functools
import gc
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl._checks.fields import INT32_MAX
from jaxrl.agents.base import AgentPolicy
from jaxrl.runs.config.schema import Config, Member, by_shape
from jaxrl.runs.errors import InputError
from jaxrl.runs.memory import Allowance
from jaxrl.runs.programs import make_curve_evaluator, make_population
from jaxrl.runs.reports.scoring import Evaluator
from jaxrl.runs.reports.summary import task_return
from jaxrl.runs.store.arrays import Arrays, from_arrays, to_arrays
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.training.population import Population

_RUNGS = (4, 2, 1)  # a trial is scored after a quarter, a half and all of its steps
_MOST_PROGRAMS = 6
_CHUNKS = 16  # to a rung, so that a Ctrl-C is heard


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
        self, config: Config, devices: Sequence[Any], initial: InitialPolicies | None
    ) -> None:
        self._config, self._devices, self._initial = config, devices, initial
        self._allowance = Allowance.on(devices[0])
        self._programs: dict[Hashable, tuple[Population, Evaluator]] = {}

    def run(self, entrants: Sequence[Entrant], on_rung: Callable[[int, int], None]) -> None:
        """Fills in their returns. `on_rung` is told how many trials train on, and to which step."""
        running, done = list(entrants), 0
        for step in sorted({-(-self._config.total_steps // part) for part in _RUNGS}):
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
        population, evaluator = self._program_for(members)
        if start:
            states = [state for entrant in entrants for state in entrant.states]
            arrays = {name: np.stack([state[name] for state in states]) for name in states[0]}
            progress = from_arrays(population.shapes, arrays if len(states) > 1 else states[0])
        else:
            progress = population.start(self._initial.weights(members) if self._initial else ())

        stride = members[0].agent.steps_per_iteration
        left = -(-end // stride) - -(-start // stride)
        chunk = min(-(-left // _CHUNKS), INT32_MAX)
        while left:
            progress = jax.block_until_ready(
                population.advance(progress, min(chunk, left), True)[0]
            )
            left -= min(chunk, left)

        weights = jax.device_get(members[0].agent.weights(progress.state))
        policies = [
            AgentPolicy(x.agent, population.member(weights, n)) for n, x in enumerate(members)
        ]
        seeds = [member.env_seed for member in members]
        scores = evaluator.at_step(end, policies, seeds, self._config.curve_episodes)
        returns = np.array([np.nan if "error" in x else task_return(x) for x in scores])
        returns[np.ravel(progress.diverged)] = np.nan
        arrays = to_arrays(progress) if end < self._config.total_steps else {}
        for entrant, rows in zip(
            entrants, np.split(np.arange(len(members)), len(entrants)), strict=True
        ):
            entrant.returns[end] = float(returns[rows].mean())
            if any(scores[row]["eval_unfinished"] for row in rows):
                entrant.cut_steps.add(end)
            entrant.states = [population.member(arrays, row) for row in rows]

    def _program_for(self, members: Sequence[Member]) -> tuple[Population, Evaluator]:
        agents = [member.agent for member in members]
        program = Population.program_of(agents)
        if program not in self._programs:
            if len(self._programs) >= _MOST_PROGRAMS:  # a search over shapes would pile them up
                self._programs.clear()
                jax.clear_caches()
                gc.collect()
            # Only whole members are shared out, since a member's bits depend on its devices.
            count = max(n for n in range(1, len(self._devices) + 1) if len(members) % n == 0)
            population = make_population(self._config, members, self._devices[:count])
            require = functools.partial(
                self._allowance.require, population.shapes.state, len(members)
            )
            require(training=population.least_working_bytes())
            shapes, made = jax.eval_shape(agents[0].weights, population.member_shapes), []
            policy = AgentPolicy(agents[0], shapes)
            training = population.compile(
                lambda: made.append(make_curve_evaluator(self._config, policy, len(members)))
            )
            require(training=training, evaluation=made[0].working_bytes)
            self._programs[program] = population, made[0]
        population, evaluator = self._programs[program]
        population.seat(agents, [(member.env_seed, member.agent_seed) for member in members])
        return population, evaluator
