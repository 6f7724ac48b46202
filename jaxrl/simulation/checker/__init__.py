"""Checks an environment against the contract that training relies on."""

import dataclasses
import inspect
from collections.abc import Iterator

import jax
import numpy as np

from jaxrl._checks.fields import Count, Natural, check
from jaxrl.core import spaces
from jaxrl.core.env import Env
from jaxrl.core.host import HostEnv
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.host.accepting import converted
from jaxrl.simulation.checker.calls import Harmless, call, problems_of
from jaxrl.simulation.checker.host import check_host
from jaxrl.simulation.checker.purity import check_purity
from jaxrl.simulation.checker.shapes import check_shapes
from jaxrl.simulation.checker.turns import check_turns
from jaxrl.simulation.checker.values import check_values

_ARRAY_LIKE = (bool, int, float, np.generic, np.ndarray, jax.Array)


def check_env(env: Env, *, seed: int = 0, num_envs: int = 16, num_steps: int = 256) -> None:
    """Checks `env`'s options, purity, shapes and dtypes, then its values over random play.

    Of a Gymnasium environment it checks the values, and that it repeats itself from a seed.

    Raises:
        ValueError: With a line for each problem, which names the field and the fix.
    """
    env = converted(env)
    problems = find_problems(env, seed, num_envs, num_steps)
    if problems:
        raise ValueError("\n".join([f"{type(env).__name__} breaks the contract:", *problems]))


def find_problems(env: Env, seed: int = 0, num_envs: int = 16, num_steps: int = 256) -> list[str]:
    """All that `find_faults` finds, with the fatal problems first."""
    fatal, harmless = find_faults(env, seed, num_envs, num_steps)
    return fatal + harmless


def find_faults(
    env: Env, seed: int = 0, num_envs: int = 16, num_steps: int = 256
) -> tuple[list[str], list[str]]:
    """The problems that would corrupt or crash training, and those that would not.

    It stops after the first stage with a fatal one, since each stage relies on those before.
    """
    if not isinstance(env, Env):
        problem = f"env: {env!r} is not an instance of jaxrl.Env; subclass it and pass an instance"
        return [problem], []
    seed = check("seed", Natural, seed)
    num_envs, num_steps = check("num_envs", Count, num_envs), check("num_steps", Count, num_steps)
    stages = [
        _check_options(env),
        _check_spaces(env),
        check_shapes(env),
        check_purity(env),
        check_values(env, seed, num_envs, num_steps),
    ]
    if isinstance(env, TurnBasedEnv):
        stages.append(check_turns(env, seed, num_envs, num_steps))
    if isinstance(env, HostEnv):
        stages = [check_host(env, seed, num_envs, num_steps)]
    fatal: list[str] = []
    harmless: list[str] = []
    for stage in stages:
        for problem in problems_of(stage):
            (harmless if isinstance(problem, Harmless) else fatal).append(str(problem))
        if fatal:
            break
    return fatal, harmless


def _check_options(env: Env) -> Iterator[str]:
    """Whether `env`, and any that it wraps, comes through `jit` as the same pytree."""
    cls = type(env)
    fields = {field.name: field for field in dataclasses.fields(env)}
    if "__dataclass_fields__" not in vars(cls):
        problem = f"{cls.__name__}: its options are not fields; add @dataclass(frozen=True)"
        annotated = inspect.get_annotations(cls)
        # A new default for an inherited field is ignored. Any other serves as a constant.
        if "__init__" in vars(cls) or annotated.keys() & fields.keys():
            yield problem
            return
        if annotated:
            yield Harmless(problem)
    # A cached property is also an attribute of the class, and is computed again.
    for name in (name for name in vars(env) if name not in fields and not hasattr(cls, name)):
        yield f"{name}: it is not a field, so jit drops it; make it a field or a @property"
    for name, field in fields.items():
        value = getattr(env, name)
        if field.metadata.get("static"):
            try:
                hash(value)
            except TypeError:
                yield f"{name}: a static option must be hashable; use a tuple, or drop static()"
        elif isinstance(value, Env):
            yield from _check_options(value)
        elif not all(isinstance(leaf, _ARRAY_LIKE) for leaf in jax.tree.leaves(value)):
            yield f"{name}: {value!r} is not a number or an array; declare it with jaxrl.static()"


def _check_spaces(env: Env) -> Iterator[str]:
    for name in ("observation_space", "action_space"):
        if not isinstance(call(name, getattr, env, name), spaces.Space):
            yield f"{name}: it is not a space; make it a @property that returns one of jaxrl.spaces"
