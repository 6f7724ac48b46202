import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxrl
from jaxrl import spaces
from jaxrl.agents import Batch
from jaxrl.networks import MLP
from jaxrl.networks.distributions import SquashedGaussian
from tests.agents.problems import Dartboard, Treadmill, small

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Offset(Dartboard):
    action_space = spaces.Box(np.array([-5.0, 2.5]), np.array([1.0, 10.0]), (2,))


def test_the_squashed_gaussian_is_scipys_under_a_change_of_variable():
    rows = SquashedGaussian(jnp.full((20_000, 1), 0.4), jnp.full((20_000, 1), jnp.log(0.7)))
    actions, log_densities = map(np.float64, rows.sample(KEY))
    raw, gaussian = np.arctanh(actions[:, 0]), scipy.stats.norm(0.4, 0.7)
    assert scipy.stats.kstest(raw, gaussian.cdf).pvalue > 0.01
    wanted = gaussian.logpdf(raw) - np.log(1 - actions[:, 0] ** 2)
    np.testing.assert_allclose(log_densities, wanted, atol=1e-3)
    assert np.isfinite(SquashedGaussian(jnp.full(1, 50.0), jnp.zeros(1)).sample(KEY)[1])


@pytest.mark.slow
def test_it_finds_the_best_point_of_an_uneven_box_and_steers_the_entropy():
    options = {"learning_rate": 0.01, "reward_scale": 0.1, "target_entropy": -2.0}
    agent = small("sac", Offset(), MLP((32, 32)), **options)
    state, rows = jaxrl.train(KEY, agent, 24_000, 4)
    action = agent.policy(state)(KEY, None, jnp.ones(1))[1]
    np.testing.assert_allclose(action, [0.5, 3], atol=0.25)
    assert rows["entropy"][-1] == pytest.approx(-4, abs=0.3)


def constant_critics(params, *values):
    networks = dict(params["networks"]["params"])
    for index, value in enumerate(values):
        blank = jax.tree.map(jnp.zeros_like, networks[f"critic_{index}"])
        networks[f"critic_{index}"] = blank | {"bias": jnp.float32([value])}
    return params | {"networks": {"params": networks}}


def batch_of(size):
    seen, flags = jnp.ones((size, 1)), jnp.arange(size) == 0
    batch = Batch(seen, jnp.zeros((size, 2)), jnp.ones(size), flags, None, seen)
    keys, discounts = jax.random.split(KEY, size), jnp.where(flags, 0, 0.5)
    return dataclasses.replace(batch, discount=discounts, key=keys, target=jnp.full(size, 7.0))


def test_the_target_takes_the_lower_target_critic_and_adds_the_entropy():
    agent = small("sac", Dartboard(), reward_scale=3.0, initial_temperature=2.0)
    state = agent.init(KEY)
    state = dataclasses.replace(state, target_params=constant_critics(state.params, 9, 4))
    targets = jax.jit(agent.target)(state, batch_of(8000))
    entropy = jax.jit(agent.loss)(state.params, state, batch_of(8000))[1]["entropy"]
    assert targets[0] == 3
    assert targets[1:].mean() == pytest.approx(3 + 0.5 * (4 + 2 * float(entropy)), abs=0.03)


def test_each_loss_reaches_only_its_own_parameters():
    agent = small("sac", Dartboard())
    state = agent.init(KEY)
    params = constant_critics(state.params, 9, 4)
    gradients, report = jax.jit(jax.grad(agent.loss, has_aux=True))(params, state, batch_of(16))
    critics = [gradients["networks"]["params"][f"critic_{index}"]["bias"][0] for index in (0, 1)]
    assert critics == pytest.approx([9 - 7, 4 - 7])
    assert gradients["log_temperature"] == pytest.approx(float(report["entropy"]) + 2)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_an_entry_for_the_critic_alone_moves_no_action(name):
    agent = small(name, Treadmill(), MLP((8,)), critic_only=("kind",))
    state = jax.jit(agent.init)(KEY)

    @jax.jit
    def opinions(kind):
        seen = {"kind": kind, "more": {"x": jnp.ones(1)}}
        if name == "ppo":
            return agent.predict(state, seen)
        return agent.distribution(state, seen), agent.q_values(state, seen, jnp.zeros(1))[0]

    (policy, value), (same_policy, other_value) = map(opinions, (0, 1))
    assert jax.tree.all(jax.tree.map(np.array_equal, policy, same_policy))
    assert value != other_value
    with pytest.raises(ValueError, match="did you mean kind"):
        small(name, Treadmill(), critic_only=("kin",))
