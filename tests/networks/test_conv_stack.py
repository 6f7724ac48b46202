"""A CNN gives the same results and gradients in the CPU's layout as Flax's own layers do."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl._compute.platforms import map_network
from jaxrl.networks import CNN
from tests.devices import mesh_of

NETWORK = CNN((3, 5), (), layer_norm=True, kernel_sizes=(3, 2), strides=(2, 1), activation="tanh")
IMAGES = np.random.default_rng(0).normal(size=(16, 7, 6, 2)).astype(np.float32)


class Reference(nn.Module):
    @nn.compact
    def __call__(self, image):
        image = nn.tanh(nn.LayerNorm()(nn.Conv(3, (3, 3), 2)(image)))
        return nn.tanh(nn.LayerNorm()(nn.Conv(5, (2, 2), padding="VALID")(image))).ravel()


def drawn(seed):
    """No bias is 0 and no scale 1, so that mixing them up shows."""
    rng, shapes = (
        np.random.default_rng(seed),
        jax.eval_shape(NETWORK.init, jax.random.key(0), IMAGES[0]),
    )
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), shapes)


def loss(outputs):
    return jnp.mean(outputs * np.arange(outputs.size).reshape(outputs.shape) / outputs.size)


def of_a_batch(apply, params):
    return jax.value_and_grad(lambda p: loss(jax.vmap(apply, (None, 0))(p, IMAGES)))(params)


def in_a_loss(apply, params):
    return jax.value_and_grad(lambda p: loss(map_network(apply, p, IMAGES)))(params)


def of_each_image(apply, params):
    return jax.vmap(jax.grad(lambda p, x: loss(apply(p, x)), (0, 1)), (None, 0))(params, IMAGES)


def of_each_network(apply, params):
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *map(drawn, range(16)))
    return jax.vmap(apply)(stacked, IMAGES), jax.vmap(apply, (0, None))(stacked, IMAGES[0])


def on_another_axis_through_jit(apply, params):
    return jax.vmap(jax.jit(apply), (None, 2))(params, np.moveaxis(IMAGES, 0, 2))


@pytest.mark.parametrize(
    "use", [of_a_batch, in_a_loss, of_each_image, of_each_network, on_another_axis_through_jit]
)
def test_a_cnn_agrees_with_flaxs_layers(use):
    found, wanted = jax.jit(lambda p: [use(x.apply, p) for x in (NETWORK, Reference())])(drawn(0))
    chex.assert_trees_all_close(found, wanted, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("mapping", [map_network, lambda f, p, x: jax.vmap(f, (None, 0))(p, x)])
def test_only_a_cpu_puts_the_batch_last(mapping):
    traced = jax.jit(lambda p: mapping(NETWORK.apply, p, IMAGES)).trace(drawn(0))
    cpu, gpu = (traced.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda"))
    assert "tensor<5x3x2x16xf32>" in cpu
    assert "tensor<5x3x2x16xf32>" not in gpu
    assert "stablehlo.convolution" in gpu


def test_an_interceptor_and_a_capture_see_the_layers_of_a_batch():
    def silence(call, arguments, options, context):
        output = call(*arguments, **options)
        return 0 * output if context.module.path == ("LayerNorm_1",) else output

    def capture(image):
        return NETWORK.apply(drawn(0), image, capture_intermediates=True)[1]["intermediates"]

    with nn.intercept_methods(silence):
        assert not jax.jit(jax.vmap(lambda image: NETWORK.apply(drawn(0), image)))(IMAGES).any()
    assert jax.eval_shape(jax.vmap(capture), IMAGES)["Conv_1"]["__call__"][0].shape == (16, 3, 2, 5)


def test_a_batch_may_have_a_symbolic_size_an_explicit_sharding_or_boxed_parameters():
    params, batched = drawn(0), jax.jit(jax.vmap(NETWORK.apply, (None, 0)))
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 7, 6, 2"), np.float32)
    found = [
        jax.export.export(batched)(params, any_batch).call(params, IMAGES),
        batched(jax.tree.map(lambda x: nn.Partitioned(x, (None,) * x.ndim), params), IMAGES),
    ]
    with jax.set_mesh(mesh_of(2, "rows", axis_types=(jax.sharding.AxisType.Explicit,))):
        found.append(batched(params, jax.device_put(IMAGES, jax.P("rows"))))
    wanted = jax.jit(jax.vmap(Reference().apply, (None, 0)))(params, IMAGES)
    np.testing.assert_allclose(found, [wanted] * 3, atol=2e-3)
