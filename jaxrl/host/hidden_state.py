"""The state of a user's environment that `reset(seed=...)` may not reach."""

import contextlib
import inspect
import random
import zlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

_KNOWN_PACKAGES = ("gymnasium", "ale_py", "envpool", "jaxrl")  # all of which a seed settles
_GENERATORS = np.random.Generator | np.random.RandomState | random.Random


def layers_of(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, outermost first."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers_of(env.env)


def own_layers(env: Any) -> list[Any]:
    """Those of `layers_of` that are not known to keep Gymnasium's rules of seeding."""
    return [
        x for x in layers_of(env) if type(x).__module__.partition(".")[0] not in _KNOWN_PACKAGES
    ]


def seed_generators(layers: list[Any], seed: int) -> None:
    """Seeds the global generators, and those among the attributes of `layers`."""
    found = (x for layer in layers for _, x in _attributes(layer, with_spaces=True))
    generators = [x for x in found if isinstance(x, _GENERATORS | gymnasium.Space)]
    seeds = iter(np.random.SeedSequence(seed).generate_state(2 + len(generators)).tolist())
    np.random.seed(next(seeds))
    random.seed(next(seeds))
    for generator in generators:
        if isinstance(generator, np.random.Generator):
            bits = generator.bit_generator
            bits.state = type(bits)(next(seeds)).state
        else:
            generator.seed(next(seeds))


def checksum(layers: list[Any]) -> int:
    """Of the numbers, texts, arrays and generators among the attributes of `layers`."""
    total = 0
    for name, value in (x for layer in layers for x in _attributes(layer)):
        for part in _plain_parts(value):
            total = zlib.crc32(part, zlib.crc32(name.encode(), total))
    return total


def _attributes(owner: Any, *, with_spaces: bool = False, depth: int = 2) -> Iterator[Any]:
    """By name, also those of the objects that it holds, such as a simulator."""
    for name, value in sorted(getattr(owner, "__dict__", {}).items()):
        is_opaque = callable(value) or inspect.ismodule(value) or name == "spec"
        if is_opaque or isinstance(value, gymnasium.Env | gymnasium.vector.VectorEnv):
            continue
        if isinstance(value, gymnasium.Space):
            yield from [(name, value)] if with_spaces else []
            continue
        yield name, value
        if depth > 1:
            yield from _attributes(value, with_spaces=with_spaces, depth=depth - 1)


def _plain_parts(value: Any, depth: int = 3) -> Iterator[bytes]:
    if isinstance(value, np.random.Generator):
        value = value.bit_generator.state
    elif isinstance(value, np.random.RandomState):
        value = value.get_state(legacy=False)
    elif type(value) is random.Random:
        value = value.getstate()
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield value.tobytes()
    elif isinstance(value, int | float | str):
        yield repr(value).encode()
    elif isinstance(value, list | tuple | dict) and depth:
        for part in value.values() if isinstance(value, dict) else value:
            yield from _plain_parts(part, depth - 1)


class GlobalGenerators:
    """One instance's own state for the functions of `numpy.random` and `random`."""

    def __init__(self, seed: int) -> None:
        self._bits = np.random.MT19937(seed)
        self._state = random.Random(seed).getstate()

    def __enter__(self) -> None:
        np.random.set_bit_generator(self._bits)  # type: ignore[attr-defined,unused-ignore]
        random.setstate(self._state)

    def __exit__(self, *_: object) -> None:
        self._state = random.getstate()


@contextlib.contextmanager
def restoring_global_generators() -> Iterator[None]:
    """Around any `GlobalGenerators`, so that the caller's own draws go on undisturbed."""
    bits, state = np.random.get_bit_generator(), random.getstate()  # type: ignore[attr-defined,unused-ignore]
    try:
        yield
    finally:
        np.random.set_bit_generator(bits)  # type: ignore[attr-defined,unused-ignore]
        random.setstate(state)
