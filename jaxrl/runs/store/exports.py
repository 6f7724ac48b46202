"""A policy as one serialised `jax.export` file, which runs without jaxrl."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.base import AgentPolicy
from jaxrl.core.trees import named_leaves, select, strengthen
from jaxrl.runs.errors import InputError, RunError
from jaxrl.runs.store.files import require_local, write_atomically

_PLATFORMS = ("cpu", "cuda", "tpu")


def export_policy(policy: AgentPolicy, out: Path) -> dict[str, Any]:
    """Writes a function of a batch of any size, with only the arguments that this policy needs.

    docs/study.md says what each one means.

    Returns:
        The shapes of the arguments, by name and in order.
    """
    require_local(out)
    if out.is_dir():
        raise InputError(f"out must name a file, and {out} is a folder")
    example = _example_row(policy)

    def act_on_a_row(row: dict[str, Any]) -> Any:
        observation = _like(policy.env.observation_space.zeros(), row["observations"])
        first = strengthen(policy.initial_carry)
        carry = first
        if "carry" in row:
            carry = _like(first, row["carry"])
            carry = policy.observe_reward(carry, row["rewards"]) if "rewards" in row else carry
            carry = select(row["is_first"], first, carry)
        key = jax.random.key(row.get("seeds", 0))
        carry, action, _ = policy(key, carry, observation, row.get("masks"))
        return (_plain(action), _plain(carry)) if "carry" in row else _plain(action)

    def act(*batch: Any) -> Any:
        return jax.vmap(act_on_a_row)(dict(zip(example, batch, strict=True)))

    [size] = jax.export.symbolic_shape("batch")
    shapes = {
        name: jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), row)
        for name, row in example.items()
    }
    try:
        content = jax.export.export(jax.jit(act), platforms=_PLATFORMS)(
            *shapes.values()
        ).serialize()
    except Exception as error:  # a user's network may hold anything, such as a callback
        cause = str(error).strip().partition("\n")[0]
        raise RunError(f"JAX cannot export this policy for any batch size: {cause}") from error
    write_atomically(out, bytes(content))
    return shapes


def _example_row(policy: AgentPolicy) -> dict[str, Any]:
    env, carry = policy.env, strengthen(policy.initial_carry)
    observation, space = env.observation_space.zeros(), env.action_space
    row: dict[str, Any] = {"observations": _plain(observation)}
    has_mask = jax.eval_shape(lambda key: env.action_mask(env.reset(key)), jax.random.key(0))
    mask = None if has_mask is None else jnp.ones((*space.shape, space.n), bool)  # type: ignore[attr-defined]
    if policy.agent.mask(mask) is not None:
        row["masks"] = mask
    if jax.tree.leaves(carry):
        row |= {"carry": _plain(carry), "is_first": jnp.array(True)}
        if _reads(lambda reward: policy.observe_reward(carry, reward), jnp.float32(0)):
            row["rewards"] = jnp.float32(0)
    if _reads(lambda key: policy(key, carry, observation, mask)[:2], jax.random.key(0)):
        row["seeds"] = jnp.uint32(0)
    return row


def _reads(function: Any, argument: jax.Array) -> bool:
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    used = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
    return any(x is jaxpr.invars[0] for x in used)


def _plain(tree: Any) -> Any:
    """An array, or a dict by dotted path: a class of ours could not be read back without us."""
    leaves = named_leaves(tree)
    return leaves[""] if list(leaves) == [""] else leaves


def _like(example: Any, plain: Any) -> Any:
    leaves = [plain[x] for x in named_leaves(example)] if isinstance(plain, Mapping) else [plain]
    return jax.tree.unflatten(jax.tree.structure(example), leaves)
