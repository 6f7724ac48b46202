"""Settings that cannot work are refused by name, and stored runs that have them still open."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import agents, spaces
from jaxrl.networks import CNN, MLP
from jaxrl.runs.config.parts import build_agent
from tests.agents.problems import Dartboard, small
from tests.toys import Corridor


@dataclasses.dataclass(frozen=True)
class Screen(Corridor):
    shape: tuple[int, ...] = jaxrl.static((4, 84, 84))

    @property
    def observation_space(self):
        return spaces.Box(0, 1, self.shape)


def tables(agent="pqn", env="cartpole", **settings):
    found = {"env": {"name": env}, "agent": {"name": agent}, "network": {}, "optimizer": {}}
    for key, value in settings.items():
        table, _, option = key.partition("_")
        found[table][option] = value
    return found


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (tables("sac", "pendulum", agent_target_entropy=0.7), "agent.target_entropy"),
        (tables("sac", "pendulum", agent_tau=0), "agent.tau"),
        (tables("dqn", agent_tau=0), "agent.tau"),
        (tables("unreal", agent_reward_baseline=2), "agent.reward_baseline"),
        (tables("unreal", agent_reward_tolerance=1), "reward_tolerance"),
        (tables(network_hidden=[8, 1]), "layer_norm"),
        (tables(network_orthogonal=True, network_torch_init=True), "network.torch_init"),
        (tables(env=f"{__name__}:Screen"), "channels-first"),
        (tables(optimizer_eps=-1e-8), "optimizer.eps"),
        (tables(optimizer_eps=0), "optimizer.eps"),
        (tables(optimizer_b1=2), "optimizer.b1"),
        (tables(optimizer_b2=1), "optimizer.b2"),
        (tables(optimizer_nesterov="false"), "optimizer.nesterov"),
        (tables(optimizer_name="sgd", optimizer_momentum=1.5), "optimizer.momentum"),
        (tables(optimizer_name="adamw", optimizer_weight_decay=float("nan")), "weight_decay"),
    ],
)
def test_it_is_refused_in_a_new_run_and_taken_in_a_stored_one(given, message):
    with pytest.raises(ValueError, match=message):
        build_agent(given)
    build_agent(given, defaults=2)
    with pytest.raises(ValueError, match=message):
        build_agent(given)


@pytest.mark.parametrize(
    "given",
    [
        tables("sac", "pendulum", agent_target_entropy=0.6, agent_learning_rate=0),
        tables(network_hidden=[1], network_layer_norm=False),
        tables(optimizer_b1=0, optimizer_eps=0, optimizer_eps_root=1e-8),
        tables(optimizer_name="lars", optimizer_eps=0),
        tables(env=f"{__name__}:Screen", network_name="mlp"),
    ],
)
def test_an_unusual_value_that_works_is_taken(given):
    build_agent(given)


def test_one_bad_value_among_mapped_ones_is_found():
    with pytest.raises(ValueError, match="target_entropy"):
        small("sac", Dartboard(), target_entropy=np.array([-1.0, 1.0]))


@pytest.mark.parametrize("setting", ["batch_size", "gradient_steps", "n_step", "storage"])
def test_replay_checks_its_settings(setting):
    settings = {"batch_size": 4, "gamma": 0.9, setting: 0}
    with pytest.raises(ValueError, match=setting):
        agents.Replay(small("dqn", Corridor()), jaxrl.replay.Uniform(64, 8), **settings)


def test_minibatches_check_their_settings():
    with pytest.raises(ValueError, match="epochs"):
        agents.Minibatches(8, 4, 0)


@pytest.mark.parametrize(
    ("shape", "network", "is_refused"),
    [
        ((4, 84, 84), None, True),
        ((3, 210, 160), None, True),
        ((6, 10, 10), None, True),
        ((12, 84, 84), CNN(), True),
        ((6, 10, 10), CNN(), False),
        ((4, 84, 84), MLP(), False),
        ((84, 84, 4), None, False),
        ((9, 11, 83), None, False),
    ],
)
def test_an_image_that_would_be_read_across_its_channels(shape, network, is_refused):
    if is_refused:
        with pytest.raises(ValueError, match="channels-first"):
            jaxrl.PQN(Screen(shape=shape), network)
    else:
        jaxrl.PQN(Screen(shape=shape), network)


def test_a_learning_rate_beside_a_whole_optimiser_is_refused_also_in_a_sweep():
    whole = jaxrl.PQN(Corridor(), optimizer=optax.sgd(0.1))
    jaxrl.PQN(Corridor(), optimizer=optax.sgd, learning_rate=0.5)
    jax.eval_shape(lambda agent: dataclasses.replace(agent, gamma=0.5), whole)

    def with_rate(rate):
        return dataclasses.replace(whole, learning_rate=rate)

    for attempt in (with_rate, lambda rate: jax.vmap(with_rate)(jnp.full(2, rate))):
        with pytest.raises(ValueError, match="learning_rate has no effect"):
            attempt(0.5)
    with pytest.raises(ValueError, match="learning_rate has no effect"):
        whole.make_optimizer(0.0, 0.5)
