"""Agents of a user's own, on `OffPolicy` and `OnPolicy`."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from examples.td3 import TD3
from jaxrl import agents
from jaxrl.agents import Update, Weights
from jaxrl.envs import make
from jaxrl.networks import Categorical, Critic, Ensemble, WithHead
from jaxrl.returns import lambda_returns
from tests.agents.problems import LINEAR, Dartboard, Riddle, Treadmill, small
from tests.devices import mesh_of
from tests.memory import temporary_bytes
from tests.toys import Corridor, Counting

KEY = jax.random.key(0)
SIZES = {"num_envs": 2, "capacity": 64, "batch_size": 2}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Descending(jaxrl.OffPolicy):
    """With plain SGD, `fast` falls by 1 on each batch, and `slow` by `fast` on every third."""

    optimizer: Any = jaxrl.static(optax.sgd)
    learning_rate: float = 1.0
    max_grad_norm: float = 1e9

    def networks(self):
        return {"fast": 0.0, "slow": 0.0, "fixed": 5.0}

    def updates(self):
        def slow_loss(params, state, batch):
            return -params["slow"] * params["fast"], {"seen": params["fast"]}

        fast = Update("fast", lambda params, *_: (params["fast"] + params["fixed"], {}))
        return [fast, Update("slow", slow_loss, every=3, learning_rate=0.5)]

    def explore(self, state, key, carry, view):
        return carry, jnp.int32(1), None

    act = None


def test_updates_train_their_own_networks_in_order_and_when_they_are_due():
    agent = Descending(Treadmill(), learning_starts=4, gradient_steps=2, tau=0.5, **SIZES)
    state, rows = jaxrl.train(KEY, agent, 10, 1)
    # Iterations 3 to 5 have the batches 6 to 11, of which 6 and 9 are due. They see -1 and -4.
    assert state.params == {"fast": -6, "slow": 0.5 * (-1 - 4), "fixed": 5}
    assert rows["seen"] == -2.5
    assert rows["slow_loss"] == (0 - 0.5 * 4) / 2
    assert rows["fast_loss"] == 5 - 2.5
    assert state.target_params["fast"] == -0.75 * (6 + 0.25 * (4 + 0.25 * 2))


def test_the_warm_up_takes_uniform_legal_actions_whatever_explore_says():
    agent = Descending(Treadmill(), learning_starts=32, **SIZES)
    actions = jaxrl.train(KEY, agent, 64, 1)[0].replay.ring.items.action
    assert set(actions[:16].ravel().tolist()) == {1, 2}
    assert (actions[16:] == 1).all()


@pytest.mark.parametrize("names", [[], ["fast", "fast"], ["fats"], [None, "fast"]])
def test_updates_must_name_each_network_at_most_once(names):
    class Wrong(Descending):
        def updates(self):
            return [Update(name, None) for name in names]

    with pytest.raises(ValueError, match=r"updates must .* \['fast', 'slow', 'fixed'\]"):
        Wrong(Treadmill(), **SIZES).init(KEY)


def test_a_recurrent_agent_replays_windows_with_what_it_stored():
    class Windows(Descending):
        stored_extras = jnp.float32(0)

        @property
        def buffer(self):
            return jaxrl.replay.Sequence(self.capacity, self.num_envs, length=3)

        def explore(self, state, key, carry, view):
            return carry, jnp.int32(1), 10 * view.observation[0]

        def updates(self):
            def loss(params, state, batch):
                seen = batch.observation[..., 0]
                report = {"stored": batch.extras - 10 * seen, "gap": jnp.diff(seen)}
                return params["fast"], {name: x.mean() for name, x in report.items()}

            return [Update("fast", loss)]

    agent = Windows(Counting(limit=99), learning_starts=0, gradient_steps=1, **SIZES)
    state, rows = jaxrl.train(KEY, agent, 10, 1)
    assert state.params["fast"] == -3  # the first two steps make no window
    assert (rows["stored"], rows["gap"]) == (0, 1)


def test_every_network_and_each_twin_has_weights_of_its_own():
    params = jax.jit(TD3(Dartboard(), jaxrl.networks.MLP((4,)), **SIZES).init)(KEY).params
    kernels = [x.ravel()[:4].tolist() for x in jax.tree.leaves(params) if x.ndim == 2]
    assert len(kernels) == len(set(map(tuple, kernels))) == 6


class Twice(nn.Module):
    first: nn.Module
    second: nn.Module

    def __call__(self, *inputs):
        return jnp.stack([self.first(*inputs), self.second(*inputs)])


def test_twins_that_would_share_a_torso_are_refused():
    class Tied(TD3):
        def networks(self):
            twins = Twice(Critic(self.torso), Critic(self.torso))
            return super().networks() | {"critic": self.make_model(twins, inputs=[jnp.zeros(2)])}

    with pytest.raises(ValueError, match=r"critic calls one torso twice.*Ensemble"):
        jax.eval_shape(Tied(Dartboard(), LINEAR, **SIZES).init, KEY)


def test_a_single_network_that_would_share_a_torso_is_refused_too():
    class Tied(jaxrl.PPO):
        def networks(self):
            return Twice(self.torso, self.torso)

    with pytest.raises(ValueError, match="the network calls one torso twice"):
        jax.eval_shape(Tied(Dartboard(), LINEAR).init, KEY)


def test_an_ensemble_of_given_weights_is_refused_and_one_of_a_class_differs():
    nnx = pytest.importorskip("flax.nnx")
    with pytest.raises(ValueError, match="every copy of an NNX instance"):
        Ensemble(nnx.Linear(2, 1, rngs=nnx.Rngs(0))).init(KEY, jnp.ones(2))
    twins = Ensemble(lambda rngs: nnx.Linear(2, 1, rngs=rngs))
    first, second = twins.init_with_output(KEY, jnp.ones(2))[0]
    assert first != second


def test_a_critic_sees_the_action_with_a_torso_that_takes_only_observations():
    critic, seen = Critic(nn.Dense(3)), jnp.ones(2)
    weights = critic.init(KEY, seen, jnp.zeros(1))
    assert critic.apply(weights, seen, jnp.zeros(1)) != critic.apply(weights, seen, jnp.ones(1))


@pytest.mark.parametrize("number", [2, 2.0, np.float64(2), jnp.exp(0.0) * 2])
def test_a_learned_number_is_a_float32_however_it_is_written(number):
    class Numbered(Descending):
        def networks(self):
            return {"fast": number}

    param = Numbered(Treadmill(), **SIZES).init_params(KEY)["fast"]
    assert (param, param.dtype, param.weak_type) == (2, jnp.float32, False)


def test_stored_extras_belong_to_the_action_that_was_taken_in_the_warm_up():
    class Remembering(Descending):
        stored_extras = jnp.int32(0)

        def explore(self, state, key, carry, view):
            action = jax.random.randint(key, (), 1, 3)
            return carry, action, action

    agent = Remembering(Treadmill(), learning_starts=64, **SIZES)
    items = jaxrl.train(KEY, agent, 64, 1)[0].replay.ring.items
    np.testing.assert_array_equal(items.extras, items.action)


@pytest.mark.parametrize(("cls", "env"), [(jaxrl.DQN, Counting()), (jaxrl.SAC, Dartboard())])
def test_built_in_targets_follow_prepare_and_leave_the_extras(cls, env):
    class Rewritten(cls):
        def prepare(self, state, batch):
            ones = jnp.ones_like(batch.reward)
            return dataclasses.replace(batch, reward=7 * ones, discount=0 * ones, extras=3 * ones)

        def loss(self, params, state, batch, *target):
            value, _ = super().loss(params, state, batch, *target)
            return value, {"target": batch.target.mean(), "extras": batch.extras.mean()}

    rows = jaxrl.train(KEY, Rewritten(env, LINEAR, learning_starts=0, **SIZES), 4, 1)[1]
    assert (rows["target"], rows["extras"]) == (7, 3)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda self, params, state, batch: self.actor_loss(state.params, state, batch), "no grad"),
        (lambda self, *given: self.actor_loss(*given)[0], "its value and a dict of metrics"),
        (lambda self, *given: (self.actor_loss(*given)[0], {"critic_loss": 1.0}), "two of them"),
        (lambda self, params, state, batch: self.best_action(params, 0), "got params alone"),
    ],
)
def test_a_mistake_in_a_loss_is_named(loss, message):
    class Mistaken(TD3):
        def updates(self):
            return [super().updates()[0], Update("actor", lambda *given: loss(self, *given))]

    agent = Mistaken(Dartboard(), LINEAR, **SIZES)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: agent.step(agent.init(KEY)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(jaxrl.OnPolicy):
    def networks(self):
        return WithHead(self.torso, nn.Dense(self.num_actions + 1), self.cell)

    def predict(self, weights, seen, mask):
        outputs = self.model(weights, seen)
        return Categorical.of(outputs[1:], mask), outputs[0]

    def act(self, weights, key, carry, observation, mask):
        carry, seen = self.recall.step(weights, carry, observation)
        return carry, self.predict(weights, seen, mask)[0].mode(), None

    def explore(self, state, key, carry, view):
        carry, seen = self.recall.step(state, carry, view.observation)
        policy, value = self.predict(state, seen, view.mask)
        return carry, policy.sample(key), {"value": value}

    def targets(self, state, rollout):
        following = self.next_values(state, rollout, lambda *x: self.predict(state, *x)[1])
        ends = rollout.terminated, rollout.truncated
        return lambda_returns(rollout.reward, *ends, following, self.gamma)

    def loss(self, params, state, batch):
        (step, returns), weights = batch, Weights(params, state.normalizer)
        seen = self.recall.replay(weights, step, self.rollout_steps)
        policy, values = agents.over_batch(self.predict, weights, seen, step.action_mask)
        gains = policy.log_probability(step.action) * (returns - step.extras["value"])
        return jnp.square(values - returns) - gains, {}


def test_an_on_policy_agent_has_memory_as_a_setting():
    sizes = {"num_envs": 16, "rollout_steps": 4, "batch_size": 64, "epochs": 1, "memory_size": 8}
    agent = ActorCritic(Riddle(), LINEAR, memory="gru", learning_rate=0.02, **sizes)

    @jax.jit
    def score():
        policy = agent.policy(jaxrl.train(KEY, agent, 20_000, 1)[0])
        return jaxrl.evaluate(KEY, agent.env, policy, 16).returns

    assert (score() == 1).all()


def test_memory_is_refused_for_a_network_that_would_ignore_it():
    class Forgetful(ActorCritic):
        def networks(self):
            return WithHead(self.torso, nn.Dense(3))

    with pytest.raises(ValueError, match="memory has no effect"):
        Forgetful(Riddle(), memory="gru").init(KEY)


class WithoutRecall(ActorCritic):
    def explore(self, state, key, carry, view):
        return carry, self.predict(state, view.observation, view.mask)[0].sample(key), None


@pytest.mark.parametrize(
    ("memory", "message"), [("gru", "recall.step"), ("none", "each step's own value")]
)
def test_a_mistake_in_explore_is_named(memory, message):
    agent = WithoutRecall(Riddle(), LINEAR, memory=memory)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: agent.step(agent.init(KEY)))


def test_any_module_will_do_without_memory_and_a_report_may_hold_a_python_number():
    class Plain(ActorCritic):
        def networks(self):
            return nn.Dense(self.num_actions + 1)

        def loss(self, *given):
            return super().loss(*given)[0], {"constant": 0.5}

    agent = Plain(Counting(), num_envs=2, rollout_steps=2, batch_size=4)
    assert jaxrl.train(KEY, agent, 4, 1)[1]["constant"] == 0.5


@pytest.mark.parametrize("name", ["ppo", "pqn"])
def test_learn_gets_the_same_fields_on_every_environment(name):
    def fields(env):
        agent = small(name, env)
        rollout = jax.eval_shape(lambda: agent.collect(KEY, agent.init(KEY))[1])
        return {name for name, value in vars(rollout).items() if value is not None}

    never_truncates = make("snake", rows=3, columns=3)
    found = [fields(x) for x in (never_truncates, Corridor(), make("snake-arena"))]
    assert found[0] == found[1] == found[2] >= {"next_observation", "next_action_mask", "valid"}


def test_a_rollouts_successors_are_the_true_ones():
    agent = small("ppo", Counting(limit=3, truncates=False))
    rollout = jax.jit(lambda: agent.collect(KEY, agent.init(KEY))[1])()
    assert rollout.next_observation[:, 0, 0].tolist() == [1, 2, 3, 1]


@pytest.mark.parametrize("limit", [None, 5])
def test_successors_take_no_room_in_a_rollout_unless_they_are_read(limit):
    env = make("snake") if limit is None else jaxrl.wrappers.TimeLimit(make("snake"), limit)
    agent = small("ppo", env, rollout_steps=64)
    observations = 64 * 8 * env.observation_space.zeros().nbytes
    assert observations < temporary_bytes(agent.step, jax.eval_shape(agent.init, KEY))
    assert temporary_bytes(agent.step, jax.eval_shape(agent.init, KEY)) < 1.7 * observations


def test_a_state_has_one_class_whatever_the_settings():
    settings = (small("ppo", Corridor(), normalize_rewards=x) for x in (False, True))
    assert len({type(jax.eval_shape(agent.init, KEY)) for agent in settings}) == 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Namesake(jaxrl.Algorithm):
    """Its settings, its state and its metric have names that mean something in other agents."""

    batch_size: int = jaxrl.static(3)
    reward_scale: float = 10.0
    normalize_rewards: bool = jaxrl.static(True)

    def init(self, key, total_steps=1):
        return self.start(key, total_steps, jnp.zeros(2))

    def explore(self, state, key, carry, view):
        return carry, jnp.int32(0), None

    def act(self, weights, key, carry, observation, mask):
        return carry, jnp.int32(0), {"q_values": jnp.ones(2)}

    def learn(self, key, state, rollout):
        return state, {"epsilon": state.clock.steps.to_float()}


def test_no_rule_works_by_a_name():
    agent = Namesake(Counting(), num_envs=2)
    rows = jaxrl.train(KEY, agent, 6, 1, mesh=mesh_of(2))[1]
    assert rows["epsilon"] == 4  # the mean of 2, 4 and 6


def test_a_search_takes_values_as_the_agent_declares_them():
    pytest.importorskip("mctx")

    class Declared(Namesake):
        value_meaning = agents.ValueMeaning(gamma=0.5, q_scale=4.0)

    def value(cls):
        agent = cls(Counting(limit=9), gamma=1.0)
        planner = jaxrl.Planner(agent.policy(agent.init(KEY)), simulations=2, draws=1)
        return jax.jit(planner.plan)(KEY, None, jnp.int32(0))[2]["value"]

    np.testing.assert_allclose([value(Namesake), value(Declared)], [2, 1 + 0.5 / 4], rtol=1e-6)


def test_a_copy_of_the_weights_is_set_or_refused_and_never_left_stale():
    @agents.record
    class State(agents.AgentState):
        slow_params: Any

    agent = Namesake(Counting(), num_envs=2)
    state = State(**vars(agent.init(KEY)), slow_params=jnp.zeros(2))
    with pytest.raises(ValueError, match=r"state\.slow_params has the shapes of the weights"):
        agent.with_weights(state, Weights(jnp.ones(2), None))
    agent = Descending(Treadmill(), **SIZES)
    new = dict.fromkeys(agent.networks(), jnp.float32(9))
    assert agent.with_weights(agent.init(KEY), Weights(new, None)).target_params == new
