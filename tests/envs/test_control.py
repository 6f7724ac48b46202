"""The control tasks against Gymnasium's."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.envs import make
from jaxrl.envs.control.angles import sin_cos

gymnasium = pytest.importorskip("gymnasium")

# Gymnasium's id, then the bounds of the states to compare from, which reach every wall and ending.
TASKS = {
    "cartpole": ("CartPole-v1", [-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "acrobot": ("Acrobot-v1", [-np.pi, -np.pi, -8, -16], [np.pi, np.pi, 8, 16]),
    "mountain-car": ("MountainCar-v0", [-1.2, -0.07], [0.6, 0.07]),
    "pendulum": ("Pendulum-v1", [-np.pi, -8], [np.pi, 8]),
}
# Our options, and the same physics in the attributes of Gymnasium's class.
VARIANTS = {
    "cartpole": (
        {
            "gravity": 5,
            "cart_mass": 2,
            "pole_mass": 0.5,
            "pole_half_length": 0.8,
            "force": 7,
            "time_step": 0.03,
        },
        {"gravity": 5, "masspole": 0.5, "total_mass": 2.5, "length": 0.8, "polemass_length": 0.4}
        | {"force_mag": 7, "tau": 0.03},
    ),
    "acrobot": (
        {"link_length": 1.4, "link_mass": 0.6, "link_inertia": 2, "torque": 3, "time_step": 0.1},
        {
            "LINK_LENGTH_1": 1.4,
            "LINK_COM_POS_1": 0.7,
            "LINK_COM_POS_2": 0.7,
            "LINK_MOI": 2,
            "dt": 0.1,
        }
        | {"LINK_MASS_1": 0.6, "LINK_MASS_2": 0.6, "AVAIL_TORQUE": [-3, 0, 3]},
    ),
    "mountain-car": ({"gravity": 0.004, "force": 0.002}, {"gravity": 0.004, "force": 0.002}),
    "pendulum": (
        {"gravity": 4, "mass": 2, "length": 0.7, "max_torque": 1, "time_step": 0.1},
        {"g": 4, "m": 2, "l": 0.7, "max_torque": 1, "dt": 0.1},
    ),
}
COUNT = 500
KEYS = jax.random.split(jax.random.key(0), COUNT)


@jax.jit
def step_all(env, states, actions):
    states, outcomes = jax.vmap(env.step)(KEYS, states, actions)
    return jax.vmap(env.observe)(states), outcomes


def scatter(name, env, step=0):
    """Random points, the same as our states, and random actions."""
    random = np.random.default_rng(0)
    _, low, high = TASKS[name]
    points = random.uniform(low, high, (COUNT, len(low))).astype(np.float32)
    state_class = type(jax.eval_shape(env.reset, KEYS[0]))
    states = state_class(*points.T, np.full(COUNT, step, np.int32))
    if name == "pendulum":
        return points, states, random.uniform(-3, 3, (COUNT, 1)).astype(np.float32)
    return points, states, random.integers(env.action_space.n, size=COUNT, dtype=np.int32)


@pytest.mark.parametrize("varied", [False, True])
@pytest.mark.parametrize("name", TASKS)
def test_a_step_matches_gymnasium(name, varied):
    options, attributes = VARIANTS[name] if varied else ({}, {})
    env, theirs = make(name, **options), gymnasium.make(TASKS[name][0]).unwrapped
    vars(theirs).update(attributes)
    points, states, actions = scatter(name, env)
    observations, outcomes = step_all(env, states, actions)

    rows = []
    for point, action in zip(points, actions, strict=True):
        theirs.reset(seed=0)
        theirs.state = point.astype(np.float64)
        rows.append(theirs.step(action)[:3])
    wanted, rewards, terminated = map(np.array, zip(*rows, strict=True))
    # The acrobot's four stages at high speed magnify rounding.
    tolerance = 1e-4 if name == "acrobot" else 1e-6
    np.testing.assert_allclose(observations, wanted, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(outcomes.reward, rewards, rtol=1e-6)
    np.testing.assert_array_equal(outcomes.terminated, terminated)
    assert terminated.any() == (name != "pendulum")


@pytest.mark.parametrize("name", TASKS)
def test_gymnasiums_time_limit_truncates_unless_the_step_terminates(name):
    env, limit = make(name), gymnasium.spec(TASKS[name][0]).max_episode_steps
    _, before = step_all(env, *scatter(name, env, step=limit - 2)[1:])
    _, last = step_all(env, *scatter(name, env, step=limit - 1)[1:])
    assert not before.truncated.any()
    np.testing.assert_array_equal(last.terminated, before.terminated)
    np.testing.assert_array_equal(last.truncated, ~last.terminated)


@pytest.mark.parametrize("name", TASKS)
def test_starts_and_bounds_match_gymnasium(name):
    env, theirs = make(name), gymnasium.make(TASKS[name][0]).unwrapped
    np.testing.assert_array_equal(env.observation_space.low, theirs.observation_space.low)
    np.testing.assert_array_equal(env.observation_space.high, theirs.observation_space.high)

    ours = np.stack(dataclasses.astuple(jax.jit(jax.vmap(env.reset))(KEYS))[:-1], axis=1)
    wanted = []
    for seed in range(COUNT):
        theirs.reset(seed=seed)
        wanted.append(theirs.state)
    gaps = np.abs(np.sort(ours, axis=0) - np.sort(wanted, axis=0))
    assert np.all(gaps <= 0.12 * np.ptp(wanted, axis=0))
    varying = ours[:, ours.std(axis=0) > 0]
    assert np.abs(np.corrcoef(varying.T) - np.eye(varying.shape[1])).max() < 0.15


@pytest.mark.parametrize(
    ("name", "action", "message"),
    [
        ("cartpole", 0.5, "action must be one integer"),
        ("acrobot", [0, 1], "action must be one integer"),
        ("pendulum", 0.5, r"action must have shape \(1,\)"),
    ],
)
def test_a_malformed_action_is_refused(name, action, message):
    env = make(name)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda key: env.step(key, env.reset(key), jnp.asarray(action)), KEYS[0])


@pytest.mark.parametrize("reach", [1e-3, 7.0, 1000.0])
def test_the_vectorised_sine_and_cosine_are_as_precise_as_float32(reach):
    angles = np.linspace(-reach, reach, 20_001, dtype=np.float32)
    sin, cos = jax.jit(sin_cos)(angles)
    np.testing.assert_allclose(sin, np.sin(angles.astype(float)), atol=2e-7 * min(reach, 1), rtol=0)
    np.testing.assert_allclose(cos, np.cos(angles.astype(float)), atol=2e-7, rtol=0)
    np.testing.assert_allclose(jax.vmap(jax.grad(lambda x: sin_cos(x)[0]))(angles), cos, atol=1e-6)
