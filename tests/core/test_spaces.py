import jax
import numpy as np
import pytest

from jaxrl import spaces
from jaxrl.core.feedback import action_reward_vector
from jaxrl.core.masks import greedy, legal
from jaxrl.core.spaces import encode
from tests.chance import assert_uniform

NESTED = spaces.Dict(
    choice=spaces.Discrete(3),
    sensors={
        "flags": spaces.Box([0, 0, 1], [0, 1, 1], dtype=bool),
        "pixel": spaces.Box(253, 255, (), np.uint8),
        "reading": spaces.Box([-2, 1, -np.inf, -np.inf], [4, np.inf, -1, np.inf]),
    },
)


def test_samples_lie_in_the_space_with_the_stated_distributions():
    batch = NESTED.batched(6000)

    @jax.jit
    def draw(key):
        samples = batch.sample(key)
        return samples, batch.contains(samples)

    samples, inside = jax.device_get(draw(jax.random.key(0)))
    assert inside
    assert jax.tree.map(np.shape, samples) == batch.shape
    assert jax.tree.map(lambda leaf: leaf.dtype, samples) == batch.dtype
    sensors = samples["sensors"]
    assert_uniform(np.column_stack([samples["choice"], sensors["pixel"], sensors["flags"]]), 18)
    np.testing.assert_allclose(sensors["reading"].mean(axis=0), [1, 2, -2, 0], atol=0.1)
    np.testing.assert_allclose(sensors["reading"].var(axis=0), [3, 1, 1, 1], atol=0.15)


@pytest.mark.parametrize(
    ("space", "inside", "outside"),
    [
        (spaces.Discrete(3), [0, 2], [-1, 3, 1.0, [1], "1", 2**40]),
        (spaces.Discrete(300), [np.uint8(255)], [np.int8(-1)]),
        (spaces.Box(0.0, 1.0, ()), [0.0, 1.0], [1.5, np.nan, 1, [0.5]]),
        (spaces.Dict(a=spaces.Discrete(3)), [{"a": 1}], [{"a": 3}, {}, {"a": 1, "b": 1}, 1]),
    ],
)
def test_contains(space, inside, outside):
    assert all(space.contains(value) for value in inside)
    assert not any(space.contains(value) for value in outside)


def test_batching_adds_a_leading_axis_and_keeps_the_bounds():
    assert spaces.Box([0, 1], 2).batched(3) == spaces.Box([[0, 1]] * 3, 2)
    assert spaces.Box([0, 1], 2).batched(3) != spaces.Box(0, 2, (3, 2))
    assert {NESTED.batched(2)["choice"], spaces.Discrete(3, (2,))} == {spaces.Discrete(3, (2,))}


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: spaces.Discrete(0), "n must be greater than or equal to 1"),
        (lambda: spaces.Box(1.0, 0.0, ()), "low must be at most high"),
        (lambda: spaces.Box(0.0, 1.0, (-1,)), "shape must be greater than or equal to 0"),
        (lambda: spaces.Box([0, 0], 1.0, (3,)), r"low and high must broadcast to \(3,\)"),
        (lambda: spaces.Box(0, np.inf, (), np.int32), "low and high must fit int32"),
        (lambda: spaces.Dict(a=3), "a must be a space"),
        (lambda: NESTED.cast({"choice": 1}, "x"), "x must be a dict with the keys"),
        (lambda: NESTED.cast({"choice": 0.5, "sensors": {}}, "x"), "x.choice must be integers"),
    ],
)
def test_bad_input_is_named(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()


def test_encode_makes_choices_one_hot_and_scales_bytes():
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 200, (), np.uint8))
    encoded = encode(space, {"a": 1, "b": np.uint8(50)})
    assert (encoded["a"].tolist(), encoded["b"]) == ([0, 1, 0], 0.25)


def test_the_previous_action_and_reward_are_one_hot_and_clipped():
    assert action_reward_vector(spaces.Discrete(3), 1, 2.5).tolist() == [0, 1, 0, 1]


def test_greedy_takes_the_first_best_legal_action():
    values = np.array([[5, 1, 3, 2], [5, 3, 3, 2], [1, 5, 3, 2], [5, -np.inf, 3, 2]], np.float32)
    masks = np.array([[0, 1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
    assert jax.jit(greedy)(values, masks).tolist() == [2, 1, 1, 1]
    with pytest.raises(ValueError, match=r"mask must have shape \(4, 3\) or \(3,\), got \(4, 4\)"):
        legal(masks, (4, 3))
