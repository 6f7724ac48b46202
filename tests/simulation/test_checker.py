import dataclasses
import functools
import itertools
import random
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Outcome, spaces
from jaxrl.simulation.checker import find_faults, find_problems
from jaxrl.wrappers import TimeLimit
from tests.simulation.games import Table

check_env = functools.partial(jaxrl.check_env, num_envs=4, num_steps=32)


@pytest.mark.parametrize("name", jaxrl.envs.names())
def test_every_built_in_environment_passes(name):
    jaxrl.check_env(jaxrl.envs.make(name), num_envs=4)


@dataclasses.dataclass(frozen=True)
class Valid(jaxrl.Env):
    """The base of the broken ones: `x` rises by `stride`, and the episode ends at 1."""

    stride: float = 0.25

    observation_space = spaces.Box(0.0, 1.0, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return {"x": jnp.float32(0)}

    def step(self, key, state, action):
        x = state["x"] + self.stride
        return {"x": x}, Outcome(1.0, x >= 1, False)

    def observe(self, state):
        return state["x"][None]


class Point(NamedTuple):
    position: jax.Array
    noise_key: jax.Array


@dataclasses.dataclass(frozen=True)
class Drift(jaxrl.Env):
    """Continuous actions, traced bounds, an array option, a cached property and a nested `jit`."""

    reach: float = 2.0
    goal: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(2, np.float32))

    @property
    def observation_space(self):
        return spaces.Dict(at=spaces.Box(-self.reach, self.reach, (2,)), far=spaces.Discrete(2))

    @functools.cached_property
    def action_space(self):
        return spaces.Box(-1.0, 1.0, (2,))

    def reset(self, key):
        return Point(jnp.zeros(2, jnp.float32), key)

    def step(self, key, state, action):
        position = jnp.clip(state.position + jax.nn.relu(action), -self.reach, self.reach)
        reward = jax.lax.cond(action[0] > 0, lambda: position @ self.goal, lambda: jnp.float32(0))
        return state._replace(position=position), Outcome(reward, False, False, {"score": reward})

    def observe(self, state):
        return {"at": state.position, "far": (state.position[0] > 1).astype(jnp.int32)}


@pytest.mark.parametrize(
    "env", [Valid(), Drift(), Table(shared=True)], ids=lambda env: type(env).__name__
)
def test_a_reasonable_environment_raises_no_alarm(env):
    check_env(env)


def variant(base=Valid, **members):
    return type("Broken", (base,), members)()


def with_outcome(base=Valid, **changes):
    """`base`, with fields of the outcome replaced by functions of the next state."""

    def step(self, key, state, action):
        state, outcome = base.step(self, key, state, action)
        return state, dataclasses.replace(outcome, **{k: f(state) for k, f in changes.items()})

    return variant(base, step=step)


def with_x(function):
    """`Valid`, with the next `x` given by `function(key, x)`."""

    def step(self, key, state, action):
        return {"x": function(key, state["x"])}, Outcome(0.0, False, False)

    return variant(step=step)


def with_field(value, marker=dataclasses.field, **members):
    fields = [("size", object, marker(default=None))]
    cls = dataclasses.make_dataclass("Broken", fields, bases=(Valid,), frozen=True)
    return type("Broken", (cls,), members)(size=value)


def step_in_place(self, key, state, action):
    state["x"] = state["x"] + 0.25
    return state, Outcome(0.0, state["x"] >= 1, False)


class Undecorated(Valid):
    gravity: float = 9.8


COUNTER = itertools.count()
GENERATOR = np.random.default_rng(0)

BROKEN = {
    "a class": (Valid, "env: .* is not an instance of jaxrl.Env; subclass it"),
    "no decorator": (Undecorated(), r"Undecorated: its options are not fields; add @dataclass"),
    "no decorator, wrapped": (TimeLimit(Undecorated(), 5), "Undecorated: .*; add @dataclass"),
    "a derived attribute": (
        variant(__post_init__=lambda self: object.__setattr__(self, "half", self.stride / 2)),
        "half: it is not a field, so jit drops it; make it a field or a @property",
    ),
    "a text leaf": (with_field("large"), "size: 'large' is not a number.*jaxrl.static"),
    "an unhashable static": (with_field([1], jaxrl.static), "size: .* hashable; use a tuple"),
    "a traced shape": (
        with_field(1, observe=lambda self, state: jnp.full(self.size, state["x"])),
        "size: observe uses it as a shape .*; declare it with jaxrl.static",
    ),
    "a traced space": (
        with_field(2, action_space=property(lambda self: spaces.Discrete(self.size))),
        "size: action_space uses it as a shape .*; declare it with jaxrl.static",
    ),
    "a space as a method": (
        variant(action_space=lambda self: spaces.Discrete(2)),
        "action_space: it is not a space; make it a @property",
    ),
    "an unregistered state": (
        variant(reset=lambda self, key: object()),
        "reset: .*; return only arrays, in tuples, dicts or NamedTuples",
    ),
    "a Python branch": (
        with_x(lambda key, x: x if x > 0 else x + 1),
        r"step: it cannot run under jit \(TracerBool.*; use jnp, jnp.where",
    ),
    "NumPy on the state": (with_x(lambda key, x: np.sin(x)), "step: it cannot run .*; use jnp"),
    "a plain bug": (with_x(lambda key, x: 1 / 0), "step: it raised ZeroDivisionError"),
    "a weak type": (
        variant(reset=lambda self, key: {"x": jnp.asarray(0.0)}),
        r"state.x: reset makes it from a Python number.*; give it a dtype, as in jnp.float32",
    ),
    "a changing dtype": (
        with_x(lambda key, x: x.astype(jnp.int32)),
        r"state.x: reset gives float32\[\] but step gives int32\[\]; make them agree",
    ),
    "a changing structure": (
        with_x(lambda key, x: (x, x)),
        r"state.x.1: reset gives nothing but step gives float32\[\]; make them agree",
    ),
    "an observation's shape": (
        variant(observation_space=spaces.Box(0.0, 1.0, (2,))),
        r"observation: observation_space gives float32\[2\] but observe gives float32\[1\]; make",
    ),
    "a mask's length": (
        variant(action_mask=lambda self, state: jnp.ones(3, bool)),
        r"action_mask: it is bool\[3\]; return bool\[2\]",
    ),
    "a tuple from step": (
        variant(step=lambda self, key, state, action: (state, 0.0, False, False, {})),
        r"step: .*; return the pair \(state, jaxrl.Outcome",
    ),
    "a reward's shape": (
        with_outcome(reward=lambda state: state["x"][None]),
        r"reward: it is float32\[1\]; return float32\[\]",
    ),
    "a numeric ending": (
        with_outcome(terminated=lambda state: state["x"]),
        r"terminated: it is float32\[\]; return bool\[\]",
    ),
    "a vector to log": (
        with_outcome(info=lambda state: {"totals": {"coins": jnp.ones(2)}}),
        r"info.totals.coins: it is float32\[2\], and is logged; return a scalar",
    ),
    "a validity without its total": (
        with_outcome(info=lambda state: {"totals_valid": {"coins": jnp.array(True)}}),
        "info.totals_valid: it must be a dict whose keys are among those of info.totals",
    ),
    "a numeric validity": (
        with_outcome(info=lambda state: dict.fromkeys(["totals", "totals_valid"], state)),
        r"info.totals_valid.x: it is float32\[\]; return a bool",
    ),
    "a grey picture": (
        variant(render=lambda self, state: jnp.zeros((4, 4), jnp.uint8)),
        r"render: it gives uint8\[4, 4\]; return uint8\[height, width, 3\]",
    ),
    "a change in place": (variant(step=step_in_place), "state.x: step changes it in place; return"),
    "a hidden counter": (
        with_x(lambda key, x: x + next(COUNTER)),
        "step: equal arguments give different results; .* keep whatever changes in the state",
    ),
    "a NumPy generator": (
        variant(observe=lambda self, state: state["x"] * GENERATOR.random(1, np.float32)),
        "observe: equal arguments give different results; draw all randomness from the key",
    ),
    "a rare global coin": (
        with_x(lambda key, x: x + (random.random() < 1e-9)),
        "step: equal arguments give different results; draw all randomness from the key",
    ),
    "a reused key": (
        with_x(lambda key, x: jax.random.uniform(key) * jax.random.uniform(key)),
        "step: it draws twice from one key; jax.random.split it first",
    ),
    "a NaN reward": (
        with_outcome(reward=lambda state: jnp.sqrt(0.6 - state["x"])),
        "reward: it became NaN or infinite; guard",
    ),
    "a NaN state": (with_x(lambda key, x: x / x), "state.x: it became NaN or infinite; guard"),
    "a final observation out of bounds": (
        Valid(stride=0.3),
        "observation: it left its bounds; clip it, or widen observation_space",
    ),
    "a choice out of range": (
        variant(observation_space=spaces.Discrete(2), observe=lambda self, state: jnp.int32(2)),
        "observation: it left its bounds",
    ),
    "a default that is ignored": (
        variant(__annotations__={"stride": float}, stride=0.5),
        "Broken: its options are not fields",
    ),
    "an inverted mask": (
        variant(action_mask=lambda self, state: jnp.zeros(2, bool)),
        "action_mask: no action was ever legal; return true",
    ),
    "a silent exit": (
        with_outcome(Table, terminated=lambda state: jnp.zeros(3, bool)),
        "terminated: a player or the game stopped with neither flag; set it",
    ),
    "a player who stays": (
        with_outcome(Table, terminated=lambda state: jnp.ones(3, bool)),
        "active: a player is still active after its last step; return false",
    ),
}

HARMLESS = {
    "no decorator",
    "no decorator, wrapped",
    "a weak type",
    "a grey picture",
    "a final observation out of bounds",
    "an inverted mask",
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_environment_is_told_the_field_and_the_fix(name):
    env, message = BROKEN[name]
    fatal, harmless = find_faults(env, num_envs=4, num_steps=32)
    problems = harmless if name in HARMLESS else fatal
    assert any(re.match(message, problem) for problem in problems), (fatal, harmless)


def test_harmless_findings_hide_no_fatal_one_of_a_later_stage():
    env = variant(
        type(with_outcome(reward=lambda state: jnp.log(-state["x"]))),
        reset=lambda self, key: {"x": jnp.asarray(0.0)},
        render=lambda self, state: np.asarray(state["x"]),
    )
    fatal, harmless = find_faults(env, num_envs=4, num_steps=32)
    assert [problem.partition(":")[0] for problem in fatal] == ["reward"]
    assert {problem.partition(":")[0] for problem in harmless} == {"state.x", "render"}
    assert find_problems(env, num_envs=4, num_steps=32) == fatal + harmless


@pytest.mark.parametrize("agent", [jaxrl.DQN, jaxrl.PPO])
def test_dtypes_that_are_called_harmless_train(agent):
    env = variant(
        type(with_outcome(reward=lambda state: 1, truncated=lambda state: 0)),
        observe=lambda self, state: (state["x"] > 0.5)[None],
        action_mask=lambda self, state: jnp.ones(2, jnp.int32),
    )
    fatal, harmless = find_faults(env, num_envs=4, num_steps=32)
    assert (fatal, len(harmless)) == ([], 4)
    learner = agent(env, jaxrl.networks.MLP(()))
    jax.eval_shape(lambda key: jaxrl.train(key, learner, 1, eval_every=1), jax.random.key(0))


def test_check_env_raises_with_a_line_for_each_problem():
    env = with_outcome(reward=lambda state: 1, truncated=lambda state: 0)
    with pytest.raises(ValueError, match=r"^Broken breaks the contract:\nreward: .*\ntruncated: "):
        check_env(env)
    with pytest.raises(ValueError, match="num_steps must be greater than or equal to 1"):
        check_env(Valid(), num_steps=0)
