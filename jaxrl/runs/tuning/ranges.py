"""The `[search]` table."""

import dataclasses
import json
import math
import reprlib
from collections.abc import Mapping
from typing import Any

import optuna

from jaxrl.core.fields import Finite, build, check_fields
from jaxrl.runs.config.parts import TABLES
from jaxrl.runs.config.schema import Member, apply_overrides, resolve
from jaxrl.runs.errors import InputError, as_input_error

Distributions = optuna.distributions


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
    """The settings that a config leaves open. Making one checks the ends of every range.

    Attributes:
        extremes: A member for each choice and each end, with the config's other settings.
    """

    def __init__(self, raw: Mapping[str, Any]) -> None:
        """`raw` has been through `apply_overrides`, which flattens the table."""
        self._raw = {key: value for key, value in raw.items() if key != "search"}
        if not raw.get("search"):
            raise InputError(
                "the config has no [search]; add one, such as "
                "agent.learning_rate = { low = 1e-4, high = 1e-2, log = true }"
            )
        self._choices: dict[str, dict[Any, Any]] = {}
        self.extremes: list[Member] = []
        self.distributions = {key: self._parse(key, x) for key, x in raw["search"].items()}

    def _parse(self, key: str, given: Any) -> Distributions.BaseDistribution:
        if key.partition(".")[0] not in TABLES or "." not in key:
            allowed = ", ".join(f"{table}.KEY" for table in TABLES)
            raise InputError(f"search: {key} cannot be searched; allowed: {allowed}")
        if isinstance(given, list | tuple):
            if not given:
                raise InputError(f"search: {key} is empty; list the values to choose from")
            for value in given:
                self._try(key, value)
            # Optuna stores only plain values, so it chooses among the names of others.
            self._choices[key] = {
                json.dumps(x) if isinstance(x, list | tuple | dict) else x: x for x in given
            }
            return Distributions.CategoricalDistribution(list(self._choices[key]))
        if not isinstance(given, dict):
            raise InputError(
                f"search: {key} must be a list of choices or a table with low and high, got "
                f"{reprlib.repr(given)}"
            )
        with as_input_error(f"search: {key} "):
            span = build(Range, given)
        member, _ = (self._try(key, given[end]) for end in ("low", "high"))
        if _is_whole(member, key):
            return Distributions.IntDistribution(int(span.low), int(span.high), span.log)
        return Distributions.FloatDistribution(span.low, span.high, span.log)

    def _try(self, key: str, value: Any) -> Member:
        with as_input_error("search: "):
            self.extremes += resolve(self.config({key: value}) | {"seeds": 1})[1]
        return self.extremes[-1]

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The values that a trial's parameters stand for."""
        return {key: self._choices.get(key, {}).get(x, x) for key, x in params.items()}

    def config(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return apply_overrides(self._raw, settings)


def _is_whole(member: Member, key: str) -> bool:
    """By the setting's own type, so that `low = 0, high = 1` is a range of floats for a float."""
    table, _, option = key.partition(".")
    value = member.tables[table].get(option)
    return table != "optimizer" and isinstance(value[0] if isinstance(value, tuple) else value, int)
