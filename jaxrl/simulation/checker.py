"""Checks an environment against the contract that training relies on."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import spaces
from jaxrl.core.description import named_leaves, replace_leaves
from jaxrl.core.env import Env, MultiPlayerEnv, Outcome
from jaxrl.simulation.checker_values import check_values, sample_action

Problems = Iterator[str]


def check_env(env: Env, *, seed: int = 0, num_envs: int = 16, num_steps: int = 256) -> None:
    """Checks `env`'s structure, purity and tracing, then its values over random play.

    Raises:
        ValueError: With a line for each problem, which names the field and the fix.
    """
    problems = find_problems(env, seed, num_envs, num_steps)
    if problems:
        raise ValueError("\n".join([f"{type(env).__name__} breaks the contract:", *problems]))


def find_problems(env: Env, seed: int = 0, num_envs: int = 16, num_steps: int = 256) -> list[str]:
    """The problems of the first stage that has any, since each stage relies on those before."""
    key = jax.random.key(seed)
    stages = (
        _check_description(env),
        _check_tracing(env, key),
        _check_purity(env, key),
        check_values(env, key, num_envs, num_steps),
    )
    for stage in stages:
        try:
            problems = list(stage)
        except _Unusable as error:
            problems = [str(error)]
        if problems:
            return problems
    return []


class _Unusable(Exception):
    """A method failed, so nothing that needs its result can be checked."""


def _check_description(env: Env) -> Problems:
    if not isinstance(env, Env):
        yield f"env: {env!r} is not an instance of jaxrl.Env; subclass it and pass an instance"
        return
    fields = {field.name: field for field in dataclasses.fields(env)}
    declared = {name for cls in type(env).__mro__ for name in vars(cls).get("__annotations__", {})}
    if "__dataclass_fields__" not in vars(type(env)) and (declared | vars(env).keys()) - {
        *fields,
        *type(env).__dataclass_fields__,
    }:
        yield "env: its options are not fields; decorate it with @dataclass(frozen=True)"
    for name, field in fields.items():
        value = getattr(env, name)
        if field.metadata.get("static"):
            try:
                hash(value)
            except TypeError:
                yield f"{name}: a static option must be hashable; use a tuple, or drop static()"
        elif not all(isinstance(x, _ARRAY_LIKE) for x in jax.tree.leaves(value)):
            yield f"{name}: {value!r} is not a number or an array; declare it with jaxrl.static()"
    for name in ("observation_space", "action_space"):
        if not isinstance(_call(name, lambda name=name: getattr(env, name)), spaces.Space):  # type: ignore[misc]
            yield f"{name}: it is not a space; make it a @property that returns one of jaxrl.spaces"


_ARRAY_LIKE = (bool, int, float, np.generic, np.ndarray, jax.Array)


def _check_tracing(env: Env, key: jax.Array) -> Problems:
    """Traces every method as `jit` would, and compares the shapes and dtypes that come out."""

    def trace(method: str, *arguments: Any) -> Any:
        def call(env: Env, *arguments: Any) -> Any:
            return getattr(env, method)(*arguments)

        try:
            return _call(method, lambda: jax.eval_shape(call, env, *arguments))
        except _Unusable:
            # If it works with the options held constant, one of them must be static.
            _call(method, lambda: jax.eval_shape(lambda *rest: call(env, *rest), *arguments))
            culprits = [n for n in named_leaves(env) if _fails_when_traced(env, n, call, arguments)]
            raise _Unusable(
                f"{', '.join(culprits) or 'an option'}: {method} uses it as a shape or in Python "
                "control flow; declare it with jaxrl.static()"
            ) from None

    several = isinstance(env, MultiPlayerEnv)
    players = (env.num_players,) if isinstance(env, MultiPlayerEnv) else ()
    state = trace("reset", key)
    yield from _weak_types("state", state, "reset")

    space = env.observation_space.batched(*players) if several else env.observation_space
    observation = trace("observe", state)
    yield from _differences(
        "observation", jax.eval_shape(space.zeros), "observation_space", observation, "observe"
    )

    mask = trace("action_mask", state)
    if isinstance(env.action_space, spaces.Discrete):
        shape = (*players, *env.action_space.shape, env.action_space.n)
        yield from _expect("action_mask", mask, shape, bool, "one entry for each action")
    elif mask is not None:
        yield "action_mask: only a Discrete action space has a mask; return None"
    if several:
        yield from _expect("active", trace("active", state), players, bool, "one for each player")
        yield from _expect("game_over", trace("game_over", state), (), bool, "one for the game")

    result = trace("step", key, state, jax.eval_shape(lambda: sample_action(env, key, None)))
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Outcome)):
        raise _Unusable("step: it must return the pair (state, jaxrl.Outcome(...))")
    successor, outcome = result
    yield from _differences("state", state, "reset", successor, "step")
    yield from _weak_types("state", successor, "step")
    each = "one for each player" if several else "a scalar"
    yield from _expect("reward", outcome.reward, players, jnp.floating, each)
    yield from _expect("terminated", outcome.terminated, players, bool, each)
    yield from _expect("truncated", outcome.truncated, players, bool, each)
    if not isinstance(outcome.info, dict):
        yield "info: it must be a dict of arrays; leave it out if there is none"

    frame = trace("render", state)
    if getattr(frame, "dtype", None) != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        yield f"render: it gives {_spell(frame)}; return uint8[height, width, 3]"


def _fails_when_traced(env: Env, leaf: str, call: Callable[..., Any], arguments: Any) -> bool:
    def with_leaf(value: Any, *rest: Any) -> Any:
        return call(replace_leaves(env, {leaf: value}), *rest)

    try:
        jax.eval_shape(with_leaf, named_leaves(env)[leaf], *arguments)
    except Exception:
        return True
    return False


def _check_purity(env: Env, key: jax.Array) -> Problems:
    """Calls each method twice, outside `jit`, with equal arguments."""

    def episode_start() -> dict[str, Any]:
        reset_key, action_key, step_key = jax.random.split(jax.random.clone(key), 3)
        state = _call("reset", lambda: env.reset(reset_key))
        before = _host_copy(state)
        observation = _host_copy(_call("observe", lambda: env.observe(state)))
        action = sample_action(env, action_key, env.action_mask(state))
        stepped = _host_copy(_call("step", lambda: env.step(step_key, state, action)))
        changed = _first_difference(before, _host_copy(state))
        if changed is not None:
            raise _Unusable(f"state{changed}: step changed it in place; return a new state")
        return {"reset": before, "observe": observation, "step": stepped}

    # A few tries, because hidden randomness may happen to repeat.
    first, *repeats = (episode_start() for _ in range(4))
    for method in first:
        if any(_first_difference(first[method], x[method]) is not None for x in repeats):
            yield (
                f"{method}: equal arguments gave different results; draw all randomness from the "
                "key, and keep whatever changes in the state"
            )
            return

    def reuse(method: str, *arguments: Any) -> Problems:
        try:
            with jax.debug_key_reuse(True):
                jax.make_jaxpr(getattr(env, method))(key, *arguments)
        except jax.errors.KeyReuseError:
            yield f"{method}: it draws twice from one key; jax.random.split it first"

    state = jax.eval_shape(env.reset, key)
    yield from reuse("reset")
    yield from reuse("step", state, jax.eval_shape(lambda: sample_action(env, key, None)))


def _call(method: str, function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:  # the user's code may raise anything
        summary = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        tracing = jax.errors.JAXTypeError | jax.errors.JAXIndexError
        fix = "use jnp, jnp.where and jax.lax in place of NumPy and Python's if, int and float"
        if isinstance(error, tracing):
            raise _Unusable(f"{method}: it cannot run under jit ({summary}); {fix}") from error
        hint = "; return only arrays, in tuples, dicts or NamedTuples" * ("valid JAX" in str(error))
        raise _Unusable(f"{method}: it raised {summary}{hint}") from error


def _leaves(tree: Any) -> dict[str, Any]:
    return {f".{name}" if name else "": leaf for name, leaf in named_leaves(tree).items()}


def _weak_types(name: str, tree: Any, method: str) -> Problems:
    for path, leaf in _leaves(tree).items():
        if leaf.weak_type:
            yield (
                f"{name}{path}: {method} makes it from a Python number, whose weak type compiles "
                f"twice; give it a dtype, as in jnp.{leaf.dtype}(value)"
            )


def _differences(name: str, wanted: Any, source: str, got: Any, method: str) -> Problems:
    wanted_leaves, leaves = _leaves(wanted), _leaves(got)
    for path in wanted_leaves | leaves:
        first, second = _spell(wanted_leaves.get(path)), _spell(leaves.get(path))
        if first != second:
            yield f"{name}{path}: {source} gives {first} but {method} gives {second}; make them agree"
    structures = jax.tree.structure(wanted), jax.tree.structure(got)
    if wanted_leaves.keys() == leaves.keys() and structures[0] != structures[1]:  # type: ignore[operator]
        yield f"{name}: {source} and {method} use different containers; make them agree"


def _expect(name: str, value: Any, shape: tuple[int, ...], dtype: Any, meaning: str) -> Problems:
    if getattr(value, "shape", None) != shape or not jnp.issubdtype(value.dtype, dtype):
        wanted = "bool" if dtype is bool else "float32"
        yield f"{name}: it is {_spell(value)}; return {wanted}{list(shape)}, {meaning}"


def _spell(value: Any) -> str:
    if hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__}"


def _host_copy(tree: Any) -> dict[str, bytes]:
    def content(leaf: Any) -> bytes:
        is_key = jnp.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()

    return {path: content(leaf) for path, leaf in _leaves(tree).items()}


def _first_difference(first: dict[str, bytes], second: dict[str, bytes]) -> str | None:
    return next((path for path in first | second if first.get(path) != second.get(path)), None)
