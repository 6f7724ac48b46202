"""Networks as people write them, in linen and in NNX."""

import dataclasses
import functools
import tomllib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import Model, Weights
from jaxrl.envs import make
from jaxrl.runs.config.parts import build_agent, describe_agent
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from tests.runs.support import TINY

# With the newest JAX, Flax's NNX may not import yet.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

KEY = jax.random.key(0)
CARTPOLE = make("cartpole")
SMALL = {"num_envs": 2, "rollout_steps": 2, "batch_size": 4, "epochs": 1}


class Layers(nnx.Module):
    def __init__(self, inputs: int, widths=(3,), layer: str = "none", *, rngs):
        sizes = zip((inputs, *widths), widths, strict=False)
        self.layers = nnx.List([nnx.Linear(*size, rngs=rngs) for size in sizes])
        self.norm = nnx.BatchNorm(inputs, rngs=rngs) if layer == "norm" else None
        self.dropout = nnx.Dropout(0.5, rngs=rngs) if layer == "dropout" else None

    def __call__(self, features):
        for layer in filter(None, (self.norm, self.dropout, *self.layers)):
            features = jnp.tanh(layer(features))
        return features


class Linen(nn.Module):
    layer: str

    @nn.compact
    def __call__(self, features):
        if self.layer == "dropout":
            return nn.Dropout(0.5, deterministic=False)(features)
        return nn.BatchNorm(use_running_average=False)(features)


def test_an_nnx_module_gives_its_own_results_and_trains_only_its_params():
    module = Layers(4, layer="norm", rngs=nnx.Rngs(0))
    module.eval()
    module.norm.mean[...] = jnp.arange(4.0)
    model, observation = Model(module, CARTPOLE.observation_space), jnp.ones(4)
    found = jax.jit(lambda: model(Weights(model.init(KEY), None), observation))()
    np.testing.assert_allclose(found, module(observation), rtol=1e-5)

    params = jaxrl.train(KEY, jaxrl.PQN(CARTPOLE, module, **SMALL), 8, 1)[0].params
    assert params["fixed"]["torso"]["norm.mean"].tolist() == [0, 1, 2, 3]
    assert not np.allclose(params["params"]["torso"]["layers.0.kernel"], module.layers[0].kernel)


@pytest.mark.parametrize(
    "network", [functools.partial(Layers, 4, widths=[3]), lambda rngs: Layers(4, rngs=rngs)]
)
def test_what_builds_an_nnx_module_draws_its_weights_from_each_seed_and_for_each_copy(network):
    agent = jaxrl.PPO(CARTPOLE, network, **SMALL)
    params = jax.jit(jax.vmap(lambda key: agent.init(key).params))(jax.random.split(KEY))["params"]
    kernels = np.concatenate([params[x]["layers.0.kernel"] for x in ("torso", "value_torso")])
    assert len(np.unique(kernels, axis=0)) == 4


@pytest.mark.parametrize(
    ("network", "advice"),
    [
        (Linen("dropout"), "set deterministic=True"),
        (Linen("norm"), "use_running_average=True"),
        (functools.partial(Layers, 4, layer="dropout"), r"changes dropout\.rngs.*eval\(\)"),
        (functools.partial(Layers, 4, layer="norm"), r"changes norm\.mean.*eval\(\)"),
        (nn.Dense, "must be a Flax module"),
        (Layers, "inputs is required by Layers"),
        (lambda rngs: 3, "must return an nnx.Module"),
        (nn.GRUCell(3), "give its other arguments defaults"),
    ],
)
def test_a_network_that_cannot_run_is_refused_with_what_to_do(network, advice):
    with pytest.raises(ValueError, match=advice):
        jaxrl.train(KEY, jaxrl.PQN(CARTPOLE, network, **SMALL), 4, 1)


def test_an_agent_of_ones_own_can_give_dropout_its_keys():
    model = Model(Linen("dropout"), CARTPOLE.observation_space)
    dropped = model(Weights(model.init(KEY), None), jnp.ones(4), rngs={"dropout": KEY})
    assert set(dropped.tolist()) == {0, 2}


@pytest.mark.slow
def test_a_config_names_an_nnx_class_with_its_arguments(tmp_path):
    name = "tests.networks.test_own_networks:Layers"
    overrides = {"network.name": name, "network.inputs": 1, "network.widths": [3, 2]}
    env = {"env": {"name": "tests.agents.problems:Dartboard"}, "agent": {"name": "ppo"}}
    overrides |= {"agent.num_envs": 4, "agent.rollout_steps": 10, "agent.batch_size": 40}
    jaxrl.run(TINY | env, tmp_path, overrides=overrides)
    policy = jaxrl.load_policy(tmp_path)
    assert policy.weights.params["params"]["value_torso"]["layers.1.kernel"].shape == (3, 2)
    written = tomllib.loads((tmp_path / "config.toml").read_text())["network"]
    assert written == {"name": name, "inputs": 1, "widths": [3, 2], "layer": "none"}
    assert build_agent(describe_agent(policy.agent))[0] == policy.agent

    built = dataclasses.replace(policy.agent, network=Layers(1, rngs=nnx.Rngs(0)))
    with pytest.raises(ValueError, match=r"pass its class .* functools\.partial"):
        describe_agent(built)
    with pytest.raises(ValueError, match=r"network\.width is not an option of Layers; did you"):
        resolve(apply_overrides(TINY | env, overrides | {"network.width": 3}))
