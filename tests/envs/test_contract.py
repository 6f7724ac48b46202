"""What the built-in environments keep to, beyond `check_env`."""

import jax
import numpy as np
import pytest

from jaxrl.envs import make, names
from jaxrl.simulation.checker.shapes import check_shapes


@pytest.mark.parametrize("name", names())
def test_64_bit_mode_and_64_bit_options_change_no_dtype(name):
    def dtypes(env):
        def one_step(env, key):
            action = getattr(env, "joint_action_space", env.action_space).zeros()
            state, outcome = env.step(key, env.reset(key), action)
            return state, outcome, env.observe(state)

        return jax.tree.map(lambda x: x.dtype, jax.eval_shape(one_step, env, jax.random.key(0)))

    wanted = dtypes(make(name))
    with jax.enable_x64(True):
        env = jax.tree.map(np.asarray, make(name))
        assert list(check_shapes(env)) == []
        assert dtypes(env) == wanted


@pytest.mark.parametrize(
    "name", ["cartpole", "acrobot", "mountain-car", "pendulum", "catch", "maze"]
)
def test_the_picture_follows_the_state(name):
    env = make(name)
    draw = jax.jit(lambda key: env.render(env.reset(key)))
    assert len({np.asarray(draw(jax.random.key(seed))).tobytes() for seed in range(6)}) > 2
