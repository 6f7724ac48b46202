"""Splits one root key into named, independent streams."""

import zlib

import jax

from jaxrl._trees import is_key
from jaxrl.core.description import record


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
