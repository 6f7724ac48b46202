"""Splits one root key into named, independent streams."""

import zlib

import jax
import jax.numpy as jnp

from jaxrl.core.description import is_key, record


def stream(key: jax.Array, name: str) -> jax.Array:
    """The key of the stream called `name`. Adding or dropping a stream moves no other."""
    return jax.random.fold_in(key, zlib.crc32(name.encode()))


def instance_keys(key: jax.Array, ids: jax.Array) -> jax.Array:
    """key[len(ids)]: `fold_in(key, i)` for each id, whatever other ids there are."""
    return jax.vmap(lambda index: jax.random.fold_in(key, index))(ids)


def as_key(key: jax.Array) -> jax.Array:
    """Returns a typed key, given a typed key or a raw one from `jax.random.PRNGKey`."""
    if not hasattr(key, "dtype"):
        raise ValueError(f"key must be a JAX key such as jax.random.key(0), got {key!r}")
    if is_key(key):
        return key
    typed: jax.Array = jax.random.wrap_key_data(key)
    return typed


@record
class Seeds:
    """Separate roots for the environments and the agent. Pass it wherever training takes a key.

    `Seeds(key, key)` gives the same run as `key` alone.
    """

    env: jax.Array  # key[]: starts, dynamics and evaluation
    agent: jax.Array  # key[]: initial weights, exploration and replay sampling

    @staticmethod
    def of(key: "jax.Array | Seeds") -> "Seeds":
        """Accepts a root key or `Seeds`."""
        env, agent = (key.env, key.agent) if isinstance(key, Seeds) else (key, key)
        return Seeds(as_key(env), as_key(agent))


def hash_words(key: jax.Array, count: int) -> list[jax.Array]:
    """`count` random uint32[] words, hashed from the key's own bits.

    It stands in for `jax.random.bits` in very cheap environments: on a CPU, that call is a loop
    which XLA cannot fuse, and takes longer than the rest of a Snake step.
    """

    def mix(word: jax.Array) -> jax.Array:  # MurmurHash3's 32-bit finaliser, a bijection
        word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
        word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
        return jnp.bitwise_xor(word, word >> 16)

    data = jax.random.key_data(key)
    words = []
    for index in range(1, count + 1):
        word = jnp.uint32(index * 0x9E3779B9 % 2**32)
        for position in range(data.shape[-1]):
            word = mix(word + data[..., position])
        words.append(mix(word))
    return words
