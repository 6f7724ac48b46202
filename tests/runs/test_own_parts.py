"""Configs that name a user's agent, network or wrapper, or an optimiser."""

import dataclasses
import signal
import tomllib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.envs import make
from jaxrl.networks import MLP
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.parts import build_agent, describe_agent
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.errors import Interrupted
from jaxrl.wrappers import ScaleReward, TimeLimit
from tests.runs.support import TINY, At, assert_same_run, cli, members, write_config

HERE = __name__


class Fourier(nn.Module):
    """Features from a random matrix that is never trained."""

    width: int = 4

    @nn.compact
    def __call__(self, observation):
        def draw():
            return jax.random.normal(self.make_rng("params"), (observation.size, self.width))

        return jnp.sin(observation @ self.variable("fixed", "matrix", draw).value)


class Doubled(ScaleReward):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "setting"),
    [("munchausen_dqn:MunchausenDQN", "alpha"), ("quantile_dqn:QuantileDQN", "huber_delta")],
)
def test_an_example_agent_sweeps_on_two_devices_and_resumes_to_the_same_bits(
    name, setting, tmp_path
):
    overrides = {"agent.name": f"examples.{name}", "devices": 2, "chunk_steps": 40}
    overrides |= {f"sweep.agent.{setting}": [0.1, 0.9], "optimizer.name": "rmsprop"}
    config = write_config(tmp_path / "c.toml", overrides)
    assert cli("train", config, "--out", tmp_path / "whole").status == 0
    first, second = members(tmp_path / "whole")
    assert first["state_digest"] != second["state_digest"]

    ctrl_c = At(80, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Interrupted):
        jaxrl.run(config, tmp_path / "cut", loggers=[ctrl_c])
    assert cli("resume", tmp_path / "cut").status == 0
    assert_same_run(tmp_path / "cut", tmp_path / "whole")
    assert cli("eval", tmp_path / "cut", "--episodes", 2).status == 0


@pytest.mark.slow
def test_a_users_network_keeps_its_fixed_variables_even_under_weight_decay(tmp_path):
    overrides = {"network.name": f"{HERE}:Fourier", "optimizer.name": "adamw"}
    overrides |= {
        "optimizer.weight_decay": 10.0,
        "env.wrappers": [{"name": f"{HERE}:Doubled", "scale": 2}],
    }
    jaxrl.run(TINY, tmp_path, overrides=overrides)
    policy = jaxrl.load_policy(tmp_path)
    first, last = policy.agent.init(jax.random.key(0)).params, policy.weights.params
    assert isinstance(policy.env, Doubled)
    np.testing.assert_allclose(*(x["fixed"]["torso"]["matrix"] for x in (first, last)), rtol=1e-6)
    assert not np.allclose(*(x["params"]["head"]["kernel"] for x in (first, last)))
    written = tomllib.loads((tmp_path / "config.toml").read_text())["optimizer"]
    assert (written["weight_decay"], written["b1"]) == (10, 0.9)


def test_a_named_optimiser_is_optaxs_at_the_agents_learning_rate():
    overrides = {"optimizer.name": "SGD", "optimizer.momentum": 0.5, "agent.learning_rate": 0.25}
    optimizer = resolve(apply_overrides(TINY, overrides))[1][0].agent.make_optimizer()
    state = optimizer.init(jnp.zeros(1))
    for wanted in (-0.25, -0.375):
        update, state = optimizer.update(jnp.ones(1), state)
        assert update == wanted


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("agent.name=tests.toys:Corridor", "must be a subclass of jaxrl.Agent"),
        ("agent.name=nowhere:Agent", "importing nowhere failed"),
        ("agent.name=jaxrl:Algorithm", "must define act, explore, init, learn"),
        ("agent.name=tests.training.test_checker:Undecorated", "breaks the contract"),
        ("network.name=jaxrl:DQN", "must be a subclass of flax.linen.Module or flax.nnx.Module"),
        ("env.wrappers=tests.toys:Corridor", "must be a subclass of jaxrl.wrappers.Wrapper"),
        ("optimizer.name=adamm", "did you mean adam?"),
        ("optimizer.epss=0.1", "optimizer.epss is not an option of adam; did you mean eps?"),
        ("optimizer.eps=tiny", "optimizer.eps must be a number"),
        ("optimizer.mu_dtype=tiny", "adam cannot take a step"),
        ("optimizer.learning_rate=0.1", "set agent.learning_rate"),
    ],
)
def test_a_bad_part_gets_one_line(setting, message, tmp_path):
    config = write_config(tmp_path / "c.toml", {"agent.name": "pqn", "agent.batch_size": 16})
    cli("train", config, "--out", tmp_path / "run", "--set", setting).assert_error(2, message)
    assert not (tmp_path / "run").exists()


def test_an_agent_object_is_written_down_whole_or_names_what_cannot_be():
    env = ScaleReward(TimeLimit(make("snake", rows=5), 9), 0.5)
    agent = jaxrl.PPO(env, MLP((3,)), gamma=0.5, policy_hidden=(2,))
    assert build_agent(describe_agent(agent))[0] == agent
    for change in ({"optimizer": optax.sgd(1)}, {"gamma": jnp.ones(2)}):
        with pytest.raises(ValueError, match=f"agent.{min(change)} cannot be written"):
            describe_agent(dataclasses.replace(agent, **change))


def built(agent, defaults=DEFAULTS_VERSION, sweeps_network=True, **tables):
    env = {"name": "pendulum" if agent == "sac" else "cartpole"}
    return build_agent({"env": env, "agent": {"name": agent}, **tables}, defaults, sweeps_network)


@pytest.mark.parametrize("agent", ["ppo", "sac", "pqn"])
def test_naming_a_default_changes_nothing(agent):
    assert built(agent, network={"name": "MLP"}) == built(agent)
    assert built(agent, optimizer={"name": "adam"})[0] == built(agent)[0]


def test_a_stored_sweep_derives_the_networks_that_it_trained_with():
    assert built("sac", 2, True, network={"name": "mlp"})[0].network.hidden == (128, 128)
    assert built("sac", 2, False, network={"name": "mlp"})[0].network.hidden == (256, 256)
    assert built("sac", 2, optimizer={"name": "adam"})[0].optimizer is not None


def test_a_stored_sweep_of_agents_keeps_each_ones_default_network():
    stored = {"env": {"name": "pendulum"}, "network": {"name": "mlp"}}
    _, (ppo, sac) = resolve(stored | {"sweep": {"agent.name": ["ppo", "sac"]}}, defaults=2)
    assert ppo.agent.network.orthogonal
    assert sac.agent.network.hidden == (256, 256)


@pytest.mark.parametrize(
    ("name", "held"),
    [("tests.agents.test_bases:Namesake", False), ("ppo", True), ("pqn", False)],
)
def test_a_stored_run_treats_its_normaliser_as_it_did(name, held):
    agent = {"name": name, "normalize_observations": True}
    tables = {"env": {"name": "cartpole"}, "agent": agent}
    assert build_agent(tables, 2)[0].holds_normalizer == held
    assert build_agent(tables)[0].holds_normalizer == (name != "pqn")


def test_a_given_torch_init_replaces_the_orthogonal_start_of_a_default_network():
    def starts(*version, **network):
        torso = built("ppo", *version, network=network)[0].network
        return torso.orthogonal, torso.torch_init

    assert starts(torch_init=True) == (False, True)
    assert starts(2, torch_init=True) == starts(2, orthogonal=True, torch_init=True) == starts()
