"""Makes the programs that a config asks for, and lets go of old ones."""

import gc
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax

from jaxrl.agents import AGENTS
from jaxrl.agents.base import AgentPolicy
from jaxrl.runs import backend
from jaxrl.runs.config.parts import NETWORKS
from jaxrl.runs.config.schema import Config, Member
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.reports.scoring import Evaluator, width_for
from jaxrl.simulation.checker.calls import problems_of
from jaxrl.training.checker import check_shapes
from jaxrl.training.population import Population

GroupT = TypeVar("GroupT")
_GROUPS_TO_A_CACHE = 4


def make_population(
    config: Config, members: Sequence[Member], devices: Sequence[Any]
) -> Population:
    agents = [member.agent for member in members]
    if type(agents[0]) not in AGENTS.values() or type(agents[0].torso) not in NETWORKS.values():
        for problem in problems_of(check_shapes(agents[0]))[:1]:
            raise InputError(f"{type(agents[0]).__name__} breaks the contract: {problem}")
    seeds = [(member.env_seed, member.agent_seed) for member in members]
    options = backend.compiler_options(config.deterministic)
    with as_input_error():
        return Population(agents, seeds, config.total_steps, options, devices)


def make_curve_evaluator(config: Config, policy: AgentPolicy, members: int) -> Evaluator:
    options = backend.compiler_options(config.deterministic)
    return Evaluator(
        policy, config.curve_episodes, config.eval_max_steps, options, width=width_for(members)
    )


def in_turn(groups: Sequence[GroupT]) -> Iterator[tuple[int, GroupT]]:
    """As `enumerate`, and now and then empties JAX's caches, which keep every program alive."""
    for index, group in enumerate(groups):
        if index and index % _GROUPS_TO_A_CACHE == 0:
            jax.clear_caches()
            gc.collect()
        yield index, group
