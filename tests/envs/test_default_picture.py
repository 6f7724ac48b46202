"""What `render` draws for an environment that does not write it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.envs import Adapter

RGB = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


def picture(base, space, image):
    observation = {"a": jnp.ones(5), "view": jnp.asarray(image), "z": jnp.int32(1)}
    members = dict.fromkeys(base.__abstractmethods__ - {"observe"})
    members["observe" if base is jaxrl.Env else "suite_observe"] = lambda *_: observation
    members["observation_space"] = spaces.Dict(
        a=spaces.Box(0, 1, (5,)), view=space, z=spaces.Discrete(2)
    )
    return np.asarray(jax.jit(type("Camera", (base,), members)().render)(None))


@pytest.mark.parametrize("base", [jaxrl.Env, Adapter])
@pytest.mark.parametrize(
    ("space", "image", "wanted"),
    [
        (spaces.Box(0, 255, (4, 6, 3), np.uint8), RGB, RGB),
        (spaces.Box(0, 1, (4, 6, 3)), np.float32(RGB / 255), RGB),
        (spaces.Box(0, 255, (4, 6), np.uint8), RGB[..., 0], RGB[..., [0, 0, 0]]),
    ],
    ids=["bytes", "floats", "grey"],
)
def test_the_image_in_a_dict_is_drawn_as_it_is(base, space, image, wanted):
    np.testing.assert_array_equal(picture(base, space, image), wanted.repeat(32, 0).repeat(32, 1))


def test_each_plane_has_its_own_colour():
    kinds = np.arange(24).reshape(4, 6) % 5
    drawn = picture(jaxrl.Env, spaces.Box(0, 1, (4, 6, 4)), np.eye(5, 4)[kinds])[::32, ::32]
    same_colour = (drawn.reshape(-1, 1, 3) == drawn.reshape(-1, 3)).all(-1)
    np.testing.assert_array_equal(same_colour, kinds.reshape(-1, 1) == kinds.ravel())


def test_a_matrix_in_a_dict_keeps_its_rows():
    board = np.eye(3, 7, dtype=np.float32)
    drawn = picture(jaxrl.Env, spaces.Box(0, 1, (3, 7)), board)[::32, ::32]
    np.testing.assert_array_equal(drawn[:3].any(-1), board > 0)
