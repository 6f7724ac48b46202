import dataclasses

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxrl
from jaxrl.agents import gradient_step, per_env, record, trainable
from jaxrl.agents.base import AgentState
from jaxrl.networks import MLP
from tests.toys import Corridor


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: [x, x], lambda x: {"critics": (x,)}])
def test_only_params_are_trained_wherever_variables_lie(hold):
    def variables(weight):
        return {"params": {"w": jnp.float32(weight)}, "stats": {"s": jnp.float32(1)}}

    def loss(params):
        return sum(jax.tree.leaves(params)), {}

    first, sgd = hold(variables(1)), optax.sgd(0.5)
    assert gradient_step(loss, sgd, first, sgd.init(trainable(first)))[0] == hold(variables(0.5))


def test_each_device_learns_with_a_key_of_its_own():
    @record
    class State(AgentState):
        noise: jax.Array = per_env()

    class Noisy(jaxrl.PQN):
        def init(self, key, total_steps):
            return State(**vars(super().init(key, total_steps)), noise=jnp.zeros(2))

        def learn(self, key, state, rollout):
            return dataclasses.replace(state, noise=jax.random.normal(key, state.noise.shape)), {}

    agent = Noisy(Corridor(), MLP(()), num_envs=2, rollout_steps=1, batch_size=2)
    mesh = jax.make_mesh((2,), ("devices",))
    first, second = jaxrl.train(jax.random.key(0), agent, 2, 1, mesh=mesh)[0].noise.tolist()
    assert first != second
