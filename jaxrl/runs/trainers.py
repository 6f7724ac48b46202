"""Makes the trainers of a plan, one at a time and within the memory that there is."""

import functools
import gc
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxrl.agents import AGENTS
from jaxrl.core.host import HostEnv
from jaxrl.core.seeds import Seeds
from jaxrl.runs import hardware
from jaxrl.runs.config.parts import NETWORKS
from jaxrl.runs.config.plan import Group, Plan
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.memory import Allowance
from jaxrl.runs.reports.animation import drawing_bytes
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.runs.store.recorded import Recorded
from jaxrl.simulation.checker.calls import abstract_key, problems_of
from jaxrl.training.checker import check_shapes
from jaxrl.training.host_population import HostPopulation
from jaxrl.training.members import Member
from jaxrl.training.population import Population, check_devices
from jaxrl.training.recipe import Recipe
from jaxrl.training.trainer import Snapshot, Trainer

MISFIT = "the checkpoint does not fit this config and code: "

_GROUPS_TO_A_CACHE = 4


def make_trainer(members: Sequence[Member], recipe: Recipe, devices: Sequence[Any]) -> Trainer:
    """Traces the agent's step, and compiles nothing. Raises `InputError` for what that shows."""
    agents, seeds = [x.agent for x in members], [x.seeds for x in members]
    is_own = (
        type(agents[0]) not in AGENTS.values() or type(agents[0].torso) not in NETWORKS.values()
    )
    if is_own and (problems := problems_of(check_shapes(agents[0]))):
        raise InputError(f"{type(agents[0]).__name__} breaks the contract: {problems[0]}")
    total_steps = recipe.legs[0].total
    with as_input_error():
        kind = HostPopulation if isinstance(agents[0].env, HostEnv) else Population
        population = kind(agents, seeds, total_steps, recipe.compiler_options, devices)
    return Trainer(members, recipe, population)


def compile_within(allowance: Allowance, trainer: Trainer) -> int:
    """Returns the most bytes that it will take. Raises `InputError` if it cannot even train."""
    population, env = trainer.population, trainer.members[0].agent.env
    require = functools.partial(allowance.require, population.shapes.state, population.size)
    require(training=population.least_working_bytes())  # before the compiler takes its own
    working = trainer.compile()
    return require(**working, pictures=drawing_bytes(env) if trainer.recipe.records_a_game else 0)


def forget_programs() -> None:
    """JAX's caches keep every program alive."""
    jax.clear_caches()
    gc.collect()


class Trainers:
    """Holds the trainer of one group at a time, so that a sweep frees each state and program.

    Making it checks every group, with nothing compiled. Only the first group's step is traced.

    Args:
        initial: Gives the policies of `init_from`. It is called only to start from step 0.
        recorded: Likewise for the transitions of `replay_from`.
    """

    def __init__(
        self,
        plan: Plan,
        initial: Callable[[], InitialPolicies | None] = lambda: None,
        recorded: Callable[[], Recorded | None] = lambda: None,
    ) -> None:
        self._plan, self._initial, self._recorded = plan, functools.cache(initial), recorded
        self.allowance = Allowance.on(hardware.own_device(plan.devices))
        self._current: Trainer | None = None
        self._count = 0
        first, *later = plan.groups
        self.allowance.require(self.of(first).population.shapes.state, len(first.members))
        for group in later:
            self._check_untraced(group)

    @staticmethod
    def of_run(plan: Plan, folder: RunFolder) -> "Trainers":
        """For a run that has begun, and so has copies of what it starts from."""
        return Trainers(
            plan, lambda: InitialPolicies.copied_into(folder), lambda: Recorded.copied_into(folder)
        )

    def of(self, group: Group) -> Trainer:
        if self._current is None or self._current.members is not group.members:
            self.close()
            if self._count and self._count % _GROUPS_TO_A_CACHE == 0:
                forget_programs()
            self._count += 1
            self._current = make_trainer(group.members, self._plan.recipe, self._plan.devices)
        return self._current

    def close(self) -> None:
        """Drops the trainer that it holds, with any processes of its environments."""
        current, self._current = self._current, None
        if current is not None:
            current.population.close()

    def restore(self, group: Group, snapshot: Snapshot) -> None:
        with as_input_error(MISFIT):
            self.of(group).restore(snapshot)

    def prepare(self, trainer: Trainer) -> int:
        """Compiles, and starts unless a state was restored. Returns as `compile_within` does."""
        began = time.perf_counter()
        needed = compile_within(self.allowance, trainer)
        if not trainer.step:
            initial, recorded = self._initial(), self._recorded()
            weights = initial.weights(trainer.members) if initial else ()
            trainer.start(weights, recorded.transitions if recorded else None)
        trainer.compile_seconds += time.perf_counter() - began
        return needed

    def _check_untraced(self, group: Group) -> None:
        agents, devices = [member.agent for member in group.members], len(self._plan.devices)
        with as_input_error():
            check_devices(agents, devices)
            state = jax.eval_shape(lambda key: agents[0].init(Seeds.of(key), 1), abstract_key())
        sharing = 1 if self.allowance.platform == "cpu" else devices
        self.allowance.require(state, len(agents), len(agents) / sharing)
