"""The state of a user's environment that `reset(seed=...)` may not reach."""

import contextlib
import inspect
import random
import zlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_KNOWN_PACKAGES = ("gymnasium", "ale_py", "envpool", "jaxrl")  # all of which a seed settles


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

    def own_seed(name: str) -> int:
        """By its name, since an older instance may have more attributes than a new one."""
        return int(np.random.SeedSequence((seed, zlib.crc32(name.encode()))).generate_state(1)[0])

    np.random.seed(own_seed("numpy"))
    random.seed(own_seed("random"))
    for place, layer in enumerate(layers):
        if layer is layer.unwrapped:  # for one that does not pass its seed on to Gymnasium
            layer.np_random = np.random.default_rng(0)
        for name, found in _attributes(layer, str(place), with_spaces=True):
            if isinstance(found, np.random.Generator):
                bits = found.bit_generator
                bits.state = type(bits)(own_seed(name)).state
            elif isinstance(found, np.random.RandomState | random.Random | gymnasium.Space):
                found.seed(own_seed(name))


def checksum(layers: list[Any]) -> int:
    """Of the numbers, texts, arrays and generators among the attributes of `layers`."""
    total = 0
    for name, value in (x for layer in layers for x in _attributes(layer)):
        for part in _plain_parts(value):
            total = zlib.crc32(part, zlib.crc32(name.encode(), total))
    return total


def _attributes(
    owner: Any, prefix: str = "", *, with_spaces: bool = False, depth: int = 2
) -> Iterator[tuple[str, Any]]:
    """By name, also those of the objects that it holds, such as a simulator."""
    for name, value in sorted(getattr(owner, "__dict__", {}).items()):
        is_opaque = callable(value) or inspect.ismodule(value) or name == "spec"
        if is_opaque or isinstance(value, gymnasium.Env | gymnasium.vector.VectorEnv):
            continue
        path, is_space = f"{prefix}.{name}", isinstance(value, gymnasium.Space)
        if with_spaces or not is_space:
            yield path, value
        if depth > 1 and not is_space:
            yield from _attributes(value, path, with_spaces=with_spaces, depth=depth - 1)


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
        set_bit_generator(self._bits)
        random.setstate(self._state)

    def __exit__(self, *_: object) -> None:
        self._state = random.getstate()


@contextlib.contextmanager
def restoring_global_generators() -> Iterator[None]:
    """Around any `GlobalGenerators`, so that the caller's own draws go on undisturbed."""
    bits, state = get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        set_bit_generator(bits)
        random.setstate(state)
