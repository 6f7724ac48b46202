"""Keys and random words for the innermost loops, from a few multiplications each.

On a CPU every call of `jax.random` is a loop that XLA cannot fuse, and costs more than a step of a
small environment. These functions stand in for it there. They take and give ordinary keys, which
`jax.random` accepts, and they give the same bits on every platform. None is cryptographic.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

_GOLDEN = 0x9E3779B9
_SHUFFLE_ROUNDS = 3


@functools.partial(jax.jit, inline=True)  # traced once, though a step calls it over 100 times
def _mix(word: jax.Array) -> jax.Array:
    """MurmurHash3's 32-bit finaliser, a bijection."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return jnp.bitwise_xor(word, word >> 16)


def _words_of(key: jax.Array) -> list[jax.Array]:
    data = jax.random.key_data(key)
    return [data[..., position] for position in range(data.shape[-1])]


def _spend(key: jax.Array) -> None:
    """Lets `jax.debug_key_reuse` see that `key` has been drawn from."""
    if jax.config.values["jax_debug_key_reuse"]:
        jax.random.split(key)


def fold(key: jax.Array, numbers: ArrayLike) -> jax.Array:
    """A new key for each of `numbers`, in their shape, like `jax.random.fold_in`.

    It is a Feistel network over the key's words, so one number never folds two keys into the same
    one, and a stream that keeps folding its key does not shrink into a short cycle. The numbers run
    from 0 to 2**32 - 2.
    """
    words = _words_of(key)
    tweak = (jnp.asarray(numbers).astype(jnp.uint32) + np.uint32(1)) * np.uint32(_GOLDEN)
    for turn in range(2 * len(words) - 1):
        place = turn % len(words)
        words[place] = words[place] + _mix(words[place - 1] + tweak)
    folded: jax.Array = jax.random.wrap_key_data(
        jnp.stack(words, axis=-1), impl=jax.random.key_impl(key)
    )
    return folded


def branch(key: jax.Array, count: int) -> list[jax.Array]:
    """`count` new keys, like `jax.random.split`."""
    _spend(key)
    return [fold(key, np.uint32(index)) for index in range(count)]


def _hash(key: jax.Array, indices: np.ndarray | jax.Array) -> jax.Array:
    word = jnp.asarray(indices) * np.uint32(_GOLDEN)
    for part in _words_of(key):
        word = _mix(word + part)
    mixed: jax.Array = _mix(word)
    return mixed


def hash_words(key: jax.Array, count: int) -> list[jax.Array]:
    """`count` random uint32[] words. Kept apart, each vectorises over mapped instances."""
    _spend(key)
    return [_hash(key, np.array(index + 1, np.uint32)) for index in range(count)]


def hash_arrays(key: jax.Array, count: int, shape: tuple[int, ...]) -> list[jax.Array]:
    """`count` arrays of random uint32 words, like `jax.random.bits`."""
    if jax.random.key_data(key).ndim != 1:
        raise ValueError(f"key must be one key, got an array of shape {key.shape}")
    _spend(key)
    size = math.prod(shape)
    indices = jnp.arange(1, size + 1, dtype=jnp.uint32).reshape(shape)
    return [_hash(key, indices + np.uint32(index * size)) for index in range(count)]


def as_fraction(word: jax.Array) -> jax.Array:
    """float32: a number in `[0, 1)` from each random uint32."""
    return (word >> 8).astype(jnp.float32) / 2**24


def hash_fractions(key: jax.Array, count: int, shape: tuple[int, ...]) -> list[jax.Array]:
    """`count` arrays of uniform float32 numbers in `[0, 1)`."""
    return [as_fraction(words) for words in hash_arrays(key, count, shape)]


def hash_integers(key: jax.Array, shape: tuple[int, ...], bound: jax.Array) -> jax.Array:
    """int32: uniform numbers in `[0, bound)`, for any positive int32 `bound`.

    Each is `bound` times a 64-bit fraction, so that even the largest bounds show no bias.
    """
    high, low = hash_arrays(key, 2, shape)
    size = bound.astype(jnp.uint32)
    rest = high * size
    carry = rest + _upper_half(low, size) < rest
    return (_upper_half(high, size) + carry).astype(jnp.int32)


def _upper_half(first: jax.Array, second: jax.Array) -> jax.Array:
    """`first * second >> 32`, without a 64-bit type."""
    a, b, c, d = first >> 16, first & 0xFFFF, second >> 16, second & 0xFFFF
    middle = a * d + (b * d >> 16)
    return a * c + (middle >> 16) + (b * c + (middle & 0xFFFF) >> 16)


def hash_permutation(key: jax.Array, size: int) -> jax.Array:
    """int32[size]: a random order, like `jax.random.permutation`, with no sort.

    Each round turns the numbers by a random amount, lays all that fit in a square, and shifts every
    row and then every column by a hash of its place. Each of those steps is a bijection.
    """
    side, indices = np.uint32(math.isqrt(size)), jnp.arange(size, dtype=jnp.uint32)
    words = iter(hash_words(key, 3 * _SHUFFLE_ROUNDS))
    for _ in range(_SHUFFLE_ROUNDS):
        indices = (indices + next(words) % np.uint32(size)) % np.uint32(size)
        row, column = indices // side, indices % side
        column = (column + (_mix(row + next(words)) >> 1)) % side
        row = (row + (_mix(column + next(words)) >> 1)) % side
        indices = jnp.where(indices < side * side, row * side + column, indices)
    return indices.astype(jnp.int32)
