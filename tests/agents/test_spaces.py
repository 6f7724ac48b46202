"""Actions and observations of the kinds that users declare."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.networks import MLP
from jaxrl.networks.actions import PolicyActions
from jaxrl.simulation.evaluation import play_round
from tests.agents.problems import NAMES, small
from tests.toys import Corridor

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Aim(jaxrl.Env):
    """One step, which pays for being near `best`. With several parts, part 0 may not be 2."""

    actions: spaces.Space = jaxrl.static()
    best: float = 0.0
    observations: spaces.Space = jaxrl.static(spaces.Box(0, 1, (1,)))

    action_space = property(lambda self: self.actions)
    observation_space = property(lambda self: self.observations)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        miss = jnp.abs(action - self.best) / (self.actions.high - self.actions.low)
        return state, jaxrl.Outcome(-miss.sum(), jnp.array(True), jnp.array(False))

    def observe(self, state):
        return self.observations.zeros()

    def action_mask(self, state):
        mask = super().action_mask(state)
        return None if mask is None else mask.at[0, 2].set(False)


def learned(env):
    agent = small("ppo", env)
    policy = agent.policy(jaxrl.train(KEY, agent, 16_000, 1)[0])
    return policy(KEY, None, jnp.zeros(1), env.action_mask(0))[1].tolist()


@pytest.mark.parametrize(("low", "high"), [(10, 50), (-1000, 1000)])
def test_ppo_learns_any_finite_box(low, high):
    best = low + 0.75 * (high - low)
    [action] = learned(Aim(spaces.Box(low, high, (1,)), best))
    assert abs(action - best) < 0.05 * (high - low)


def test_a_draw_is_scaled_to_whatever_bounds_there_are():
    box = spaces.Box([10, 5, -np.inf, -np.inf, -3.4e38], [50, np.inf, -7, np.inf, 3.4e38])
    assert PolicyActions(box).to_env(jnp.full(5, 0.5)).tolist() == [40, 6.5, -7.5, 0.5, 0.5]
    assert PolicyActions(box, False).to_env(jnp.full(5, 0.5)).tolist() == [10, 5, -7, 0.5, 0.5]


@pytest.mark.parametrize(("scaled", "most"), [(True, 1), (False, 10)])
def test_a_deviation_stays_bounded_and_keeps_its_gradient(scaled, most):
    def log_std(raw):
        return PolicyActions(spaces.Box(-1, 1, (1,)), scaled).distribution(raw, raw, None).log_std

    found = jax.vmap(log_std)(jnp.linspace(-200, 200, 401)[:, None])
    assert (found.min(), found.max()) == pytest.approx((-10, most), abs=1e-4)
    assert jax.jacobian(log_std)(jnp.full(1, most + 0.1)) == -1


def test_ppo_learns_several_discrete_parts_under_a_mask_for_each():
    assert learned(Aim(spaces.Discrete(3, (2,)), 2.0)) == [1, 2]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("space", "advice"),
    [
        (spaces.Box(-1, 1, (), jnp.int32), r"declare whole numbers as Discrete\(n, shape\)"),
        (spaces.Dict(a=spaces.Discrete(2)), "split the action in step"),
    ],
)
def test_an_action_space_that_no_agent_takes_gets_advice_that_works(name, space, advice):
    with pytest.raises(ValueError, match=advice):
        small(name, Aim(space))


@pytest.mark.parametrize(
    ("observation", "message"),
    [(jnp.zeros(3), r"shape \(4,\), got \(3,\)"), (np.zeros((9, 4)), "vmap")],
)
def test_a_policy_refuses_an_observation_of_another_shape(observation, message):
    agent = small("pqn", jaxrl.envs.make("cartpole"))
    with pytest.raises(ValueError, match=message):
        agent.policy(jax.eval_shape(agent.init, KEY))(KEY, None, observation)


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("unreal", MLP((3,), orthogonal=True)),
        ("ppo", nn.Dense(3, kernel_init=nn.initializers.orthogonal())),
    ],
)
def test_mapped_seeds_start_without_a_batched_factorisation_which_can_deadlock(name, network):
    start = jax.jit(jax.vmap(jax.vmap(small(name, Corridor(), network).init)))
    text = start.lower(jax.random.split(KEY, (2, 2))).as_text()
    calls = [line for line in text.splitlines() if "custom_call" in line and "geqrf" in line]
    assert calls
    assert all('num_batch_dims = "0"' in line for line in calls)


class Bandit(Aim):
    action_mask = jaxrl.Env.action_mask

    def reset(self, key):
        return ()


@pytest.mark.parametrize("name", NAMES)
def test_an_environment_may_have_no_state(name):
    def run():
        agent = small(name, Bandit(spaces.Discrete(3)))
        policy = agent.policy(jaxrl.train(KEY, agent, 64, 1)[0])
        return play_round(KEY, agent.env, policy, jnp.arange(2), 5, frames=3).episodes.returns

    assert jax.eval_shape(run).shape == (2,)
