import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl import spaces
from jaxrl.networks import CNN, MLP, Conv
from jaxrl.networks.conv import as_convolution, as_matrix_product
from jaxrl.networks.distributions import Categorical, Gaussian
from jaxrl.networks.heads import QNetwork
from jaxrl.networks.layer_norm import LayerNorm
from jaxrl.networks.normalizer import Normalizer
from jaxrl.networks.torsos import default_network

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(2, 5, 6, 3)).astype(np.float32)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": (3, 3), "padding": "SAME"},
        {"kernel_size": (3, 3), "padding": "VALID"},
        {"kernel_size": (2, 4), "strides": (2, 3), "use_bias": False},
        {"kernel_size": (2, 2), "kernel_dilation": 2, "strides": 2, "padding": ((0, 2), (1, 0))},
    ],
)
def test_conv_has_the_parameters_values_and_gradients_of_flaxs(options):
    @functools.partial(jax.jit, static_argnums=0)
    def results(layer):
        def loss(params, images):
            return jnp.sin(layer.apply(params, images)).sum()

        params = layer.init(KEY, IMAGES)
        return params, jax.value_and_grad(loss, (0, 1))(params, IMAGES)

    options = options | {"bias_init": nn.initializers.ones}
    chex.assert_trees_all_close(*(results(x(4, **options)) for x in (Conv, nn.Conv)), atol=1e-4)


def test_conv_does_not_take_flaxs_positional_strides_for_a_padding():
    with pytest.raises(ValueError, match="pass strides as a keyword"):
        jax.eval_shape(Conv(4, (3, 3), (2, 2)).init, KEY, IMAGES)


def test_both_lowerings_agree():
    kernel = RANDOM.normal(size=(3, 3, 3, 4)).astype(np.float32)
    forms = (jax.jit(form, static_argnums=(2, 3)) for form in (as_matrix_product, as_convolution))
    product, native = (form(IMAGES, kernel, (2, 1), (1, 2)) for form in forms)
    np.testing.assert_allclose(product, native, atol=1e-5)


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_accelerators_get_the_native_convolution(platform, native):
    params = jax.eval_shape(Conv(4).init, KEY, IMAGES)
    exported = jax.export.export(jax.jit(Conv(4).apply), platforms=[platform])(params, IMAGES)
    assert ("stablehlo.convolution" in exported.mlir_module()) == native


def test_the_default_cnn_is_rlops():
    params = jax.eval_shape(CNN().init, KEY, jnp.zeros((7, 11, 5)))
    kernels = [leaf.shape for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
    assert kernels == [(3, 3, 5, 16), (3, 3, 16, 32), (3, 3, 32, 64), (3 * 7 * 64, 256)]


@pytest.mark.parametrize(
    ("network", "side", "cells"),
    [
        (CNN(), 16, 12),
        (CNN(), 84, 9),
        (CNN(strides=1), 84, 80),
        (CNN(kernel_sizes=(8, 4, 3), strides=(4, 2, 1)), 84, 7),  # as in Mnih and others, 2015
        (CNN(kernel_sizes=9), 17, 1),
    ],
)
def test_strides_shrink_a_large_image(network, side, cells):
    params = jax.eval_shape(network.init, KEY, jnp.zeros((side, side, 4)))["params"]
    assert params["MLP_0"]["Dense_0"]["kernel"].shape == (cells * cells * 64, 256)


@pytest.mark.parametrize("strides", ["auto", (2, 3)])
def test_the_smallest_side_leaves_one_cell(strides):
    network = CNN((2, 1), (), kernel_sizes=(3, 4), strides=strides, activation="tanh")
    image = jnp.full((network.smallest_side, network.smallest_side, 1), 100.0)
    [feature], _ = jax.jit(network.init_with_output)(KEY, image)
    assert 0 < abs(feature) <= 1
    assert network.smallest_side == (4 if strides == "auto" else 7)


def test_the_default_network_follows_the_space():
    image, small = spaces.Box(0, 1, (7, 11, 5)), spaces.Box(0, 1, (4, 4, 5))
    assert default_network(spaces.Dict(view=image, count=spaces.Discrete(3))) == CNN()
    assert default_network(small) == default_network(spaces.Box(0, 1, (9,))) == MLP()


def test_bad_networks_are_refused():
    with pytest.raises(ValueError, match="hidden must be greater than or equal to 1"):
        MLP((8, 0))
    with pytest.raises(ValueError, match="strides must be one number, or one for each of the 3"):
        CNN(strides=(2, 2))
    with pytest.raises(ValueError, match=r"needs images of at least \[5, 5, channels\]"):
        jax.eval_shape(CNN().init, KEY, jnp.zeros(9))


@functools.partial(jax.jit, static_argnums=0)
def first_q_weights(torso):
    return QNetwork(torso, 32, dueling=True).init(KEY, jnp.zeros((5, 5, 4)))["params"]


def test_torch_init_is_uniform_within_one_over_root_fan_in_in_every_layer():
    weights = first_q_weights(CNN((32,), (64,), torch_init=True))
    torso = weights["torso"]
    layers = [torso["Conv_0"], torso["MLP_0"]["Dense_0"], weights["head"], weights["value"]]
    for layer, fan_in in zip(layers, (3 * 3 * 4, 5 * 5 * 32, 64, 64), strict=True):
        for leaf in layer.values():
            scaled = np.ravel(leaf) * np.sqrt(fan_in)
            assert 0 < np.abs(scaled).max() <= 1 + 1e-6
            assert stats.kstest(scaled, stats.uniform(-1, 2).cdf).pvalue > 0.001


def test_dueling_adds_centred_advantages_to_a_value():
    def layer(*bias):
        return {"kernel": np.zeros((1, len(bias))), "bias": np.array(bias, float)}

    params = {"params": {"head": layer(1, 3), "value": layer(10)}}
    assert QNetwork(MLP(()), 2, dueling=True).apply(params, jnp.ones(1)).tolist() == [9, 11]


def test_the_normalizer_standardises_by_the_valid_rows():
    rows, valid = RANDOM.normal(5, 3, (2, 50, 2)).astype(np.float32), RANDOM.random((2, 50)) < 0.7
    normalizer, update = Normalizer.empty({"x": rows[0, 0]}), jax.jit(Normalizer.update)
    assert normalizer({"x": np.float32([3, 50])})["x"].tolist() == [3, 10]
    for batch, flags in zip(rows, valid, strict=True):
        normalizer = update(normalizer, {"x": batch}, flags)
    np.testing.assert_allclose(
        normalizer({"x": rows[valid]})["x"], stats.zscore(rows[valid]), atol=1e-5
    )


def test_a_masked_categorical_has_finite_gradients_and_never_draws_a_masked_action():
    mask = jnp.array([False, True, True])

    @jax.jit
    def measure(logits):
        policy = Categorical.of(logits, mask)
        gradient = jax.grad(lambda x: Categorical.of(x, mask).entropy())(logits)
        actions = jax.vmap(policy.sample)(jax.random.split(KEY, 2000))
        return policy.entropy(), policy.log_probability(jnp.int32(2)), gradient, actions

    entropy, log_probability, gradient, actions = measure(jnp.log(jnp.array([99.0, 1, 3])))
    assert entropy == pytest.approx(stats.entropy([1, 3]))
    assert log_probability == pytest.approx(np.log(0.75))
    assert np.isfinite(gradient).all()
    assert actions.min() == 1
    assert np.mean(actions == 2) == pytest.approx(0.75, abs=0.03)


def test_the_gaussian_matches_scipy():
    mean, std, action = np.array([[1.0, -1], [0.5, 2], [0, 0.3]])
    policy, reference = Gaussian(mean, np.log(std)), stats.norm(mean, std)
    assert policy.log_probability(action) == pytest.approx(reference.logpdf(action).sum())
    assert policy.entropy() == pytest.approx(reference.entropy().sum())


@pytest.mark.parametrize(
    "options", [{}, {"epsilon": 2.0, "use_bias": False, "reduction_axes": (-2, -1)}]
)
def test_layer_norm_has_the_parameters_results_and_derivatives_of_flaxs(options):
    inputs = 3 + 2 * jax.random.normal(jax.random.key(0), (5, 6))
    scale, bias = jax.random.normal(jax.random.key(1), (2, 6))
    params = {"params": {"scale": scale, "bias": bias}}

    def everything(module):
        def loss(params, inputs):
            return jnp.sum(jnp.sin(module.apply(params, inputs)))

        first = module.init(jax.random.key(0), inputs), jax.grad(loss, (0, 1))(params, inputs)
        return first, module.apply(params, inputs), jax.hessian(loss, 1)(params, inputs[:1])

    ours, flaxs = jax.jit(lambda: [everything(x(**options)) for x in (LayerNorm, nn.LayerNorm)])()
    chex.assert_trees_all_close(ours, flaxs, atol=2e-5)
