"""The `[optimizer]` table: any optimiser of Optax, by name."""

import dataclasses
import inspect
import reprlib
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from pydantic import Field

from jaxrl._checks.fields import Count, Finite, NonNegative, Positive, check
from jaxrl._checks.names import match_name, suggest
from jaxrl._checks.refusals import refuse
from jaxrl.runs.errors import InputError, as_input_error

_Decay = Annotated[float, Field(ge=0, lt=1)]

# Optax checks no range, and uses each of these names in one sense.
_RANGES: dict[str, Any] = {
    name: kind
    for kind, names in (
        (_Decay, "b1 b2 b3 decay momentum rho"),
        (Positive, "eps clipping_threshold decay_rate max_step_size trust_coefficient"),
        (NonNegative, "eps_root weight_decay weight_decay_rate min_norm min_step_size threshold"),
        (NonNegative, "initial_accumulator_value initial_scale eta gamma decay_offset"),
        (Annotated[float, Field(gt=0, lt=1)], "eta_minus"),
        (Annotated[float, Field(gt=1, allow_inf_nan=False)], "eta_plus"),
        (Count, "memory_size min_dim_size_to_factor"),
    )
    for name in names.split()
}


@dataclasses.dataclass(frozen=True)
class NamedOptimizer:
    """`learning_rate -> optimiser`. Equal settings are equal, so they share a compilation."""

    name: str
    options: tuple[tuple[str, Any], ...]

    def __call__(self, learning_rate: Any) -> optax.GradientTransformation:
        return _factories()[self.name](learning_rate=learning_rate, **dict(self.options))

    def as_table(self) -> dict[str, Any]:
        return {"name": self.name, **dict(self.options)}


def build_optimizer(table: dict[str, Any]) -> NamedOptimizer:
    """With Optax's plain defaults written in, so that a later Optax resumes the run alike."""
    options, factories = dict(table), _factories()
    given = options.pop("name", "adam")
    name = match_name(given, factories) if isinstance(given, str) else None
    if name is None:
        hint = suggest(str(given), factories)
        raise InputError(f"optimizer.name {reprlib.repr(given)} is unknown; {hint}")
    defaults = {x.name: x.default for x in inspect.signature(factories[name]).parameters.values()}
    del defaults["learning_rate"]
    for key, value in options.items():
        if key == "learning_rate":
            raise InputError("optimizer.learning_rate is unknown; set agent.learning_rate")
        if key not in defaults:
            raise InputError(
                f"optimizer.{key} is not an option of {name}; {suggest(key, defaults)}"
            )
        if not isinstance(value, int | float | str):
            raise InputError(f"optimizer.{key} must be one plain value, got {reprlib.repr(value)}")
    plain = {key: x for key, x in defaults.items() if type(x) in (bool, int, float, str)}
    optimizer = NamedOptimizer(name, tuple((plain | options).items()))

    with as_input_error("optimizer."):
        _check_values(name, {key: x for key, x in options.items() if x != defaults[key]}, defaults)

    def take_a_step() -> Any:
        params, built = jnp.ones((2, 2)), optimizer(jnp.float32(0.1))
        return built.update(params, built.init(params), params)

    try:
        jax.eval_shape(take_a_step)
    except Exception as error:  # Optax checks little, so a bad value can raise anything
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"optimizer: {name} cannot take a step with {options} ({cause})"
        ) from error
    return optimizer


def _check_values(name: str, changed: dict[str, Any], defaults: dict[str, Any]) -> None:
    for key, value in changed.items():
        kind = _RANGES.get(key, {bool: bool, float: Finite}.get(type(defaults[key]), Any))
        if (name, key) == ("signum", "beta"):
            kind = _Decay
        elif key == "eps" and (defaults | changed).get("eps_root"):
            kind = NonNegative  # either keeps a gradient of 0 from giving 0 / 0
        try:
            check(key, kind, value)
        except ValueError as error:
            refuse(str(error))


def _factories() -> dict[str, Any]:
    """Optax's functions that make an optimiser from a learning rate."""
    return {
        name: function
        for name, function in vars(optax).items()
        if inspect.isfunction(function)
        and "learning_rate" in inspect.signature(function).parameters
        and not name.startswith(("_", "scale_by"))
    }
