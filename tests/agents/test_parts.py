import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.agents import gradient_step, per_env, record, trainable, update_target
from jaxrl.agents.base import AgentState
from jaxrl.networks import MLP, Categorical
from tests.devices import mesh_of
from tests.toys import Corridor, Counting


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
    mesh = mesh_of(2)
    first, second = jaxrl.train(jax.random.key(0), agent, 2, 1, mesh=mesh)[0].noise.tolist()
    assert first != second


def test_a_users_on_policy_agent_starts_its_updates_at_ratios_of_one():
    class OnPolicy(jaxrl.Algorithm):
        rollout_length = 4

        def init(self, key, total_steps=1):
            return self.start(key, total_steps, self.make_model(nn.Dense(2)).init(key))

        def policy_at(self, state, observation):
            return Categorical.of(self.make_model(nn.Dense(2))(state, observation))

        def explore(self, state, key, carry, view):
            policy = self.policy_at(state, view.observation)
            action = policy.sample(key)
            return carry, action, policy.log_probability(action)

        act = None

        def learn(self, key, state, rollout):
            policy = jax.vmap(jax.vmap(lambda x: self.policy_at(state, x)))(rollout.observation)
            ratios = jnp.exp(policy.log_probability(rollout.action) - rollout.extras)
            return state, {"ratios": ratios}

    agent = OnPolicy(Counting(limit=9), num_envs=2, normalize_observations=True)
    first = jax.jit(agent.init)(jax.random.key(0))
    last, metrics = jax.jit(lambda x: jax.lax.scan(lambda y, _: agent.step(y), x, length=2))(first)
    np.testing.assert_allclose(metrics["ratios"], 1, rtol=1e-6)
    assert last.normalizer.moments[0].mean == 3.5  # of the counts from 0 to 7


@pytest.mark.parametrize("size", [0.0, 1e-30, 0.2, 1.0, 1e4, np.nan])
def test_gradients_are_clipped_as_optax_clips_them(size):
    agent = jaxrl.DQN(Corridor(), max_grad_norm=2.0, optimizer=optax.identity())
    gradients = {"a": size * jnp.array([3.0, 0.0]), "b": size * jnp.array([[-4.0]])}
    found, wanted = (
        optimizer.update(gradients, optimizer.init(gradients))[0]
        for optimizer in (agent.make_optimizer(), optax.clip_by_global_norm(2.0))
    )
    chex.assert_trees_all_close(found, wanted, rtol=1e-6, atol=0)


def test_a_derivative_passes_through_the_clip_of_a_zero_gradient():
    optimizer = jaxrl.DQN(Corridor(), optimizer=optax.identity()).make_optimizer()
    slope = jax.grad(lambda x: optimizer.update(x, optimizer.init(x))[0].sum())(jnp.zeros(2))
    assert slope.tolist() == [1, 1]


@pytest.mark.parametrize(("when", "moved"), [(True, 3), (False, 2)])
def test_a_target_moves_each_kind_of_leaf_and_keeps_its_type(when, moved):
    def weights(value, dtype):
        shapes = {"scalar": (), "bias": (2,), "kernel": (2, 3)}
        return {name: jnp.full(shape, value) for name, shape in shapes.items()} | {
            "short": jnp.full(2, value, dtype)
        }

    found = update_target(weights(6.0, "float32"), weights(2.0, "bfloat16"), 0.25, when)
    chex.assert_trees_all_equal(found, weights(float(moved), "bfloat16"), strict=True)
