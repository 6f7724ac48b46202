"""What the adapters of the built-in suites share."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.envs.adapters.adapter import Adapter, eagerly

# Each option's annotation and default.
Options = dict[str, tuple[Any, Any]]
ResetShare = Annotated[float, Field(gt=0, le=1)]


@record
class AdapterState:
    inner: Any  # the suite's own state
    observation: Any = None  # kept only where `inner` does not determine it


@dataclasses.dataclass(frozen=True)
class Loaded:
    """A suite's environment, and its spaces in our terms."""

    env: Any
    observation_space: spaces.Space
    action_space: spaces.Space


@dataclasses.dataclass(frozen=True)
class NamedAdapter(Adapter):
    """An environment that is known as `suite/id`, whose fields are the suite's options."""

    name: ClassVar[str]  # such as "pgx/2048"
    suite_id: ClassVar[str]  # such as "2048"
    fully_observed_ids: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def specialize(cls, name: str, suite_id: str) -> type["NamedAdapter"]:
        """The subclass for one environment of the suite."""
        with eagerly():
            options = cls._options(suite_id)
        fields = [(key, kind, static(default)) for key, (kind, default) in options.items()]
        namespace = {"name": name, "suite_id": suite_id, "__doc__": cls.__doc__}
        return dataclasses.make_dataclass(
            name, fields, bases=(cls,), namespace=namespace, frozen=True, kw_only=True
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._load()

    def _load(self) -> Loaded:
        return _build_once(type(self), **dataclasses.asdict(self))

    def load(self) -> Any:
        return self._load().env

    @property
    def suite_env(self) -> Any:
        """The suite's own object, whose methods take `state.inner`."""
        return self.load()

    @property
    def observation_space(self) -> spaces.Space:
        return self._load().observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._load().action_space

    @property
    def fully_observed(self) -> bool:
        return self.suite_id in self.fully_observed_ids

    @classmethod
    @abc.abstractmethod
    def ids(cls) -> list[str]:
        """The suite's names for its environments."""

    @classmethod
    @abc.abstractmethod
    def _options(cls, suite_id: str) -> Options: ...

    @classmethod
    @abc.abstractmethod
    def _build(cls, options: dict[str, Any]) -> Loaded: ...


def constructor_options(constructor: Callable[..., Any], given: Mapping[str, Any] = {}) -> Options:
    """The arguments of `constructor` that a config file can set. `given` replaces defaults."""
    options: Options = {}
    for name, parameter in inspect.signature(constructor).parameters.items():
        default = given.get(name, parameter.default)
        if type(default) in (bool, int, float, str):
            is_float = type(default) is int and parameter.annotation in (float, "float")
            options[name] = (float if is_float else type(default), default)
        elif default is None and parameter.annotation == int | None:
            options[name] = (int | None, None)
    return options


@functools.cache
def _build_once(adapter: type[NamedAdapter], /, **options: Any) -> Loaded:
    try:
        with eagerly():
            return adapter._build(options)
    except NotImplementedError as error:
        raise ValueError(f"name {adapter.name!r} is not supported: {error}") from None
    except Exception as error:  # a suite may refuse an option with anything
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise ValueError(f"name {adapter.name!r} fails with {options} ({cause})") from error
