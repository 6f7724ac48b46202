"""Checks an agent against the contract that training relies on."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Natural, check
from jaxrl._checks.refusals import already_accepted
from jaxrl._trees import is_key, raw_data, strengthen
from jaxrl.agents.base import Agent, Weights
from jaxrl.core.host import require_pure
from jaxrl.core.seeds import Seeds
from jaxrl.core.spaces import Discrete
from jaxrl.simulation.checker.calls import Unusable, abstract_key, call, paths, problems_of
from jaxrl.statistics.moments import Moments
from jaxrl.training import loop, sharding
from jaxrl.training.probes import check_learning
from jaxrl.training.whole_run import train

_ITERATIONS = 4
_LONGEST_WARM_UP = 100_000  # steps, in which the checks wait for the first update


def check_agent(agent: Agent, *, seed: int = 0, learning_steps: int = 100_000) -> None:
    """Checks `agent`'s state, purity and keys, runs it briefly in several ways, and has it learn.

    The check on two devices needs JAX to see two, as with `JAX_NUM_CPU_DEVICES=2`.

    Args:
        learning_steps: The length of a run on each of two tiny problems with known answers, which
            take the place of the agent's environment and network. 0 leaves them out.

    Raises:
        ValueError: With a line for each problem, which names the field and the fix.
    """
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be an instance of jaxrl.Agent, got {agent!r}")
    require_pure(agent.env, "check_agent", 'check the agent on one, such as "cartpole"')
    key = jax.random.key(check("seed", Natural, seed))
    stages = (
        check_shapes(agent),
        _check_purity(agent),
        _check_one_trace(agent),
        _check_runs(agent, key),
        check_learning(agent, key, check("learning_steps", Natural, learning_steps)),
    )
    for stage in stages:
        if problems := problems_of(stage):
            raise ValueError("\n".join([f"{type(agent).__name__} breaks the contract:", *problems]))


def check_shapes(agent: Agent) -> Iterator[str]:
    """What tracing alone shows, with nothing compiled."""
    cls = type(agent)
    if "__dataclass_fields__" not in vars(cls) and _plain_annotations(cls):
        yield f"{cls.__name__}: its settings are not fields; add @dataclass(frozen=True)"
    state = _first_state(agent)
    result = call("step", jax.eval_shape, cls.step, agent, state)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise Unusable("step: it must return the new state and a dict of metrics")
    before, after = paths("state", state), paths("state", result[0])
    structure: object = jax.tree.structure(state)
    if structure != jax.tree.structure(result[0]):
        where = min(before.keys() ^ after.keys(), default="state")
        yield f"{where}: step changes the state's structure; return what init does"
        return
    for path, old in before.items():
        if (old.shape, old.dtype) != ((new := after[path]).shape, new.dtype):
            change = " to ".join(f"{x.dtype}{list(x.shape)}" for x in (old, new))
            yield f"{path}: step changes it from {change}; give it its final type in init"
    for name, metric in result[1].items():
        if not isinstance(metric, Moments | jax.ShapeDtypeStruct):
            yield f"metrics[{name!r}]: it must be an array, or Moments.of(values, where)"

    def act(agent: Agent, state: Any, key: jax.Array) -> Any:
        env = agent.env
        space = env.action_space
        mask = jnp.ones((*space.shape, space.n), bool) if isinstance(space, Discrete) else None
        view = env.observation_space.zeros(), mask
        _, action, _ = agent.policy(state)(key, agent.initial_carry, *view)
        return env.action_space.cast(action, "action")

    call("weights", jax.eval_shape, cls.weights, agent, state)
    call("act", jax.eval_shape, act, agent, state, abstract_key())


def _plain_annotations(cls: type) -> list[str]:
    annotations = vars(cls).get("__annotations__", {})
    return [name for name, kind in annotations.items() if "ClassVar" not in str(kind)]


def _first_state(agent: Agent) -> Any:
    def init(agent: Agent, key: jax.Array) -> Any:
        return strengthen(agent.init(Seeds(key, jax.random.clone(key)), 1000))

    try:
        return call("init", jax.eval_shape, init, agent, abstract_key())
    except Unusable as error:
        if "Seeds" not in str(error):
            raise
        advice = "it is given Seeds, so draw from Seeds.of(key).agent"
        raise Unusable(f"{error}; {advice}") from error.__cause__


def _check_purity(agent: Agent) -> Iterator[str]:
    state = _first_state(agent)

    def program() -> str:
        # A new function each time, which no cache has seen.
        traced = call("step", jax.make_jaxpr(lambda *x: type(agent).step(*x)), agent, state)
        constants = [x for x in traced.consts if not is_key(x)]
        text = str(traced.jaxpr.pretty_print(source_info=False))
        return _without_addresses(text) + repr([np.asarray(x).tobytes() for x in constants])

    with jax.debug_key_reuse(True):
        call("step", jax.make_jaxpr(lambda *x: type(agent).step(*x)), agent, state)
    if program() != program():
        yield (
            "step: equal arguments give different programs; draw all randomness from the state's "
            "key, and keep whatever changes in the state"
        )


def _check_one_trace(agent: Agent) -> Iterator[str]:
    """Whether `jax.jit(step)` would compile a second time, in a loop or for an equal agent."""
    first = jax.eval_shape(lambda key: agent.init(Seeds.of(key), 1000), abstract_key())
    second = paths("state", jax.eval_shape(type(agent).step, agent, first)[0])
    for path, leaf in paths("state", first).items():
        if leaf.weak_type != second[path].weak_type:
            yield (
                f"{path}: it is a Python number before or after step, so step is traced twice; "
                "give it a dtype, as in jnp.float32(0)"
            )
    with already_accepted():
        copy = dataclasses.replace(agent)
    for field in dataclasses.fields(agent):
        ours, copied = getattr(agent, field.name), getattr(copy, field.name)
        if field.metadata.get("static") and ours is not copied and ours != copied:
            yield f"{field.name}: equal agents differ in it, so each compiles; make it a property"


def _without_addresses(text: str) -> str:
    return " ".join(word for word in text.split() if not word.startswith("0x"))


def _check_runs(agent: Agent, key: jax.Array) -> Iterator[str]:
    """A few iterations past any warm-up: in chunks, for two seeds at once, and on two devices."""
    start, advance = jax.jit(loop.start, static_argnums=2), jax.jit(loop.advance)
    first = start(agent, key, _LONGEST_WARM_UP)
    iterations, whole = _ITERATIONS, advance(agent, first, _ITERATIONS)
    while iterations * agent.steps_per_iteration < _LONGEST_WARM_UP and not _has_learned(
        agent, first.state, whole.state
    ):
        iterations, whole = 2 * iterations, advance(agent, whole, iterations)
    iterations += _ITERATIONS
    whole, steps = advance(agent, whole, _ITERATIONS), iterations * agent.steps_per_iteration
    if whole.diverged:
        yield "step: a loss or a weight is NaN or infinite at the start; guard divisions and logs"
        return
    in_chunks = advance(agent, advance(agent, first, 1), iterations - 1)
    if differing := _differences(whole.state, in_chunks.state):
        yield f"{differing[0]}: it depends on how a run is cut into chunks; make step pure"
    other = start(agent, jax.random.fold_in(key, 1), _LONGEST_WARM_UP)
    if not _differences(first.state, other.state):
        yield "init: two seeds give the same state; draw from the key that it is given"
    keys = [path for path, leaf in paths("state", first.state).items() if is_key(leaf)]
    if keys and not set(keys) & set(_differences(first.state, whole.state)):
        yield f"{keys[0]}: step never changes it, so its draws repeat; split it and keep a part"

    mapped = jax.vmap(lambda key: train(key, agent, steps, 1))
    call("step, under vmap", jax.eval_shape, mapped, jax.random.split(key))
    if jax.local_device_count() > 1 and all(n % 2 == 0 for n in agent.split_sizes.values()):
        yield from _check_devices(agent, key, steps)


def _has_learned(agent: Agent, first: Any, later: Any) -> bool:
    """A normaliser changes during a warm-up too."""
    weights = (agent.weights(state) for state in (first, later))
    return bool(_differences(*(x.params if isinstance(x, Weights) else x for x in weights)))


def _check_devices(agent: Agent, key: jax.Array, steps: int) -> Iterator[str]:
    mesh = sharding.env_mesh(jax.local_devices()[:2])
    try:
        state, _ = call("step, on two devices", lambda: train(key, agent, steps, 1, mesh=mesh))
    except Unusable as error:
        raise Unusable(f"{error}; mark each field that has a row for each env per_env()") from error
    for path in sharding.unequal_copies(state)[:3]:
        yield f"state.{path}: {sharding.UNEQUAL_COPIES}"


def _differences(first: Any, second: Any) -> list[str]:
    def content(leaf: Any) -> bytes:
        return np.asarray(raw_data(leaf)).tobytes()

    others = paths("state", second)
    return [
        path for path, x in paths("state", first).items() if content(x) != content(others[path])
    ]
