"""Host environments that a config can name. Each name has a class."""

import dataclasses
import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import gymnasium

from jaxrl._checks.fields import Natural
from jaxrl._checks.names import import_subclass, match_name, suggest
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.env import LIMIT_NAMES, is_count
from jaxrl.core.host import Facts
from jaxrl.host.env import Hosted
from jaxrl.host.makers import Maker, VectorMaker, Wrap, own_copy, takes
from jaxrl.host.observations import Unfit
from jaxrl.host.options import Option, Values, are_same, as_tuples, options_of, written

_OURS_TO_SET = ("render_mode", "num_envs")


@dataclasses.dataclass(frozen=True)
class Wrapping:
    """One of Gymnasium's wrappers, or a user's, with its arguments."""

    name: str
    cls: Any
    options: Values

    @staticmethod
    def of(entry: Any) -> "Wrapping":
        """From a name, or a table of a `name` and options."""
        if isinstance(entry, Wrapping):
            return entry
        options = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
        name, cls = _find_wrapper(options.pop("name", None))
        try:
            inspect.signature(cls).bind(None, **options)
        except TypeError as error:
            raise ValueError(f"wrappers: {name} cannot take those options ({error})") from None
        return Wrapping(name, cls, Values({key: as_tuples(x) for key, x in options.items()}))

    def __call__(self, env: Any) -> Any:
        return self.cls(env, **self.options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Named(Hosted):
    """An environment of Gymnasium or EnvPool.

    Attributes:
        max_episode_steps: Truncates longer episodes; 0 for no limit. By default its own.
        wrappers: Gymnasium's, innermost first.
        options: Those of its own that are given.
    """

    max_episode_steps: Natural | None = static(None)
    wrappers: Any = static(())
    options: Any = static(default_factory=Values)

    _source: ClassVar[Any]
    _known: ClassVar[Mapping[str, Option]]
    _takes_any: ClassVar[bool]

    def __post_init__(self) -> None:
        entries = self.wrappers if isinstance(self.wrappers, list | tuple) else [self.wrappers]
        object.__setattr__(self, "wrappers", tuple(map(Wrapping.of, entries)))
        super().__post_init__()

    @classmethod
    def option_names(cls) -> list[str]:
        return [*cls._settings(), *cls._known]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        settings = {key: value for key, value in options.items() if key in cls._settings()}
        own = Values({key: value for key, value in options.items() if key not in settings})
        for key, value in own.items():
            if key not in cls._known and (key in _OURS_TO_SET or not cls._takes_any):
                hint = suggest(key, cls.option_names())
                raise ValueError(f"{key} is not an option of {cls.__name__}; {hint}")
            own[key] = cls._known.get(key, Option()).read(key, value)
        for key, option in cls._known.items():
            if option.is_required and key not in options:
                advice = "; name a function that passes it" if key == "name" else ""
                raise ValueError(f"{key} is required by {cls.__name__}{advice}")
        return cls(**settings, options=own)

    @classmethod
    def is_default(cls, key: str, value: Any) -> bool:
        return are_same(cls._known.get(key, Option()).default, value)

    def as_table(self) -> dict[str, Any]:
        table = {"name": type(self).__name__}
        table |= {key: x for key in self._settings() if (x := getattr(self, key)) is not None}
        for key, value in self.options.items():
            table[key] = written(key, value)
            if not are_same(self._known.get(key, Option()).read(key, table[key]), value):
                raise ValueError(
                    f"{key} would come back from a config as another type than "
                    f"{type(value).__name__}; annotate that argument as tuple or np.ndarray"
                )
        wrappers = [{"name": x.name} | written(x.name, x.options) for x in self.wrappers]
        return table | {"wrappers": wrappers}

    @classmethod
    def _settings(cls) -> list[str]:
        """The keys of a config that are ours, and not the environment's."""
        return [field.name for field in dataclasses.fields(cls) if field.name != "options"]

    def _option(self, key: str) -> Any:
        return self.options.get(key, self._known.get(key, Option(None)).default)

    def _amend(self, facts: Facts, space: spaces.Space) -> Facts:
        """A class that truncates by itself may have its limit as an option."""
        limits = [int(x) for x in map(self._option, LIMIT_NAMES) if is_count(x)]
        limit = facts.episode_limit or self.max_episode_steps or max(limits, default=0)
        return dataclasses.replace(facts, episode_limit=max(limit, 0))

    def _time_limit(self) -> list[Wrap]:
        if not (steps := self.max_episode_steps):
            return []
        return [functools.partial(gymnasium.wrappers.TimeLimit, max_episode_steps=steps)]

    def _own_limit(self, make: Callable[..., Any]) -> dict[str, int]:
        """`max_episode_steps`, for a constructor that takes it."""
        is_taken = takes(make, "max_episode_steps", by_name=True)
        return {"max_episode_steps": x} if (x := self.max_episode_steps) and is_taken else {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class UsersOwn(Named):
    """A user's class or function. One that takes `num_envs` makes a vector environment."""

    def _maker(self) -> Maker | VectorMaker:
        make = type(self)._source
        own_limit = self._own_limit(make)
        options, limit = self.options | own_limit, [] if own_limit else self._time_limit()
        draws = takes(make, "render_mode")
        if not takes(make, "num_envs", by_name=True):
            return Maker(make, options, [*limit, *self.wrappers], takes_render_mode=draws)
        if self.wrappers or limit:
            key = "wrappers" if self.wrappers else "max_episode_steps"
            raise ValueError(
                f"{key} cannot be put on a vector environment; do that where it is made"
            )

        def make_vector(num_envs: int, seed: int, renders: bool) -> Any:
            drawing = {"render_mode": "rgb_array"} if renders and draws else {}
            vector = make(num_envs=num_envs, **own_copy(options), **drawing)
            if not isinstance(vector, gymnasium.vector.VectorEnv) or vector.num_envs != num_envs:
                raise Unfit("it takes num_envs, so it must give a vector environment of as many")
            return vector

        return VectorMaker(make_vector)


def resolve_own(name: str, make: Callable[..., Any]) -> type[Named]:
    return specialize(UsersOwn, name, make, options_of(make, {}), takes_any=takes(make, "any"))


@dataclasses.dataclass(frozen=True, eq=False)
class ByIdentity:
    """Equal for one and the same object, whatever that says of itself."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


_classes: dict[tuple[str, ByIdentity], type[Named]] = {}


def specialize(
    base: type[Named], name: str, source: Any, known: Mapping[str, Option], *, takes_any: bool
) -> type[Named]:
    """There is one class for a name, or equal environments would compile separately."""
    ours = {*base._settings(), *_OURS_TO_SET}
    known = {key: option for key, option in known.items() if key not in ours}
    members = {"_source": source, "_known": known, "_takes_any": takes_any, "__doc__": base.__doc__}
    if (key := (name, ByIdentity(source))) not in _classes:
        _classes[key] = type(name, (base,), members)
    return _classes[key]


def _find_wrapper(name: Any) -> tuple[str, Any]:
    if isinstance(name, str) and ":" in name:
        return name, import_subclass(name, gymnasium.Wrapper, "gymnasium.Wrapper")
    known = {key: x for key, x in vars(gymnasium.wrappers).items() if inspect.isclass(x)}
    if (found := match_name(name, known) if isinstance(name, str) else None) is None:
        hint = suggest(str(name), [*known, "package.module:Class"])
        got = reprlib.repr(name)
        raise ValueError(f"wrappers must be Gymnasium's for this environment, got {got}; {hint}")
    return found, known[found]
