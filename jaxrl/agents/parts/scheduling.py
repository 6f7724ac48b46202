"""An agent's settings that follow schedules, which stand in the fields of their numbers."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from jaxrl._checks.fields import check, option_types
from jaxrl.core.schedules import Schedule, is_schedule
from jaxrl.statistics.counter import Clock

T = TypeVar("T")

_STEPS_CHECKED = 1024


def declared(cls: type) -> dict[str, str | None]:
    """The `schedulable` of the class and of all its bases, so that each lists only its own."""
    tables = (vars(base).get("schedulable", {}) for base in reversed(cls.__mro__))
    return {name: decay for table in tables for name, decay in table.items()}


def schedules_of(agent: Any) -> dict[str, Schedule]:
    values = {name: getattr(agent, name) for name in declared(type(agent))}
    return {name: value for name, value in values.items() if isinstance(value, Schedule)}


@contextlib.contextmanager
def holding_first_values(agent: Any) -> Iterator[None]:
    """While an agent's fields are checked, each schedule is its first value. Then it is one."""
    allowed, schedules = declared(type(agent)), {}
    for name in option_types(type(agent)).keys() | allowed.keys():
        if is_schedule(value := getattr(agent, name)) and name in allowed:
            schedules[name] = Schedule.of(name, value)
            object.__setattr__(agent, name, schedules[name].values([0])[0])
        elif is_schedule(value):
            raise ValueError(f"{name} cannot follow a schedule; {', '.join(allowed)} can")
    yield
    for name, schedule in schedules.items():
        object.__setattr__(agent, name, schedule)


def check_values(agent: Any, total_steps: int) -> None:
    """Raises `ValueError` if a schedule leaves its setting's range during the run."""
    steps = np.linspace(0, total_steps, _STEPS_CHECKED, endpoint=False)
    for name, schedule in schedules_of(agent).items():
        values, annotation = schedule.values(steps), option_types(type(agent)).get(name, float)
        if isinstance(values, np.ndarray):  # or else it reads a traced number
            for index in (values.argmin(), values.argmax()):  # both find a NaN
                value = float(f"{values[index]:.7g}")
                check(f"{name}, at step {steps[index]:,.0f},", annotation, value)


def value_at(setting: Any, clock: Clock) -> Any:
    """A number as it is, or a schedule's value."""
    return setting(clock.steps.to_float()) if isinstance(setting, Schedule) else setting


def with_values(agent: T, clock: Clock) -> T:
    """With each schedule's value, and without the linear decay that it stands in for."""
    changes = {name: value_at(x, clock) for name, x in schedules_of(agent).items()}
    decays = (decay for name, decay in declared(type(agent)).items() if name in changes)
    return unchecked_copy(agent, changes | dict.fromkeys(filter(None, decays), 0.0))


def without_schedules(agent: T) -> T:
    """With the default in place of each, for an agent that is only to act."""
    defaults = {x.name: x.default for x in dataclasses.fields(agent)}  # type: ignore[arg-type]
    return unchecked_copy(agent, {name: defaults[name] for name in schedules_of(agent)})


def unchecked_copy(agent: T, changes: dict[str, Any]) -> T:
    changed = copy.copy(agent) if changes else agent
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed
