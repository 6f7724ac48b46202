import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import losses


def test_the_target_maximises_over_legal_actions_only():
    target = losses.td_target(0.0, 0.9, jnp.array([100.0, 1, 2]), jnp.array([0, 1, 1], bool))
    assert target == pytest.approx(1.8)


def test_an_all_false_mask_gives_a_finite_target():
    assert losses.td_target(1.0, 0.5, jnp.array([4.0, 2]), jnp.zeros(2, bool)) == 3


def test_a_termination_ignores_the_successor_even_if_it_is_nan():
    assert losses.td_target(1.0, 0.0, jnp.array([jnp.nan, 2])) == 1


def test_a_selector_chooses_the_action_that_the_target_values():
    assert losses.td_target(0.0, 1.0, jnp.array([5.0, 2]), selector=jnp.array([0.0, 1])) == 2


def test_the_td_loss_is_squared_or_with_a_delta_hubers():
    q_values = jnp.array([[0.5, 9], [9, 3]])
    assert losses.td_loss(q_values, jnp.array([0, 1]), jnp.zeros(2)).tolist() == [0.125, 4.5]
    assert losses.td_loss(q_values, jnp.array([0, 1]), jnp.zeros(2), 1).tolist() == [0.125, 2.5]
    with pytest.raises(ValueError, match=r"target must have shape \(2,\)"):
        losses.td_loss(q_values, jnp.array([0, 1]), jnp.zeros((2, 1)))


def test_the_policy_loss_clips_only_gains():
    ratios, advantages = jnp.array([1.5, 1.5, 0.5, 0.5]), jnp.array([1.0, -1, 1, -1])
    loss = losses.clipped_policy_loss(jnp.log(ratios), advantages, 0.2)
    np.testing.assert_allclose(loss, [-1.2, 1.5, -0.5, 0.8], rtol=1e-6)


def test_reward_prediction_is_cross_entropy():
    loss = losses.reward_prediction_loss(jnp.log(jnp.array([1.0, 2, 5])), jnp.int32(1))
    assert loss == pytest.approx(math.log(4))


@pytest.mark.parametrize(
    ("terminated", "returns"), [(True, [0.81, 0.9, 1]), (False, [1.1745, 1.305, 1.45])]
)
def test_value_replay_keeps_the_last_reward_and_ignores_what_follows(terminated, returns):
    values, rewards = jnp.array([0.5] * 4 + [jnp.nan]), jnp.array([0.0, 0, 1, 7])
    flags = jnp.array([False, False, terminated, False]), jnp.array([True, True, True, False])
    loss, gradient = jax.value_and_grad(losses.value_replay_loss)(values, rewards, *flags, 0.9)
    errors = 0.5 - np.array(returns)
    assert loss == pytest.approx(0.5 * np.sum(errors**2), rel=1e-5)
    np.testing.assert_allclose(gradient, [*errors, 0, 0], rtol=1e-5)


def test_pixel_control_bootstraps_from_the_best_action_of_each_cell():
    q_values = jnp.array([[[1.0, 0], [0, 0]], [[0, 2], [0, 1]], [[4, 3], [0, 2]]])
    changes, actions = jnp.array([[1.0, 0], [0, 1]]), jnp.array([0, 1])
    loss = losses.pixel_control_loss(
        q_values, actions, changes, jnp.zeros(2, bool), jnp.ones(2, bool), 0.5
    )
    # The returns are [2, 1] and [2, 2], and the chosen values [1, 0] and [2, 1].
    assert loss == 0.5 * (1 + 1 + 0 + 1)
    flags, second_only = (jnp.zeros(2, bool), jnp.ones(2, bool)), jnp.array([[False, True]] * 2)
    masked = losses.pixel_control_loss(q_values, actions, changes, *flags, 0.5, second_only)
    assert masked == 0.5 * (0.75**2 + 1 + 0.5**2 + 1)


def test_pixel_change_averages_cells_of_the_central_crop():
    after = np.zeros((6, 10, 2), np.uint8)
    after[1, 1, 0], after[0] = 32, 255  # row 0 is outside the crop
    assert losses.pixel_change(after, np.zeros_like(after), 4).tolist() == [[1, 0]]


@pytest.mark.parametrize("delta", [-1, np.float32(-1), np.array([1.0, -1.0])])
def test_a_negative_huber_delta_is_refused(delta):
    with pytest.raises(ValueError, match="delta must be at least 0"):
        losses.td_loss(np.ones((2, 3)), np.zeros(2, int), np.ones(2), delta)
