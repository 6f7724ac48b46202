"""Memory in PPO and PQN, and PPO's running normalisation of rewards."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import Step
from jaxrl.agents.parts.reward_normalizer import RewardNormalizer
from jaxrl.networks import MLP
from tests.agents.problems import RECURRENT, Riddle, small
from tests.release.privileged import Privileged
from tests.runs.support import TINY
from tests.toys import Corridor, Counting

KEY = jax.random.key(0)


class Tally(nn.RNNCellBase):
    """Counts the steps of an episode, and shows only that."""

    size: int

    num_feature_axes = 1

    def __call__(self, carry, features):
        return carry + 1, carry + 1

    @nn.nowrap
    def initialize_carry(self, key, shape):
        return jnp.zeros(self.size, jnp.float32)


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.slow
def test_learning_recalls_what_acting_did_across_endings_and_rollouts(name):
    class Watched(type(small(name, Corridor()))):
        def loss(self, params, state, batch):
            step, _ = batch
            seen = self.recall.replay(state, step, self.rollout_steps)
            found = jax.vmap(lambda x, y: self.recall.step(state, x, y)[1])(
                step.carry, step.observation
            )
            gaps = jax.tree.leaves(jax.tree.map(lambda x, y: jnp.abs(x - y).max(), seen, found))
            return 0 * jax.tree.leaves(params)[0].sum(), {
                "kl": jnp.zeros(()),
                "gap": jnp.array(gaps).max(),
                "size": jnp.abs(jax.tree.leaves(seen)[0]).mean(),
            }

    plain = small(name, Corridor(time_limit=3), MLP((4,)), epochs=2)
    agent = Watched(
        **{field.name: getattr(plain, field.name) for field in dataclasses.fields(plain)}
    )
    _, rows = jaxrl.train(KEY, agent, 96, 1)
    assert rows["gap"] < 1e-6 < 0.01 < rows["size"]


def test_a_truncation_is_valued_with_the_carry_of_the_episode_that_it_cuts():
    agent = small("pqn", Counting(limit=3, blind=True), memory=Tally(1), rollout_steps=8)
    state, rollout, _ = jax.jit(lambda: agent.collect(KEY, agent.init(KEY)))()

    def count(observation, mask, carry):
        return agent.recall.step(state, carry, observation)[1].features[0]

    rollout = dataclasses.replace(rollout, extras={"value": 0 * rollout.reward})
    values = agent.minibatches.successor_values(agent, state, count, rollout)
    assert values[:, 0].tolist() == [0, 0, 4, 0, 0, 4, 0, 3]  # the others are the next rows'


@pytest.mark.slow
@pytest.mark.parametrize("name", RECURRENT)
def test_it_remembers_a_cue_on_two_devices(name):
    agent = small(name, Riddle(), MLP((8,)), learning_rate=0.01)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), "envs")
    _, rows = jaxrl.train(KEY, agent, 32_000, 1, mesh=mesh, eval_every=32_000, eval_episodes=100)
    assert rows["eval_return_mean"] == 1


@pytest.mark.slow
def test_a_config_names_a_cell_of_ones_own(tmp_path):
    table = {"name": "ppo", "num_envs": 4, "rollout_steps": 5, "batch_size": 10, "memory_size": 3}
    jaxrl.run(TINY | {"agent": table | {"memory": f"{__name__}:Tally"}}, tmp_path)
    policy = jaxrl.load_policy(tmp_path)
    carry, *_ = policy(KEY, policy.initial_carry, jnp.int32(0))
    assert np.array(carry).tolist() == [[1, 1, 1]] * 2


class Clocked(nn.RNNCellBase):
    """Holds another cell as a field, and counts its steps in an integer."""

    inner: nn.Module

    def __call__(self, carry, features):
        hidden, output = self.inner(carry[0], features)
        return (hidden, carry[1] + 1), output

    @nn.nowrap
    def initialize_carry(self, key, shape):
        return self.inner.initialize_carry(key, shape), jnp.int32(0)


def test_a_carry_keeps_its_integers():
    agent = small("ppo", Corridor(), MLP((4,)), memory=Clocked(nn.GRUCell(3)), batch_size=4)
    state = jax.eval_shape(agent.init, KEY)
    after, _ = jax.eval_shape(agent.step, state)
    assert jax.tree.map(lambda x: x.dtype, after) == jax.tree.map(lambda x: x.dtype, state)


@pytest.mark.parametrize(
    ("agent", "options", "width", "copies"),
    [
        (jaxrl.PPO, {}, 7, 2),
        (jaxrl.PPO, {"shared_network": True}, 7, 1),
        (jaxrl.PPO, {"memory": Clocked(nn.SimpleCell(9))}, 9, 2),
        (jaxrl.SAC, {}, 7, 3),
    ],
)
def test_layers_that_are_fields_are_not_shared_between_copies(agent, options, width, copies):
    network = nn.Sequential([nn.Dense(7), nn.relu])
    state = jax.eval_shape(agent(jaxrl.envs.make("pendulum"), network, **options).init, KEY)
    assert [x.shape for x in jax.tree.leaves(state.params)].count((width,)) == copies


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "gur"}, "did you mean gru"),
        ({"memory": "flax.linen:Dense"}, "subclass of flax.linen.RNNCellBase"),
        ({"memory": 64}, "memory must be a name"),
        ({"memory": "gru", "batch_size": 2}, "into whole sequences of 4, as 4 does"),
    ],
)
def test_bad_memory_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        small("ppo", Corridor(), **options)


def test_rewards_are_divided_by_the_deviation_of_running_discounted_sums():
    rng = np.random.default_rng(0)
    rewards, done = np.float32(rng.normal(3, 50, (2, 6, 3))), rng.random((2, 6, 3)) < 0.3
    normalizer, running, sums = RewardNormalizer.empty(3), np.zeros(3), []
    for rollout, endings in zip(rewards, done, strict=True):
        for reward, ending in zip(rollout, endings, strict=True):
            sums.append(0.9 * running + reward)
            running = np.where(ending, 0, sums[-1])
        steps = Step(
            None, None, jnp.array(rollout), endings, np.zeros_like(endings), None, valid=None
        )
        normalizer, scaled = normalizer(steps, 0.9)
        np.testing.assert_allclose(scaled, rollout / np.std(sums), rtol=1e-5)


class Echo(nn.RNNCellBase):
    """Gives its last input back, so its carry has the shape of that input."""

    num_feature_axes = 1

    def __call__(self, carry, features):
        return features, carry

    @nn.nowrap
    def initialize_carry(self, key, shape):
        return jnp.zeros(shape)


@pytest.mark.parametrize(
    ("name", "network", "shapes"), [("pqn", MLP((7,)), [(7,)]), ("ppo", MLP(()), [(1,), (3,)])]
)
def test_a_cell_is_told_the_shape_of_its_input(name, network, shapes):
    """The observation has three numbers, of which the policy sees one."""
    agent = small(name, Privileged(), network, memory=Echo())
    assert [leaf.shape for leaf in jax.tree.leaves(agent.initial_carry)] == shapes
    jax.eval_shape(lambda: agent.step(agent.init(KEY)))
