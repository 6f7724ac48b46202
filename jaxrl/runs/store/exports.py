"""A policy as one serialised `jax.export` file, which runs without jaxrl."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._trees import named_leaves, select, strengthen
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.env import Env
from jaxrl.core.host import HostEnv
from jaxrl.runs.errors import RunError
from jaxrl.runs.store.files import Output, require_replaceable, write_atomically

Row = dict[str, Any]

_PLATFORMS = ("cpu", "cuda", "tpu")
# JAX stores the name of the exported function. Earlier exports name this module's in their program.
_EXPORT = Output(
    command="export",
    suffix=".jaxexport",
    mark=rb"(?s).\x00\x00\x00.*(\x0c\x00\x00\x00jaxrl_policy\x00|export_policy\.<locals>\.act_on_a_row)",
)


def export_policy(policy: AgentPolicy, out: Path) -> dict[str, Any]:
    """Writes a function of a batch of any size, with only the arguments that this policy needs.

    docs/study.md says what each one means.

    Returns:
        The shapes of the arguments, by name and in order.
    """
    require_replaceable(out, _EXPORT)
    example = _example_row(policy)

    def jaxrl_policy(*batch: Any) -> Any:
        return jax.vmap(lambda row: _act(policy, row))(dict(zip(example, batch, strict=True)))

    [size] = jax.export.symbolic_shape("batch")
    try:
        example = _without_the_critics(policy, example)
        shapes = {
            name: jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), row)
            for name, row in example.items()
        }
        exported = jax.export.export(jax.jit(jaxrl_policy), platforms=_PLATFORMS)(*shapes.values())
        content = exported.serialize()
    except Exception as error:  # a user's network may hold anything, such as a callback
        cause = str(error).strip().partition("\n")[0]
        raise RunError(f"JAX cannot export this policy for any batch size: {cause}") from error
    write_atomically(out, bytes(content))
    return shapes


def _act(policy: AgentPolicy, row: Row) -> Any:
    """The action for one row of the arguments, and with memory the next carry."""
    env = policy.env
    observation = _like(_example_observation(env), row["observations"])
    if isinstance(env, HostEnv):
        observation = env.to_observation(observation)
    carry = first = strengthen(policy.initial_carry)
    if "carry" in row:
        carry = _like(first, row["carry"])
        carry = policy.observe_reward(carry, row["rewards"]) if "rewards" in row else carry
        carry = select(row["is_first"], first, carry)
    key = jax.random.key(row.get("seeds", 0))
    carry, action, _ = policy(key, carry, observation, row.get("masks"))
    if isinstance(env, HostEnv):
        action = env.to_action(action)
    if "carry" not in row:
        return _plain(action)
    return _plain(action), _only(_plain(carry), named_leaves(row["carry"]))


def _without_the_critics(policy: AgentPolicy, row: Row) -> Row:
    """Drops the entries of the observation that reach no action, now or through the carry.

    The parts of the carry that reach none go with them, since those may be what reads them.
    """
    if not isinstance(row["observations"], dict):
        return row
    needed: dict[str, set[str]] = {"observations": set(), "carry": set()}

    def results(row: Row) -> Any:
        if "carry" not in row:
            return _act(policy, row)
        action, carry = _act(policy, row)
        return action, [x for name, x in named_leaves(carry).items() if name in needed["carry"]]

    inputs = [(argument, name) for argument in sorted(row) for name in named_leaves(row[argument])]
    while True:
        # JAX keeps only the inputs on which a result depends. A new function is traced anew.
        kept = jax.export.export(jax.jit(lambda x: results(x)))(row).module_kept_var_idx
        before = len(needed["carry"])
        for argument, name in (inputs[index] for index in kept):
            needed.setdefault(argument, set()).add(name)
        if len(needed["carry"]) == before:
            break
    # A policy that reads nothing still needs an argument that gives the size of the batch.
    if len(needed["observations"]) in (0, len(row["observations"])):
        return row
    row = row | {
        name: _only(row[name], needed[name]) for name in ("observations", "carry") if name in row
    }
    if not needed["carry"]:
        return {name: x for name, x in row.items() if name not in ("carry", "is_first", "rewards")}
    return row


def _example_row(policy: AgentPolicy) -> Row:
    env, carry = policy.env, strengthen(policy.initial_carry)
    observation, space = env.observation_space.zeros(), env.action_space
    row: Row = {"observations": _plain(_example_observation(env))}
    has_mask = jax.eval_shape(lambda key: env.action_mask(env.reset(key)), jax.random.key(0))
    mask = None if has_mask is None else jnp.ones((*space.shape, space.n), bool)  # type: ignore[attr-defined]
    gives_masks = not isinstance(env, HostEnv) or env.host_facts.gives_masks
    if gives_masks and policy.agent.mask(mask) is not None:
        row["masks"] = mask
    if jax.tree.leaves(carry):
        row |= {"carry": _plain(carry), "is_first": jnp.array(True)}
        if _reads(lambda reward: policy.observe_reward(carry, reward), jnp.float32(0)):
            row["rewards"] = jnp.float32(0)
    if _reads(lambda key: policy(key, carry, observation, mask)[:2], jax.random.key(0)):
        row["seeds"] = jnp.uint32(0)
    return row


def _example_observation(env: Env) -> Any:
    """An export of a host environment takes and gives what the environment itself does."""
    return env.example_observation() if isinstance(env, HostEnv) else env.observation_space.zeros()


def _reads(function: Any, argument: jax.Array) -> bool:
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    used = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
    return any(x is jaxpr.invars[0] for x in used)


def _plain(tree: Any) -> Any:
    """An array, or a dict by dotted path: a class of ours could not be read back without us."""
    leaves = named_leaves(tree)
    return leaves[""] if list(leaves) == [""] else leaves


def _only(plain: Any, names: Container[str]) -> Any:
    return {k: x for k, x in plain.items() if k in names} if isinstance(plain, dict) else plain


def _like(example: Any, plain: Any) -> Any:
    """The inverse of `_plain`. An entry that is left out keeps its value in `example`."""
    leaves = named_leaves(example) | named_leaves(plain)
    return jax.tree.unflatten(jax.tree.structure(example), leaves.values())
