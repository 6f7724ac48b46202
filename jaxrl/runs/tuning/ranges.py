"""The `[search]` table."""

import contextlib
import dataclasses
import itertools
import json
import math
import random
import reprlib
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import optuna

from jaxrl._checks.fields import Finite, build, check, check_fields, option_types
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.parts import CLASS_TABLES, TABLES, find_class
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import Config, apply_overrides
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.training.members import Member

Distributions = optuna.distributions

_MOST_COMBINATIONS = 200  # that are tried in search of one which fits


@dataclasses.dataclass(frozen=True)
class Range:
    low: Finite
    high: Finite
    log: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        if self.low >= self.high:
            raise ValueError(f"is empty: low must be below high, got {self.low} and {self.high}")
        if math.isinf(self.high - self.low):
            raise ValueError(f"is too wide to draw from: {self.low} to {self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"must have a low above 0 on a log scale, got {self.low}")


class Search:
    """The settings that a config leaves open. Making one checks every choice and range.

    Values that are each allowed may not fit together. That costs only the trials which draw them.

    Attributes:
        example: Settings for all the open keys that do fit together.
        extremes: A member for each choice and each end that fits with some values of the others.
    """

    def __init__(self, raw: Mapping[str, Any], defaults: int = DEFAULTS_VERSION) -> None:
        """`raw` has been through `apply_overrides`, which flattens the table."""
        self._raw = {key: value for key, value in raw.items() if key != "search"}
        self._defaults = defaults
        if not raw.get("search"):
            raise InputError(
                "the config has no [search]; add one, such as "
                "agent.learning_rate = { low = 1e-4, high = 1e-2, log = true }"
            )
        spaces = {key: _parse(key, given) for key, given in raw["search"].items()}
        self._values = {
            key: [raw["search"][key][end] for end in ("low", "high")] if isinstance(x, Range) else x
            for key, x in spaces.items()
        }
        with as_input_error("search: "):
            self.example, member = self._first_that_fits(
                {}, _with_inner_values(self._values, spaces)
            )
            self.extremes = [
                extreme
                for key, values in self._values.items()
                for value in values
                if (extreme := self._try(key, value, member))
            ]
        # Optuna stores only plain values, so it chooses among the names of others.
        self._choices = {
            key: {json.dumps(x) if isinstance(x, list | tuple | dict) else x: x for x in space}
            for key, space in spaces.items()
            if not isinstance(space, Range)
        }
        self.distributions = {key: self._distribution(key, x, member) for key, x in spaces.items()}

    def _first_that_fits(
        self, fixed: Mapping[str, Any], values: Mapping[str, Sequence[Any]]
    ) -> tuple[dict[str, Any], Member]:
        """Of the combinations of `values` beside `fixed`. Raises the first error if none does."""
        options = {key: [fixed[key]] if key in fixed else x for key, x in values.items()}
        combinations: Iterable[Sequence[Any]] = itertools.product(*options.values())
        if math.prod(map(len, options.values())) > _MOST_COMBINATIONS:
            draws = random.Random(0)
            combinations = (
                [draws.choice(x) for x in options.values()] for _ in range(_MOST_COMBINATIONS)
            )
        errors = []
        for combination in combinations:
            settings = dict(zip(options, combination, strict=True))
            try:
                return settings, self.resolve(settings, seeds=1)[1][0]
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _try(self, key: str, value: Any, example: Member) -> Member | None:
        """`None` for a value that its setting allows, but that fits no values of the others."""
        with contextlib.suppress(InputError):
            return self.resolve(self.example | {key: value}, seeds=1)[1][0]
        table, _, option = key.partition(".")
        annotation = None
        if table in CLASS_TABLES:
            annotation = option_types(find_class(table, example.tables[table])[1]).get(option)
        if annotation is not None and typing.get_origin(annotation) is not tuple:
            check(key, annotation, value)
        try:
            return self._first_that_fits({key: value}, self._values)[1]
        except InputError:
            if annotation is None or typing.get_origin(annotation) is tuple:
                raise
        return None

    def _distribution(self, key: str, space: Any, member: Member) -> Distributions.BaseDistribution:
        if not isinstance(space, Range):
            return Distributions.CategoricalDistribution(list(self._choices[key]))
        if _is_whole(member, key):
            return Distributions.IntDistribution(int(space.low), int(space.high), space.log)
        return Distributions.FloatDistribution(space.low, space.high, space.log)

    def set_seed(self, seed: Any) -> None:
        """For every config from now on, so that a random one is drawn once."""
        self._raw["seed"] = seed

    def resolve(self, settings: Mapping[str, Any], **keys: Any) -> tuple[Config, list[Member]]:
        """The config with those settings and top-level keys."""
        return resolve(self.config(settings) | keys, self._defaults)

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The values that a trial's parameters stand for."""
        return {key: self._choices.get(key, {}).get(x, x) for key, x in params.items()}

    def config(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return apply_overrides(self._raw, settings)


def _parse(key: str, given: Any) -> Range | list[Any]:
    if key.partition(".")[0] not in TABLES or "." not in key:
        allowed = ", ".join(f"{table}.KEY" for table in TABLES)
        raise InputError(f"search: {key} cannot be searched; allowed: {allowed}")
    if isinstance(given, list | tuple):
        if not given:
            raise InputError(f"search: {key} is empty; list the values to choose from")
        return list(given)
    if not isinstance(given, dict):
        raise InputError(
            f"search: {key} must be a list of choices or a table with low and high, got "
            f"{reprlib.repr(given)}"
        )
    with as_input_error(f"search: {key} "):
        return build(Range, given)


def _with_inner_values(
    values: Mapping[str, list[Any]], spaces: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """A size may have to divide another, which a power of two between the ends is likely to."""

    def powers(space: Any) -> list[int]:
        is_range = isinstance(space, Range)
        return [2**n for n in range(31) if is_range and space.low < 2**n < space.high]

    return {key: [*values[key], *powers(space)] for key, space in spaces.items()}


def _is_whole(member: Member, key: str) -> bool:
    """By the setting's own type, so that `low = 0, high = 1` is a range of floats for a float."""
    table, _, option = key.partition(".")
    value = member.tables[table].get(option)
    return table != "optimizer" and isinstance(value[0] if isinstance(value, tuple) else value, int)
