"""The stage of `check_env` that traces each method as `jit` would, and reads what comes out."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._trees import named_leaves, replace_leaves
from jaxrl.core import spaces
from jaxrl.core.env import Env, MultiPlayerEnv, Outcome
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.simulation.checker.calls import (
    Harmless,
    Unusable,
    abstract_key,
    call,
    paths,
    step_action_space,
)


def check_shapes(env: Env) -> Iterator[str]:
    """Yields the problems with structures, shapes, dtypes and weak types."""

    def trace(method: str, *arguments: Any) -> Any:
        return _trace(method, lambda env, *rest: getattr(env, method)(*rest), env, *arguments)

    players = (env.num_players,) if isinstance(env, MultiPlayerEnv) else ()
    action = _trace("action_space", lambda env: step_action_space(env).zeros(), env)
    declared = _trace("observation_space", _blank_observation, env)

    state = trace("reset", abstract_key())
    yield from _weak_types(state, "reset")
    observation = trace("observe", state)
    sources = {"observation_space": declared, "observe": observation}
    for problem in _differences("observation", sources):
        yield Harmless(problem) if _only_needs_converting(declared, observation) else problem

    mask = trace("action_mask", state)
    if isinstance(env.action_space, spaces.Discrete):
        shape = (*players, *env.action_space.shape, env.action_space.n)
        yield from _expect("action_mask", mask, shape, bool, (jnp.integer,))
    elif mask is not None:
        yield "action_mask: only a Discrete action space has a mask; return None"
    if players:
        yield from _expect("active", trace("active", state), players, bool)
        yield from _expect("game_over", trace("game_over", state), (), bool)

    result = trace("step", abstract_key(), state, action)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Outcome)):
        raise Unusable("step: it gives something else; return the pair (state, jaxrl.Outcome(...))")
    successor, outcome = result
    yield from _differences("state", {"reset": state, "step": successor})
    yield from _weak_types(successor, "step")
    # `VectorEnv` converts these three.
    paid = players
    if isinstance(env, TurnBasedEnv):
        paid = (env.num_players,)
        yield from _expect("current_player", trace("current_player", state), (), jnp.integer)
    yield from _expect("reward", outcome.reward, paid, jnp.floating, (jnp.integer, bool))
    yield from _expect("terminated", outcome.terminated, players, bool, (jnp.integer,))
    yield from _expect("truncated", outcome.truncated, players, bool, (jnp.integer,))
    yield from _check_info(outcome.info, players)

    try:
        frame = trace("render", state)
    except Unusable as error:
        yield Harmless(error)
        return
    if getattr(frame, "dtype", None) != jnp.uint8 or frame.shape[2:] != (3,):
        yield Harmless(f"render: it gives {_spell(frame)}; return uint8[height, width, 3]")


def _blank_observation(env: Env) -> Any:
    space = env.observation_space
    return (space.batched(env.num_players) if isinstance(env, MultiPlayerEnv) else space).zeros()


def _trace(method: str, function: Callable[..., Any], env: Env, *arguments: Any) -> Any:
    """The shapes of `function(env, *arguments)`. A failure names the option at fault, if any."""

    def with_traced(leaves: dict[str, Any]) -> Any:
        def run(leaves: dict[str, Any], *rest: Any) -> Any:
            return function(replace_leaves(env, leaves), *rest)

        return call(method, jax.eval_shape, run, leaves, *arguments)

    options = named_leaves(env)
    try:
        return with_traced(options)
    except Unusable:
        with_traced({})  # If this fails too, the method is at fault and no option is.
        for name, value in options.items():
            try:
                with_traced({name: value})
            except Unusable as error:
                raise Unusable(
                    f"{name}: {method} uses it as a shape or in Python control flow; "
                    "declare it with jaxrl.static()"
                ) from error
        raise


def _check_info(info: Any, players: tuple[int, ...]) -> Iterator[str]:
    if not isinstance(info, dict):
        yield "info: it is not a dict; return a dict of arrays, or leave it out"
        return
    totals = info.get("totals", {})
    if not isinstance(totals, dict):
        yield 'info.totals: it is not a dict; return one such as {"coins": count}'
        return
    logged = {f"info.totals.{name}": value for name, value in totals.items()}
    validity = info.get("totals_valid", {})
    if not isinstance(validity, dict) or validity.keys() - totals.keys():
        yield "info.totals_valid: it must be a dict whose keys are among those of info.totals"
        return
    for name, value in validity.items():
        if str(getattr(value, "dtype", "")) != "bool":
            yield f"info.totals_valid.{name}: it is {_spell(value)}; return a bool"
        logged[f"info.totals_valid.{name}"] = value
    if "score" in info:
        logged["info.score"] = info["score"]
    for name, value in logged.items():
        if getattr(value, "shape", None) not in ((), players):
            yield f"{name}: it is {_spell(value)}, and is logged; return a scalar or rename it"


def _weak_types(state: Any, method: str) -> Iterator[str]:
    for path, leaf in paths("state", state).items():
        if leaf.weak_type:
            yield Harmless(
                f"{path}: {method} makes it from a Python number, whose weak type compiles twice; "
                f"give it a dtype, as in jnp.{leaf.dtype}(value)"
            )


def _only_needs_converting(declared: Any, observation: Any) -> bool:
    """Whether they differ only in the dtype of a Box of floats, which a network gets as float32."""
    if jax.tree.structure(declared) != jax.tree.structure(observation):  # type: ignore[operator]
        return False
    return all(
        wanted.shape == given.shape
        and (wanted.dtype == given.dtype or jnp.issubdtype(wanted.dtype, jnp.floating))
        for wanted, given in zip(*map(jax.tree.leaves, (declared, observation)), strict=True)
    )


def _differences(name: str, trees: dict[str, Any]) -> Iterator[str]:
    """Compares two trees, which `trees` holds under the names of their sources."""
    (first_source, first), (second_source, second) = trees.items()
    firsts, seconds = paths(name, first), paths(name, second)
    for path in firsts | seconds:
        one, other = _spell(firsts.get(path)), _spell(seconds.get(path))
        if one != other:
            yield (
                f"{path}: {first_source} gives {one} but {second_source} gives {other}; "
                "make them agree"
            )
    structures = {jax.tree.structure(tree) for tree in trees.values()}
    if firsts.keys() == seconds.keys() and len(structures) > 1:
        yield f"{name}: {first_source} and {second_source} use other containers; make them agree"


def _expect(
    name: str, value: Any, shape: tuple[int, ...], kind: Any, harmless_kinds: tuple[Any, ...] = ()
) -> Iterator[str]:
    dtype = {bool: "bool", jnp.integer: "int32"}.get(kind, "float32")
    problem = f"{name}: it is {_spell(value)}; return {dtype}{list(shape)}"
    if getattr(value, "shape", None) != shape:
        yield problem
    elif any(jnp.issubdtype(value.dtype, other) for other in harmless_kinds):
        yield Harmless(problem)
    elif not jnp.issubdtype(value.dtype, kind):
        yield problem


def _spell(value: Any) -> str:
    if hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__}"
