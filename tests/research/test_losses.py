"""TD3's and the quantile agents' targets and losses, on linear networks that are set by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.agents import Batch
from jaxrl.losses import quantile_loss
from tests.agents.problems import Dartboard, small
from tests.toys import Counting

KEY = jax.random.key(0)
SEEN = jnp.ones((2, 1))


def state_with(agent, online, target):
    """Every weight is 0 but those whose paths end as given."""

    def filled(values):
        def fill(path, leaf):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            found = [x for key, x in values.items() if all(part in name for part in key.split())]
            return jnp.float32(found[0]).reshape(leaf.shape) if found else jnp.zeros(leaf.shape)

        return jax.tree.map_with_path(fill, shapes.params)

    shapes = jax.eval_shape(agent.init, KEY)
    return dataclasses.replace(shapes, params=filled(online), target_params=filled(target))


def batch_of(action, **fields):
    """A step that goes on with a discount of 0.5, and one that terminates. Both pay 1."""
    ends = jnp.array([False, True]), None
    more = {"discount": jnp.array([0.5, 0]), "key": jax.random.split(KEY), "weight": jnp.ones(2)}
    return Batch(SEEN, jnp.array(action), jnp.ones(2), *ends, SEEN, **more | fields)


@pytest.mark.parametrize(
    ("delta", "loss"),
    [
        (0, (0.25 * 1 + 0.25 * 4 + 0.25 * 2 + 0.75 * 1) / 4),
        (2, (0.25 * 0.25 + 0.25 * 3 + 0.25 * 1 + 0.75 * 0.25) / 4),
    ],
)
def test_the_quantile_loss_matches_a_worked_value(delta, loss):
    """The levels are 0.25 and 0.75, and the errors 1 and 4, and -2 and 1."""
    assert quantile_loss(jnp.array([0.0, 3]), jnp.array([1.0, 4]), delta) == pytest.approx(loss)


def test_the_pinball_loss_is_least_at_the_quantiles():
    returns, best = jnp.arange(0.5, 100), jnp.array([12.5, 37.5, 62.5, 87.5])
    slope = jax.grad(quantile_loss)
    assert np.all(slope(best - 2, returns) < 0)
    assert np.all(slope(best + 2, returns) > 0)


@pytest.mark.parametrize(
    ("double", "mask", "target"),
    [(False, None, [3, 4]), (True, None, [1, 5]), (False, [True, False], [1, 5])],
)
def test_qr_dqn_backs_up_the_quantiles_of_the_action_with_the_best_mean(double, mask, target):
    agent = small("dqn", Counting(), quantiles=2, double=double)
    state = state_with(agent, {"bias": [[0, 3], [1, 1]]}, {"bias": [[0, 8], [4, 6]]})
    batch = batch_of([0, 1], next_action_mask=mask and jnp.array([mask] * 2))
    assert agent.target(state.params, state, batch).tolist() == [target, [1, 1]]
    assert agent.q_values(state, SEEN[0]).tolist() == [1.5, 1]
    losses, report = agent.loss(state.params, state, batch, jnp.array([[1.0, 4], [1, 1]]))
    assert losses.tolist() == [2.5 / 4, 0]
    assert report["td_errors"].tolist() == [1, 0]


def test_tqc_drops_the_highest_of_the_pooled_quantiles_and_its_actor_follows_their_mean():
    agent = small("sac", Dartboard(), quantiles=2, dropped_quantiles=1, reward_scale=3.0)
    cold = {"log_temperature": -100}
    online = cold | {"critic_0.bias": [0, 3], "critic_1.bias": [1, 4]}
    state = state_with(agent, online, {"critic_0.bias": [2, 4], "critic_1.bias": [9, 6]})
    batch = batch_of([[0.0, 0]] * 2)
    assert agent.target(state, batch).tolist() == [[4, 5], [3, 3]]
    _, report = agent.loss(
        state.params, state, dataclasses.replace(batch, target=jnp.array([[1.0, 4]] * 2))
    )
    # Huber's loss is half an error under 1 less than it. The second critic's are 0, 3, -3 and 0.
    first, second = 0.25 * (0.5 + 3.5 + 1.5) + 0.75 * 0.5, 0.25 * 2.5 + 0.25 * 2.5
    assert report["critic_loss"] == pytest.approx((first + second) / 8)
    assert report["actor_loss"] == pytest.approx(-2)


def test_td3_backs_up_the_lower_target_critic_at_a_clipped_noisy_action():
    agent = small("td3", Dartboard(), target_noise=1e4, target_noise_clip=0.25, reward_scale=3.0)
    # A critic's inputs are the observation and then the action. The target actor gives (0.5, 1).
    critics = {"copy_0 kernel": [0, 8, 0], "copy_1 kernel": [100, 0, 0]}
    state = state_with(agent, {}, critics | {"actor bias": [np.arctanh(0.5), 20]})
    many = jax.tree.map(lambda leaf: jnp.repeat(leaf, 16, axis=0), batch_of([[0.0, 0]] * 2))
    targets = agent.targets(state, dataclasses.replace(many, key=jax.random.split(KEY, 32)))
    assert set(np.round(targets[:16], 4).tolist()) == {3 + 0.5 * 8 * 0.25, 3 + 0.5 * 8 * 0.75}
    assert set(targets[16:].tolist()) == {3}


def test_td3s_losses_match_worked_values():
    agent = small("td3", Dartboard())
    online = {"copy_0 kernel": [1, 4, 0], "copy_1 bias": 1, "actor bias": [np.arctanh(0.5), 0]}
    state = state_with(agent, online, {})
    batch = batch_of([[1.0, 0], [-0.5, 0]], target=jnp.array([3.0, 0]))
    loss, _ = agent.critic_loss(state.params, state, batch)
    assert loss == pytest.approx(0.5 * ((4 + 4) + (1 + 1)) / 2)
    np.testing.assert_allclose(agent.actor_loss(state.params, state, batch)[0], [-3, -3], rtol=1e-5)
