"""Numbers that follow the steps of a run: any schedule of Optax, as a function or as a table."""

import dataclasses
import inspect
import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl._checks.fields import INT32_MAX
from jaxrl._checks.names import match_name, suggest


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Schedule:
    """A function of the environment steps so far. Equal tables share a compilation."""

    source: str | Callable[[Any], Any]  # a table as JSON, or the function itself

    @staticmethod
    def of(name: str, given: Any) -> "Schedule":
        """Raises a `ValueError` that starts with `name` unless it gives one number for a step."""
        if isinstance(given, Schedule):
            return given
        if isinstance(given, Mapping):
            given = json.dumps(_checked(name, given))
        schedule = Schedule(given)
        try:
            shape = jax.eval_shape(lambda steps: schedule(steps), np.float32(0)).shape
        except Exception as error:  # Optax checks little, so a bad value can raise anything
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"{name} is a schedule that cannot be run ({cause})") from error
        if shape:
            raise ValueError(f"{name} must give one number for a step, got shape {shape}")
        return schedule

    def __call__(self, steps: Any) -> jax.Array:
        """float32[], for float32[] steps: a run may have more than an int32 holds."""
        function = _built(json.loads(self.source)) if isinstance(self.source, str) else self.source
        return jnp.asarray(function(steps), jnp.float32)

    def values(self, steps: Any) -> Any:
        """At each of `steps`, on the host, also while a program is traced."""
        with jax.ensure_compile_time_eval():
            found = jax.jit(jax.vmap(lambda step: self(step)))(np.asarray(steps, np.float32))
        return found if isinstance(found, jax.core.Tracer) else np.asarray(found)

    def as_table(self) -> dict[str, Any] | None:
        """`None` for a function, which a config cannot hold."""
        return json.loads(self.source) if isinstance(self.source, str) else None


def is_schedule(value: Any) -> bool:
    return isinstance(value, Mapping) or callable(value)


def _factories() -> dict[str, Any]:
    return {
        name: function
        for name, function in vars(optax.schedules).items()
        if inspect.isfunction(function) and name.endswith(("_schedule", "_schedules", "_decay"))
    }


def _checked(where: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """With its full name, and likewise for the schedules that it joins."""
    factories, options = _factories(), dict(table)
    if not isinstance(given := options.pop("name", None), str):
        raise ValueError(
            f"{where} must name a schedule of Optax, as {{name = 'linear_schedule', init_value = "
            f"1.0, end_value = 0.0, transition_steps = 100_000}} does, got {reprlib.repr(table)}"
        )
    name = match_name(given, factories) or match_name(f"{given}_schedule", factories)
    if name is None:
        raise ValueError(f"{where}.name {given!r} is unknown; {suggest(given, factories)}")
    parameters = inspect.signature(factories[name]).parameters
    for key in options.keys() - parameters.keys():
        raise ValueError(f"{where}.{key} is not an option of {name}; {suggest(key, parameters)}")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise ValueError(f"{where}.{key} is required by {name}")
    if isinstance(parts := options.get("schedules"), list | tuple):
        options["schedules"] = [
            _checked(f"{where}.schedules[{index}]", part if isinstance(part, Mapping) else {})
            for index, part in enumerate(parts)
        ]
    try:
        json.dumps(options)
    except TypeError:
        raise ValueError(f"{where} must hold plain numbers, got {reprlib.repr(table)}") from None
    return {"name": name} | options


def _built(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_built, value))
    if isinstance(value, dict):
        # The keys of a table are text, where Optax's boundaries are steps.
        entries = {
            _built(int(float(key))) if key[:1].isdigit() else key: _built(entry)
            for key, entry in value.items()
        }
        return _factories()[entries.pop("name")](**entries) if "name" in entries else entries
    return float(value) if isinstance(value, int) and abs(value) > INT32_MAX else value
