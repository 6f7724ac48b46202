"""Host environments that a config can name. Each name has a class, whose fields are its options."""

import dataclasses
import functools
import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from jaxrl._checks.fields import Count
from jaxrl._checks.names import import_subclass, match_name, suggest
from jaxrl.core.description import static
from jaxrl.host.env import Hosted
from jaxrl.host.makers import Maker, VectorMaker, Wrap, takes

Options = dict[str, tuple[Any, Any]]
"""Each option's annotation and default."""

_OURS_TO_SET = ("self", "name", "render_mode", "num_envs")
_NOT_GIVEN = object()


class _Table(dict[str, Any]):
    """A table of a config, which a static field can hold."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Named(Hosted):
    """An environment of Gymnasium or EnvPool, whose other fields are its own options.

    Attributes:
        max_episode_steps: Truncates longer episodes.
        wrappers: Gymnasium's, innermost first: a name, or a table of a `name` and its options.
    """

    max_episode_steps: Count | None = static(None)
    wrappers: Any = static(())

    _source: ClassVar[Any]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _frozen(getattr(self, field.name)))
        entries = self.wrappers if isinstance(self.wrappers, tuple) else (self.wrappers,)
        object.__setattr__(self, "wrappers", tuple(map(_wrapper_table, entries)))
        super().__post_init__()

    def as_table(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        given = {
            key: _thawed(x) for key, x in values.items() if x is not None and x is not _NOT_GIVEN
        }
        return {"name": type(self).__name__} | given

    def _options(self) -> dict[str, Any]:
        """Its own, as far as they differ from their defaults."""
        ours = {field.name for field in dataclasses.fields(type(self).__base__)}  # type: ignore[arg-type]
        return {
            field.name: _thawed(value, keeps_tuples=isinstance(field.default, tuple))
            for field in dataclasses.fields(self)
            if field.name not in ours and (value := getattr(self, field.name)) != field.default
        }

    def _wraps(self) -> list[Wrap]:
        return [
            functools.partial(_WRAPPER_CLASSES[x["name"]], **_arguments(x)) for x in self.wrappers
        ]

    def _time_limit(self) -> list[Wrap]:
        if (steps := self.max_episode_steps) is None:
            return []
        return [functools.partial(gymnasium.wrappers.TimeLimit, max_episode_steps=steps)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class UsersOwn(Named):
    """A user's class or function. One that takes `num_envs` makes a vector environment."""

    def _maker(self) -> Maker | VectorMaker:
        make, options, limit = type(self)._source, self._options(), self._time_limit()
        if self.max_episode_steps and takes(make, "max_episode_steps", by_name=True):
            options["max_episode_steps"], limit = self.max_episode_steps, []
        if not takes(make, "num_envs", by_name=True):
            return Maker(make, options, [*limit, *self._wraps()])
        if self.wrappers or limit:
            key = "wrappers" if self.wrappers else "max_episode_steps"
            raise ValueError(
                f"{key} cannot be put on a vector environment; set it where that is made"
            )

        def make_vector(num_envs: int, seed: int, renders: bool) -> Any:
            drawing = {"render_mode": "rgb_array"} if renders and takes(make, "render_mode") else {}
            vector = make(num_envs=num_envs, **options, **drawing)
            if not isinstance(vector, gymnasium.vector.VectorEnv) or vector.num_envs != num_envs:
                raise ValueError(
                    "it takes num_envs, so it must give a vector environment of as many"
                )
            return vector

        return VectorMaker(make_vector)


def resolve_own(name: str, make: Callable[..., Any], keys: Iterable[str]) -> type[Named]:
    return specialize(UsersOwn, name, make, options_of(make, {}, keys))


def specialize(base: type[Named], name: str, source: Any, options: Options) -> type[Named]:
    taken = {*dir(base), *_OURS_TO_SET}
    own = {key: x for key, x in options.items() if key not in taken and key.isidentifier()}
    fields = tuple((key, kind, _frozen(default)) for key, (kind, default) in own.items())
    return _specialize(base, name, ByIdentity(source), fields)


@dataclasses.dataclass(frozen=True, eq=False)
class ByIdentity:
    """Equal for one and the same object, whatever that says of itself."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


@functools.cache  # One class a name, or equal environments would compile separately.
def _specialize(base: type[Named], name: str, source: ByIdentity, fields: Any) -> type[Named]:
    return dataclasses.make_dataclass(
        name,
        [(key, kind, static(default)) for key, kind, default in fields],
        bases=(base,),
        namespace={"_source": source.value, "__doc__": base.__doc__},
        frozen=True,
        kw_only=True,
    )


def options_of(make: Callable[..., Any], given: Mapping[str, Any], keys: Iterable[str]) -> Options:
    """The arguments of `make`. `given` replaces defaults, and `**kwargs` takes any of `keys`."""
    options: Options = {}
    for key, parameter in inspect.signature(make).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            others = sorted({*keys, *given} - options.keys())
            options |= {other: option(given.get(other, _NOT_GIVEN)) for other in others}
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            options[key] = option(given.get(key, parameter.default), parameter.annotation)
    return options


def option(default: Any, annotation: Any = None) -> tuple[Any, Any]:
    """An option with a plain default has that type, and is written out in a run's config."""
    if default is inspect.Parameter.empty:
        return Any, dataclasses.MISSING
    if type(default) is int and annotation not in (int, "int"):
        return int | float, default
    if type(default) in (bool, int, float, str):
        return type(default), default
    return Any, default if isinstance(default, tuple) and _is_plain(default) else _NOT_GIVEN


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return _Table({key: _frozen(entry) for key, entry in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _thawed(value: Any, keeps_tuples: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {key: _thawed(entry, keeps_tuples) for key, entry in value.items()}
    if isinstance(value, tuple):
        return (tuple if keeps_tuples else list)(_thawed(x, keeps_tuples) for x in value)
    return value


_WRAPPER_CLASSES: dict[str, Any] = {}


def _wrapper_table(entry: Any) -> _Table:
    """With the full name, whose class is then known."""
    table = entry if isinstance(entry, Mapping) else {"name": entry}
    name = table.get("name")
    if isinstance(name, str) and ":" in name:
        found: Any = import_subclass(name, gymnasium.Wrapper, "gymnasium.Wrapper")
    else:
        known = [
            x
            for x in gymnasium.wrappers.__all__
            if x in vars(gymnasium.wrappers) and x[0].isupper()
        ]
        if (name := match_name(name, known) if isinstance(name, str) else None) is None:
            hint = suggest(str(table.get("name")), [*known, "package.module:Class"])
            got = reprlib.repr(table.get("name"))
            raise ValueError(
                f"wrappers must be Gymnasium's for this environment, got {got}; {hint}"
            )
        found = getattr(gymnasium.wrappers, name)
    try:
        inspect.signature(found).bind(None, **_arguments(table))
    except TypeError as error:
        raise ValueError(f"wrappers: {name} cannot take those options ({error})") from None
    _WRAPPER_CLASSES[name] = found
    return _Table({**table, "name": name})


def _arguments(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _thawed(x, keeps_tuples=True) for key, x in table.items() if key != "name"}
