"""Networks that ask for weights of another type than float32."""

import io

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import agents
from jaxrl.training.arrays import from_arrays, to_arrays
from jaxrl.training.checker import check_shapes
from tests.agents.problems import small
from tests.runs.support import TINY, cli
from tests.toys import Corridor

KEY = jax.random.key(0)


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, observation):
        features = nn.Dense(4, param_dtype=jnp.bfloat16)(observation)
        return nn.Dense(4, param_dtype=jnp.float16, dtype=jnp.float16)(features)


def float_types(tree):
    return {x.dtype.name for x in jax.tree.leaves(tree) if "float" in x.dtype.name}


@pytest.mark.parametrize(
    "name", ["pqn", *(pytest.param(x, marks=pytest.mark.slow) for x in ("dqn", "ppo", "sac"))]
)
def test_an_agent_keeps_them_in_float32(name):
    # JAX 0.11 has no QR in bfloat16, which the cell's own orthogonal start needs.
    cell = nn.GRUCell(2, param_dtype=jnp.bfloat16, recurrent_kernel_init=nn.initializers.normal())
    agent = small(name, Corridor(), Mixed(), **({"memory": cell} if name == "ppo" else {}))
    assert list(check_shapes(agent)) == []
    assert float_types(jax.eval_shape(agent.init, KEY)) == {"float32"}


def test_so_it_is_with_float64_and_with_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    with jax.enable_x64(True):
        wide = small("pqn", Corridor(), nn.Dense(2, param_dtype=jnp.float64))
        assert float_types(jax.eval_shape(wide.init, KEY).params) == {"float32"}
    half = small(
        "pqn", Corridor(), lambda rngs: nnx.Linear(5, 2, param_dtype="bfloat16", rngs=rngs)
    )
    state = jax.eval_shape(half.init, KEY)
    assert float_types(state.params) == {"float32"}
    assert jax.eval_shape(half.q_values, state, 0).dtype == jnp.float32


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_the_parts_keep_the_type_of_weights_that_no_model_made(dtype):
    optimizer = small("pqn", Corridor(), learning_rate=0.25).make_optimizer()

    @jax.jit
    def step(params):
        def loss(params):
            return 1e-4 * params[0].astype(jnp.float32), {}

        moved = agents.gradient_step(loss, optimizer, params, optimizer.init(params))[0]
        return moved, agents.update_target(moved, params, 0.5)

    moved, target = step(jnp.ones(2, dtype))
    assert (moved.dtype, target.dtype) == (dtype, dtype)
    assert (moved.tolist(), target.tolist()) == ([0.75, 1], [0.875, 1])  # Adam's first step


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (jnp.bfloat16, jnp.bfloat16),
        (jnp.float8_e4m3fn, jnp.float8_e4m3fn),
        (jnp.bfloat16, jnp.float32),
        (jnp.float16, jnp.float32),
    ],
)
def test_they_come_back_from_an_npz_file(stored, expected):
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **to_arrays({"w": np.array([1.5, -3], stored)}))
    arrays = dict(np.load(io.BytesIO(file.getvalue())))
    loaded = from_arrays({"w": jax.ShapeDtypeStruct((2,), expected)}, arrays)["w"]
    assert (loaded.dtype, loaded.tolist()) == (expected, [1.5, -3])


@pytest.mark.slow
def test_a_run_trains_saves_loads_and_exports(tmp_path):
    jaxrl.run(TINY | {"network": {"name": f"{__name__}:Mixed"}}, tmp_path / "run")
    jaxrl.save_policy(jaxrl.load_policy(tmp_path / "run"), tmp_path / "copy")
    assert cli("export", tmp_path / "copy").status == 0
