"""A curriculum: the numbers of the environments that train, over the run and across instances.

Each entry is a course, `{"low": course, "high": course}` or `{"each": numbers}`. A course is a
`Schedule`, or numbers that are spread evenly over the run and joined by straight lines.
"""

import dataclasses
import reprlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Finite, check
from jaxrl._checks.names import suggest
from jaxrl._trees import is_known, named_leaves, replace_leaves
from jaxrl.core.env import Env, Outcome
from jaxrl.core.host import require_pure
from jaxrl.core.options import refusal
from jaxrl.core.schedules import Schedule, is_schedule
from jaxrl.core.turns import has_several_players
from jaxrl.simulation.vector import VectorEnv
from jaxrl.statistics.counter import Clock
from jaxrl.wrappers.base import StatefulWrapper, Wrapped
from jaxrl.wrappers.dynamics import drawn_ranges

Curriculum = Mapping[str, Any]

_TIMES_CHECKED = 9
_FORMS = "a number, a list of numbers, a schedule, {low, high} or {each}"


def checked(given: Any, env: Env, num_envs: int) -> dict[str, Any]:
    """In the module's form, from the ways in which people write one."""
    if not isinstance(given, Mapping):
        raise ValueError(f"curriculum must be a dict of the env's options, got {given!r}")
    if not given:
        return {}
    require_pure(env, "curriculum", "change its options in a wrapper of Gymnasium's")
    if has_several_players(env):
        raise ValueError("curriculum needs an environment for one player")
    paths, entries = _paths(env), {}
    for name, entry in given.items():
        where = f"curriculum.{name}"
        if name not in paths:
            raise ValueError(
                f"{where} is no number of env that can change without a new shape; "
                + (suggest(str(name), paths) if paths else "it has none")
            )
        if paths[name] in drawn_ranges(env):
            raise ValueError(f"{where} is drawn by the wrapper randomize; use low and high instead")
        entries[name] = _entry(where, entry, num_envs)
    check_values(entries, env, 0)
    return entries


def check_values(curriculum: Curriculum, env: Env, total_steps: int) -> None:
    """Raises `ValueError` if `env` refuses values of the run. 0 steps stand for its start."""
    if not curriculum or not is_known(curriculum, env):
        return
    ranges = {name: _ends(entry) for name, entry in curriculum.items()}
    shares = [np.linspace(0, 1, _TIMES_CHECKED)]
    shares += [np.linspace(0, 1, len(x)) for ends in ranges.values() for x in ends if _is_list(x)]
    times = np.unique(np.concatenate(shares)) if total_steps else np.zeros(1)
    paths, values = _paths(env), {}
    for name, ends in ranges.items():
        values[name] = [_on_the_host(course, times, total_steps) for course in ends]
    for index, time in enumerate(times):
        when = f"at step {time * total_steps:,.0f}"
        for name, (low, high) in values.items():
            if not low[index] <= high[index]:
                raise ValueError(
                    f"curriculum.{name} must be finite, with low at most high, and {when} they are "
                    f"{low[index]:g} and {high[index]:g}"
                )
        for side in (0, 1):
            chosen = {paths[name]: ends[side][index] for name, ends in values.items()}
            if reason := refusal(env, _as_options(env, chosen)):
                raise ValueError(f"curriculum: {when}, {reason}")


def final_values(curriculum: Curriculum, env: Env, total_steps: int) -> dict[str, Any]:
    """Where each entry ends that has one value for all instances and is no wrapper's."""
    paths, own, ends = _paths(env), _paths(env.unwrapped), {}
    depth = next(iter(paths[name].count(".") - own[name].count(".") for name in own), 0)
    for name, entry in curriculum.items():
        if not isinstance(entry, Mapping) and paths[name] == "env." * depth + own.get(name, ""):
            end = float(f"{_on_the_host(entry, np.ones(1), total_steps)[0]:.7g}")
            [ends[name]] = _as_options(env, {paths[name]: end}).values()
    return ends


def at(curriculum: Curriculum, clock: Clock) -> dict[str, Any]:
    """With each course held at its value at `clock`."""

    def held(entry: Any) -> Any:
        if isinstance(entry, Mapping):
            return entry if "each" in entry else {end: held(x) for end, x in entry.items()}
        if isinstance(entry, Schedule):
            return (entry(clock.steps.to_float()),)
        places = np.linspace(0, 1, len(entry), dtype=np.float32)
        return (jnp.interp(clock.progress, places, jnp.array(entry, jnp.float32)),)

    return {name: held(entry) for name, entry in curriculum.items()}


def metrics(curriculum: Curriculum) -> dict[str, jax.Array]:
    """The mean of what new episodes get, from the result of `at`."""
    return {
        f"curriculum_{name}": jnp.array(jax.tree.leaves(entry), jnp.float32).mean()
        for name, entry in curriculum.items()
    }


def vector_env(curriculum: Curriculum, env: Env, num_envs: int) -> VectorEnv:
    """The instances that train. New episodes get the first values of the courses."""
    if not curriculum:
        return VectorEnv(env, num_envs)
    paths, leaves, ranges, parameters = _paths(env), named_leaves(env), {}, {}
    for name, entry in curriculum.items():
        path = paths[name]
        if isinstance(entry, Mapping) and "each" in entry:
            xp: Any = np if is_known(entry) else jnp
            values = xp.resize(xp.array(entry["each"]), num_envs)
            parameters[path] = xp.round(values).astype(int) if _is_whole(leaves[path]) else values
        else:
            ranges[path] = tuple(x[0] if _is_list(x) else x(np.float32(0)) for x in _ends(entry))
    if ranges:
        env, parameters = Drawn(env, ranges), {f"env.{path}": x for path, x in parameters.items()}
    return VectorEnv(env, num_envs, parameters=parameters)


def as_table(curriculum: Curriculum) -> dict[str, Any]:
    """Raises `ValueError` for a function, which a config cannot hold."""

    def written(name: str, entry: Any) -> Any:
        if isinstance(entry, Mapping):
            return {key: written(name, x) for key, x in entry.items()}
        if _is_list(entry):
            return list(map(float, entry))
        if (table := entry.as_table()) is None:
            raise ValueError(f"curriculum.{name} is a function; give the schedule as a dict")
        return table

    return {name: written(name, entry) for name, entry in curriculum.items()}


@dataclasses.dataclass(frozen=True)
class Drawn(StatefulWrapper):
    """Draws leaves of `env` for each episode, and keeps them in its state.

    So an episode has one task from start to end, and replay observes a state as it was seen.
    """

    ranges: dict[str, tuple[Any, Any]]  # by path

    def reset(self, key: jax.Array) -> Wrapped:
        value_key, reset_key = jax.random.split(key)
        shares = jax.random.uniform(value_key, (len(self.ranges),), jnp.float32)
        leaves, values = named_leaves(self.env), {}
        for share, (path, ends) in zip(shares, sorted(self.ranges.items()), strict=True):
            low, high = map(jnp.float32, ends)
            if _is_whole(leaves[path]):
                low, high = jnp.round(low), jnp.round(high)
                values[path] = jnp.int32(low) + jnp.int32(share * (high - low + 1))
            else:
                values[path] = low + share * (high - low)
        return Wrapped(replace_leaves(self.env, values).reset(reset_key), values)

    def step(self, key: jax.Array, state: Wrapped, action: Any) -> tuple[Wrapped, Outcome]:
        inner, outcome = self._of(state).step(key, state.inner, action)
        return Wrapped(inner, state.memory), outcome

    def observe(self, state: Wrapped) -> Any:
        return self._of(state).observe(state.inner)

    def action_mask(self, state: Wrapped) -> jax.Array | None:
        return self._of(state).action_mask(state.inner)

    def render(self, state: Wrapped) -> jax.Array:
        return self._of(state).render(state.inner)

    def _of(self, state: Wrapped) -> Env:
        return replace_leaves(self.env, state.memory)


def _paths(env: Env) -> dict[str, str]:
    """Of the scalar numbers, by name. Of two layers with the same option, the outer one wins."""
    return {
        path.rpartition(".")[2]: path
        for path, leaf in named_leaves(env).items()
        if jnp.shape(leaf) == () and jnp.issubdtype(jnp.result_type(leaf), jnp.number)
    }


def _entry(where: str, entry: Any, num_envs: int) -> Any:
    if not isinstance(entry, Mapping) or "name" in entry:
        return _course(where, entry)
    if entry.keys() == {"low", "high"}:
        return {end: _course(f"{where}.{end}", entry[end]) for end in ("low", "high")}
    if entry.keys() != {"each"}:
        raise ValueError(f"{where} must be {_FORMS}, got {reprlib.repr(entry)}")
    values = _numbers(f"{where}.each", entry["each"])
    if num_envs % len(values):
        raise ValueError(
            f"{where}.each must have a count of values that divides num_envs, {num_envs}, got "
            f"{len(values)}"
        )
    return {"each": values}


def _course(where: str, given: Any) -> Any:
    return Schedule.of(where, given) if is_schedule(given) else _numbers(where, given)


def _numbers(where: str, given: Any) -> tuple[Any, ...]:
    is_several = isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0
    values = tuple(given) if is_several else (given,)
    if not values:
        raise ValueError(f"{where} must have at least one number")
    return tuple(check(where, Finite, x) if is_known(x) else x for x in values)


def _ends(entry: Any) -> tuple[Any, Any]:
    """The courses of its lowest and its highest value."""
    if not isinstance(entry, Mapping):
        return entry, entry
    if "each" in entry:
        return (min(entry["each"]),), (max(entry["each"]),)
    return entry["low"], entry["high"]


def _on_the_host(course: Any, times: np.ndarray, total_steps: int) -> Any:
    if _is_list(course):
        return np.interp(times, np.linspace(0, 1, len(course)), course)
    return course.values(times * total_steps)


def _as_options(env: Env, values: Mapping[str, Any]) -> dict[str, Any]:
    leaves = named_leaves(env)
    return {x: round(float(y)) if _is_whole(leaves[x]) else float(y) for x, y in values.items()}


def _is_list(course: Any) -> bool:
    return isinstance(course, tuple)


def _is_whole(leaf: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(leaf), jnp.integer))
