"""No actor sees `privileged_state` unless it is told to."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

import jaxrl
from jaxrl import spaces
from jaxrl._trees import named_leaves
from jaxrl.agents import Weights
from jaxrl.networks import MLP
from jaxrl.runs.config.parts import build_agent, describe_agent
from jaxrl.wrappers import Flatten, PreviousActionReward
from tests.agents.problems import CONTINUOUS, NAMES, RECURRENT, small, with_a_dial
from tests.release.privileged import Privileged
from tests.toys import Corridor

KEY = jax.random.key(0)


def reads_privileged(function, agent):
    """Whether `function(weights, observation)` is computed from that entry at all."""
    inputs = jax.eval_shape(agent.init, KEY), agent.env.observation_space.zeros()
    program = jax.make_jaxpr(function)(*inputs).jaxpr
    used = dce_jaxpr(program, [True] * len(program.outvars))[1]
    [is_used] = [x for n, x in zip(named_leaves(inputs), used, strict=True) if "privileged" in n]
    return is_used


def action(agent):
    return lambda state, seen: agent.act(state, KEY, agent.initial_carry, seen, None)[1]


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in (*NAMES, *RECURRENT)), ("ppo-gru", {"shared_network": True})],
)
def test_an_action_depends_on_it_only_if_asked_for(name, options):
    env = PreviousActionReward(with_a_dial(Privileged()) if name in CONTINUOUS else Privileged())
    agent = small(name, env, normalize_observations=True, **options)
    assert agent.critic_only == ("privileged_state",)
    assert not reads_privileged(action(agent), agent)
    if name in ("dqn", "ppo"):
        told = dataclasses.replace(agent, critic_only=())
        assert reads_privileged(action(told), told)


def test_a_critic_with_a_network_of_its_own_sees_it():
    ppo, sac = small("ppo", Privileged()), small("sac", Privileged())
    assert reads_privileged(lambda state, seen: ppo.predict(state, seen)[1], ppo)
    assert reads_privileged(lambda state, seen: sac.q_values(state, seen, jnp.zeros(1)), sac)


@pytest.mark.parametrize("critic", [False, True])
def test_a_users_model_sees_it_only_as_a_critic(critic):
    agent = small("pqn", Privileged())
    model = agent.make_model(nn.Sequential([MLP(()), nn.Dense(1)]), critic=critic)
    weights = Weights(model.init(KEY), None)
    assert reads_privileged(lambda _, seen: model(weights, seen), agent) == critic


def test_the_default_follows_the_environment_of_a_copy_and_a_choice_does_not():
    moved = dataclasses.replace(small("dqn", Corridor()), env=Privileged())
    assert moved.critic_only == ("privileged_state",)
    assert dataclasses.replace(moved, env=Corridor()).critic_only == ()
    told = small("dqn", Corridor(), critic_only=[])
    assert dataclasses.replace(told, env=Privileged()).critic_only == ()


def test_flatten_would_leak_it_and_so_needs_a_choice():
    with pytest.raises(ValueError, match=r"critic_only .* flatten"):
        small("ppo", PreviousActionReward(Flatten(Privileged())))
    assert small("ppo", Flatten(Privileged()), critic_only=()).critic_only == ()


def test_an_image_that_only_a_critic_sees_does_not_choose_the_network():
    entries = {"state": spaces.Box(0, 1, (2,)), "privileged_state": spaces.Box(0, 1, (8, 8, 1))}
    env = type("Camera", (Privileged,), {"observation_space": spaces.Dict(entries)})()
    assert isinstance(jaxrl.PQN(env).torso, MLP)


@pytest.mark.parametrize("name", ["dqn", "ppo", "examples.quantile_dqn:QuantileDQN"])
def test_it_is_written_down_and_a_stored_run_without_the_key_keeps_seeing_it(name):
    tables = {"env": {"name": "tests.release.privileged:Privileged"}, "agent": {"name": name}}
    agent, written = build_agent(tables)
    for table in (written["agent"], describe_agent(agent)["agent"]):
        assert table["critic_only"] == ("privileged_state",)
    assert build_agent(written, defaults=1)[0] == agent
    assert build_agent(tables, defaults=2)[0].critic_only == ()
