"""Finds and replaces the random keys that an environment keeps in its state."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from jaxrl._compute.hashing import fold
from jaxrl._trees import is_key, raw_data
from jaxrl.core.env import Env


def with_new_keys(key: jax.Array, env: Env, state: Any) -> Any:
    """`state` with other keys, so that stepping it does not show the draws that will really come.

    It replaces every typed key, and every array of uint32 that `env.step` uses as a raw key.
    """
    leaves, structure = jax.tree.flatten(state)
    for index, (leaf, is_raw_key) in enumerate(zip(leaves, _raw_keys(env, state), strict=True)):
        if is_raw_key or is_key(leaf):
            words = jax.random.bits(fold(key, index), raw_data(leaf).shape, raw_data(leaf).dtype)
            impl = None if is_raw_key else jax.random.key_impl(leaf)
            leaves[index] = words if is_raw_key else jax.random.wrap_key_data(words, impl=impl)
    return jax.tree.unflatten(structure, leaves)


def _raw_keys(env: Env, state: Any) -> list[bool]:
    """For each leaf. Its dtype cannot tell, since a board of bits has the same."""
    is_words = [_is_words(jax.typeof(leaf)) for leaf in jax.tree.leaves(state)]
    if not any(is_words):
        return is_words

    def step(state: Any) -> Any:
        return env.step(jax.random.key(0), state, env.action_space.zeros())

    program = jax.make_jaxpr(step)(state).jaxpr
    becomes_key = _become_keys(program, [False] * len(program.outvars))
    return [both == (True, True) for both in zip(is_words, becomes_key, strict=True)]


def _is_words(value: Any) -> bool:
    return _is_uint32(value) and value.ndim > 0


def _is_uint32(value: Any) -> bool:
    return bool(value.dtype == jnp.uint32)


def _become_keys(program: Jaxpr, results_do: Sequence[bool]) -> list[bool]:
    """For each argument of `program`, whether its words are made into a key.

    `jax.random` wraps a raw key before it draws, so this follows uint32 values back from there.
    """
    found = {x for x, does in zip(program.outvars, results_do, strict=True) if does and _is_var(x)}
    for step in reversed(program.eqns):
        results = [result in found for result in step.outvars]
        bodies = [x for x in jaxprs_in_params(step.params) if len(x.outvars) == len(results)]
        if bodies:
            # A branch or a loop has arguments of its own, before those that it passes to a body.
            sources = [
                argument
                for body in bodies
                for argument, does in zip(
                    reversed(step.invars), reversed(_become_keys(body, results)), strict=False
                )
                if does
            ]
        else:
            sources = step.invars if any(results) or step.primitive.name == "random_wrap" else []
        found |= {x for x in sources if _is_var(x) and _is_uint32(x.aval)}
    return [argument in found for argument in program.invars]


def _is_var(value: Any) -> bool:
    return isinstance(value, Var)
