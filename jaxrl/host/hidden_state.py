"""The state of a user's environment that `reset(seed=...)` may not reach."""

import collections
import contextlib
import inspect
import random
import zlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_KNOWN_PACKAGES = ("gymnasium", "ale_py", "envpool", "jaxrl")  # all of which a seed settles
# The first keeps statistics, and the others run a user's function.
_UNSETTLED_WRAPPERS = (
    wrappers.NormalizeReward,
    wrappers.TransformAction,
    wrappers.TransformObservation,
    wrappers.TransformReward,
)
_IGNORED = ("spec", "render_mode", "_ezpickle_args", "_ezpickle_kwargs", "_saved_kwargs")


def layers_of(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, outermost first."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers_of(env.env)


def own_layers(env: Any) -> list[Any]:
    """Those of `layers_of` that a seed is not known to settle."""
    return [
        layer
        for layer in layers_of(env)
        if type(layer).__module__.partition(".")[0] not in _KNOWN_PACKAGES
        or type(layer) in _UNSETTLED_WRAPPERS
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
        is_opaque = callable(value) or inspect.ismodule(value) or name in _IGNORED
        if is_opaque or _is_env(value):
            continue
        path, is_space = f"{prefix}.{name}", isinstance(value, gymnasium.Space)
        if with_spaces or not is_space:
            yield path, value
        if depth > 1 and not is_space:
            yield from _attributes(value, path, with_spaces=with_spaces, depth=depth - 1)


def _is_env(value: Any) -> bool:
    return isinstance(value, gymnasium.Env | gymnasium.vector.VectorEnv)


def _plain_parts(value: Any, depth: int = 5) -> Iterator[bytes]:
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
    elif isinstance(value, set | frozenset) and depth:
        yield from sorted(b"".join(_plain_parts(part, depth - 1)) for part in value)
    elif isinstance(value, list | tuple | collections.deque | dict) and depth:
        for part in value.items() if isinstance(value, dict) else value:
            yield from _plain_parts(part, depth - 1)
            if hasattr(part, "__dict__") and not (callable(part) or _is_env(part)):
                yield from _plain_parts(
                    [x for _, x in _attributes(part, depth=1)], min(depth - 1, 2)
                )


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
    with_next_normal = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        set_bit_generator(bits)
        if with_next_normal["has_gauss"]:
            np.random.set_state(with_next_normal)
        random.setstate(state)
