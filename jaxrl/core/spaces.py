"""The sets that observations and actions come from."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count, Natural, check
from jaxrl._trees import is_known, require_ordered


class Space(abc.ABC):
    """A set of arrays, or of dicts of arrays.

    Every space has `shape`, `dtype` and inclusive bounds `low` and `high`.
    """

    shape: Any
    dtype: Any
    low: Any
    high: Any

    @abc.abstractmethod
    def sample(self, key: jax.Array) -> Any:
        """Draws one element."""

    @abc.abstractmethod
    def contains(self, value: Any) -> jax.Array:
        """bool[]: whether `value` has the right shape and kind of dtype, and is within bounds."""

    @abc.abstractmethod
    def batched(self, size: int) -> "Space":
        """The space of `size` elements stacked on a new leading axis."""

    def zeros(self) -> Any:
        """Zeros with an element's structure, shapes and dtypes."""
        return jnp.zeros(self.shape, self.dtype)

    def cast(self, value: Any, name: str = "value") -> Any:
        """`value` in this space's dtypes. A wrong structure or shape raises `ValueError`."""
        array = jnp.asarray(value)
        if array.shape != self.shape:
            raise ValueError(f"{name} must have shape {self.shape}, got {array.shape}")
        is_float = jnp.issubdtype(array.dtype, jnp.floating)
        if array.size and is_float and not jnp.issubdtype(self.dtype, jnp.floating):
            raise ValueError(f"{name} must be integers, got {array.dtype}")
        return array.astype(self.dtype)


def _within(space: Space, value: Any, kinds: tuple[Any, ...]) -> jax.Array:
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError, OverflowError):
        return jnp.array(False)
    if array.shape != space.shape or not any(jnp.issubdtype(array.dtype, k) for k in kinds):
        return jnp.array(False)
    # A Python bound would be cast to the value's dtype, where it may wrap around.
    low, high = (jnp.asarray(bound, space.dtype) for bound in (space.low, space.high))
    return jnp.all((array >= low) & (array <= high))


class Discrete(Space):
    """The int32 numbers `0, ..., n - 1`, or arrays of them when `shape` is given."""

    def __init__(self, n: int, shape: tuple[int, ...] = ()) -> None:
        self.n: int = check("n", Count, n)
        self.shape = check("shape", tuple[Natural, ...], shape)
        self.dtype = np.dtype(np.int32)
        self.low, self.high = 0, self.n - 1

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, self.shape, 0, self.n, self.dtype)

    def contains(self, value: Any) -> jax.Array:
        return _within(self, value, (jnp.integer,))

    def batched(self, size: int) -> "Discrete":
        return Discrete(self.n, (size, *self.shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Discrete) and (self.n, self.shape) == (other.n, other.shape)

    def __hash__(self) -> int:
        return hash((self.n, self.shape))

    def __repr__(self) -> str:
        return f"Discrete({self.n}, {self.shape})" if self.shape else f"Discrete({self.n})"


class Box(Space):
    """Arrays between `low` and `high`, which broadcast to `shape` and may be infinite.

    Without `shape`, the bounds give it. Samples are uniform where both bounds are finite,
    exponential where one is, and normal where neither is.
    """

    def __init__(
        self, low: Any, high: Any, shape: tuple[int, ...] | None = None, dtype: Any = np.float32
    ) -> None:
        self.dtype = np.dtype(dtype)
        # Bounds may come from an environment's traced options.
        arrays: Any = np if is_known(low, high) else jnp
        try:
            low, high = arrays.asarray(low, self.dtype), arrays.asarray(high, self.dtype)
        except (OverflowError, TypeError, ValueError):
            raise ValueError(f"low and high must fit {self.dtype}, got {low} and {high}") from None
        if shape is None:
            shape = np.broadcast_shapes(low.shape, high.shape)
        self.shape = check("shape", tuple[Natural, ...], shape)
        try:
            self.low, self.high = (arrays.broadcast_to(x, self.shape) for x in (low, high))
        except ValueError:
            shapes = f"{low.shape} and {high.shape}"
            raise ValueError(f"low and high must broadcast to {self.shape}, got {shapes}") from None
        require_ordered(low, high)

    def sample(self, key: jax.Array) -> jax.Array:
        if self.dtype == bool:
            return jax.random.bernoulli(key, shape=self.shape) & self.high | self.low  # type: ignore[no-any-return]
        if jnp.issubdtype(self.dtype, jnp.integer):
            low, high = jnp.asarray(self.low, jnp.int32), jnp.asarray(self.high, jnp.int32)
            stop = jnp.maximum(high, high + 1)  # the largest int32 has no successor
            return jax.random.randint(key, self.shape, low, stop, jnp.int32).astype(self.dtype)
        uniform_key, normal_key = jax.random.split(key)
        uniform = jax.random.uniform(uniform_key, self.shape, jnp.float32)
        has_low, has_high = jnp.isfinite(self.low), jnp.isfinite(self.high)
        low, high = jnp.where(has_low, self.low, 0), jnp.where(has_high, self.high, 0)
        tail = -jnp.log1p(-uniform)
        value = jnp.select(
            [has_low & has_high, has_low, has_high],
            [low * (1 - uniform) + high * uniform, low + tail, high - tail],
            jax.random.normal(normal_key, self.shape, jnp.float32),
        )
        return jnp.clip(value.astype(self.dtype), self.low, self.high)

    def contains(self, value: Any) -> jax.Array:
        kinds = (jnp.floating, jnp.integer, jnp.bool_)
        return _within(self, value, tuple(k for k in kinds if jnp.issubdtype(self.dtype, k)))

    def batched(self, size: int) -> "Box":
        return Box(self.low, self.high, (size, *self.shape), self.dtype)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Box)
            and self.dtype == other.dtype
            and np.array_equal(self.low, other.low)
            and np.array_equal(self.high, other.high)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        bounds = "..."
        if is_known(self.low, self.high) and self.low.size:
            bounds = f"{self.low.min()!s}, {self.high.max()!s}"
        return f"Box({bounds}, {self.shape}, {self.dtype})"


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Dict(Space):
    """Dicts with one entry from each named space. `shape`, `dtype` and the bounds are dicts too."""

    spaces: dict[str, Space]

    def __init__(self, spaces: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        entries = {}
        for name, space in sorted({**(spaces or {}), **named}.items()):
            entries[name] = Dict(space) if isinstance(space, Mapping) else space
            if not isinstance(entries[name], Space):
                raise ValueError(f"{name} must be a space, got {space!r}")
        object.__setattr__(self, "spaces", entries)
        for attribute in ("shape", "dtype", "low", "high"):
            values = {name: getattr(space, attribute) for name, space in entries.items()}
            object.__setattr__(self, attribute, values)

    def sample(self, key: jax.Array) -> dict[str, Any]:
        keys = jax.random.split(key, len(self.spaces))
        return {name: self[name].sample(keys[index]) for index, name in enumerate(self.spaces)}

    def contains(self, value: Any) -> jax.Array:
        if not isinstance(value, Mapping) or value.keys() != self.spaces.keys():
            return jnp.array(False)
        inside = (space.contains(value[name]) for name, space in self.spaces.items())
        return functools.reduce(jnp.logical_and, inside, jnp.array(True))

    def batched(self, size: int) -> "Dict":
        return Dict({name: space.batched(size) for name, space in self.spaces.items()})

    def zeros(self) -> dict[str, Any]:
        return {name: space.zeros() for name, space in self.spaces.items()}

    def cast(self, value: Any, name: str = "value") -> dict[str, Any]:
        _require_keys(self, value, name)
        return {key: space.cast(value[key], f"{name}.{key}") for key, space in self.spaces.items()}

    def __getitem__(self, name: str) -> Space:
        return self.spaces[name]

    def __hash__(self) -> int:
        return hash(tuple(self.spaces.items()))

    def __repr__(self) -> str:
        return f"Dict({self.spaces})"


def as_tree(space: Space) -> Any:
    """A pytree with an element's structure, whose leaves are `Discrete` and `Box` spaces."""
    if isinstance(space, Dict):
        return {name: as_tree(entry) for name, entry in space.spaces.items()}
    return space


def _require_keys(space: Dict, value: Any, name: str) -> None:
    if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
        got = sorted(value) if isinstance(value, Mapping) else type(value).__name__
        raise ValueError(f"{name} must be a dict with the keys {list(space.spaces)}, got {got}")


def require_shape(space: Space, value: Any, name: str) -> None:
    """Raises `ValueError` unless `value` has the structure and the shapes of one element."""
    if isinstance(space, Dict):
        _require_keys(space, value, name)
        for key, entry in space.spaces.items():
            require_shape(entry, value[key], f"{name}.{key}")
    elif (shape := jnp.asarray(value).shape) != space.shape:
        is_batch = shape and shape[1:] == space.shape
        advice = "; it is for one instance, so use jax.vmap for a batch" if is_batch else ""
        raise ValueError(f"{name} must have shape {space.shape}, got {shape}{advice}")


def map_leaves(function: Callable[[Any], Space], space: Space) -> Space:
    """The space with `function` applied to each `Discrete` and `Box` in `space`."""
    if isinstance(space, Dict):
        return Dict({name: map_leaves(function, entry) for name, entry in space.spaces.items()})
    return function(space)


def encode(space: Space, value: Any) -> Any:
    """Makes an element float32 for a network.

    `Discrete` entries become one-hot, and uint8 boxes are divided by their upper bound.
    """

    def encode_leaf(leaf_space: Space, leaf: jax.Array) -> jax.Array:
        if isinstance(leaf_space, Discrete):
            return jax.nn.one_hot(leaf, leaf_space.n, dtype=jnp.float32)
        number = jnp.asarray(leaf, jnp.float32)
        if leaf_space.dtype == np.uint8:
            return number / jnp.maximum(jnp.max(leaf_space.high), 1)
        return number

    return jax.tree.map(encode_leaf, as_tree(space), value)
