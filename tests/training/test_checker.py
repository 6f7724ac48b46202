import random
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxrl
from jaxrl import agents
from jaxrl.networks import MLP
from tests.agents.problems import NAMES, Dartboard, small
from tests.devices import mesh_of
from tests.toys import Corridor

pytestmark = pytest.mark.slow

SIZES = {"num_envs": 8, "rollout_steps": 4, "batch_size": 16, "epochs": 1, "learning_rate": 0.05}


def check(cls, steps=0):
    jaxrl.check_agent(cls(Corridor(), MLP(()), **SIZES), learning_steps=steps)


@pytest.mark.parametrize("name", NAMES)
def test_the_built_in_agents_pass(name):
    jaxrl.check_agent(small(name, Corridor(), learning_rate=0.01), learning_steps=20_000)


def test_continuous_actions_are_probed_too():
    jaxrl.check_agent(small("ppo", Dartboard(), learning_rate=0.01), learning_steps=20_000)


class ChangesType(jaxrl.PQN):
    def learn(self, key, state, rollout):
        return replace(state, params=jax.tree.map(jnp.float16, state.params)), {}


class SplitsSeeds(jaxrl.PQN):
    def init(self, key, total_steps=1):
        return super().init(jax.random.split(key)[0], total_steps)


class Undecorated(jaxrl.PQN):
    alpha: float = 1.0


class StartsWithAPythonNumber(jaxrl.PQN):
    def init(self, key, total_steps):
        state = super().init(key, total_steps)
        return replace(state, monitor=replace(state.monitor, filled=0))

    def step(self, state):
        state, metrics = super().step(state)
        monitor = replace(state.monitor, filled=jnp.int32(0))
        return replace(state, monitor=monitor), metrics


class MakesAFunction(jaxrl.PQN):
    def __post_init__(self):
        object.__setattr__(self, "optimizer", lambda rate: optax.sgd(rate))


class Branches(jaxrl.PQN):
    def learn(self, key, state, rollout):
        return super().learn(key, state, rollout) if self.gamma > 0 else (state, {})


class ReusesAKey(jaxrl.PQN):
    def learn(self, key, state, rollout):
        return state, {"noise": jax.random.normal(key) + jax.random.uniform(key)}


class Impure(jaxrl.PQN):
    def learn(self, key, state, rollout):
        return state, {"noise": jnp.float32(random.random())}


class IgnoresItsSeed(jaxrl.PQN):
    def init(self, key, total_steps=1):
        return super().init(jax.random.key(0), total_steps)


class DividesByZero(jaxrl.PQN):
    def learn(self, key, state, rollout):
        return state, {"critic_loss": rollout.reward.sum() / 0}


@agents.record
class Unmarked(agents.AgentState):
    visits: Any


@agents.record
class Marked(agents.AgentState):
    visits: Any = agents.per_env()


class CountsUnmarked(jaxrl.PQN):
    def init(self, key, total_steps=1):
        return Unmarked(**vars(super().init(key, total_steps)), visits=jnp.zeros(self.num_envs))

    def record(self, state, step):
        return super().record(replace(state, visits=state.visits.at[step.env_id].add(1)), step)


class TakesTheBait(jaxrl.PQN):
    def mask(self, mask):
        return None


class Climbs(jaxrl.PQN):
    def record(self, state, step):
        return super().record(state, replace(step, reward=-step.reward))


class MergesEndings(jaxrl.PQN):
    def record(self, state, step):
        return super().record(state, replace(step, terminated=step.done))


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (ChangesType, r"head.bias: step changes it from float32\[2\] to float16\[2\]"),
        (SplitsSeeds, r"init: .* draw from Seeds.of\(key\).agent"),
        (Undecorated, "add @dataclass"),
        (Branches, r"step: it cannot run under jit.*test_checker.py:\d+\)"),
        (ReusesAKey, "draws twice from one key"),
        (StartsWithAPythonNumber, "monitor.filled: .* traced twice"),
        (MakesAFunction, "optimizer: equal agents differ in it"),
        (Impure, "equal arguments give different programs"),
        (IgnoresItsSeed, "two seeds give the same state"),
        (DividesByZero, "NaN or infinite"),
        (CountsUnmarked, r"state.visits: it differs between devices; mark it per_env\(\)"),
        (TakesTheBait, "takes a masked action"),
        (Climbs, "check the loss's sign"),
        (MergesEndings, "takes a truncation for a termination"),
    ],
)
def test_a_broken_agent_is_caught_with_its_fix(cls, message):
    with pytest.raises(ValueError, match=message):
        check(cls, 5_000)


class Counts(jaxrl.PQN):
    def init(self, key, total_steps=1):
        return Marked(**vars(super().init(key, total_steps)), visits=jnp.zeros(self.num_envs))

    def record(self, state, step):
        return super().record(replace(state, visits=state.visits + step.env_id), step)


def test_a_marked_field_is_shared_out_with_its_environments():
    agent, mesh = Counts(Corridor(), MLP(()), **SIZES), mesh_of(2)
    state, _ = jaxrl.train(jax.random.key(0), agent, 64, 1, mesh=mesh)
    assert state.visits.tolist() == [8 * row for row in range(8)]


class Tuple(NamedTuple):
    games: Any
    lengths: Any
    choice: Any


class Bare(jaxrl.Agent):
    """Always takes one action, and has neither `params` nor a dataclass for its state."""

    per_env_paths = {"lengths": 0}  # noqa: RUF012

    @property
    def steps_per_iteration(self):
        return self.num_envs

    def init(self, key, total_steps=1):
        games = self.envs.reset(jaxrl.Seeds.of(key).env)
        return Tuple(games, jnp.zeros(self.num_envs), jnp.int32(1))

    def step(self, state):
        games, step = self.envs.step(state.games, jnp.full(state.lengths.shape, state.choice))
        metrics = {"reward": jaxrl.simulation.Moments.of(step.reward)}
        return Tuple(games, state.lengths + 1, state.choice), metrics

    def weights(self, state):
        return {"choice": state.choice}

    def act(self, weights, key, carry, observation, mask):
        return carry, weights["choice"], None


def test_any_pytree_can_be_a_state(tmp_path):
    agent = Bare(Corridor(length=3), num_envs=4)
    jaxrl.check_agent(agent, learning_steps=0)
    overrides = {"total_steps": 24, "log_every": 24, "devices": 2, "pictures": False}
    result = jaxrl.run(agent, tmp_path, overrides=overrides | {"eval_episodes": 2})
    assert result["members"][0]["eval_return_mean"] == 1
    assert jaxrl.load_policy(tmp_path).weights == {"choice": 1}
