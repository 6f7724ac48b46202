import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.envs import make
from jaxrl.networks import MLP
from jaxrl.wrappers import TimeLimit
from tests.agents.problems import Dartboard, Riddle, small
from tests.toys import Corridor

KEY = jax.random.key(0)


@jax.jit(static_argnums=1)
def train_and_score(agent, steps):
    state, rows = jaxrl.train(KEY, agent, steps, 1)
    played = jaxrl.evaluate(jax.random.key(1), agent.env, agent.policy(state), 400)
    return state, rows, played.returns.mean()


@pytest.mark.slow
def test_ppo_learns_a_continuous_action_within_its_box():
    _, _, score = train_and_score(small("ppo", Dartboard(), entropy_weight=0.0), 20_000)
    assert -4.02 < score <= -4  # the nearest point of the box is (0.5, 1)


def test_ppo_stops_its_updates_when_the_policy_has_moved_too_far():
    def updates(target_kl):
        agent = small("ppo", Corridor(), epochs=5, learning_rate=0.5, target_kl=target_kl)
        return optax.tree.get(jaxrl.train(KEY, agent, 32, 1)[0].optimizer_state, "count")

    assert updates(0.0) == 10
    assert updates(1e-5) == 1


def test_ppos_entropy_bonus_falls_linearly_over_the_run():
    agent = small("ppo", Corridor(), entropy_weight=0.4, entropy_decay=0.5, value_weight=0.0)
    _, rows = jaxrl.train(KEY, agent, 4 * agent.steps_per_iteration, 4)
    weights = (rows["policy_loss"] - rows["loss"]) / rows["entropy"]
    np.testing.assert_allclose(weights, [0.4, 0.35, 0.3, 0.25], rtol=1e-4)


def test_ppo_takes_rlops_shared_trunk_and_heads():
    heads = {"shared_network": True, "policy_hidden": (256,), "value_hidden": (64,)}
    agent = jaxrl.PPO(make("snake"), jaxrl.networks.CNN(hidden=(), orthogonal=True), **heads)
    params = jax.eval_shape(agent.init, KEY).params["params"]
    kernels = {name: x["kernel"].shape for name, x in params.items() if name != "torso"}
    assert kernels == {
        "policy_0": (1344, 256),
        "policy": (256, 4),
        "value_0": (1344, 64),
        "value": (64, 1),
    }
    apart = jax.eval_shape(dataclasses.replace(agent, shared_network=False).init, KEY)
    assert apart.params["params"]["value_torso"] == params["torso"]


def test_a_minibatch_size_that_would_drop_transitions_is_refused():
    with pytest.raises(ValueError, match=r"batch_size must divide the 32 .* as 16 does, got 20"):
        small("pqn", Corridor(), batch_size=20)


def test_pqn_learns_a_corridor_with_a_users_network_and_optimiser():
    agent = small("pqn", Corridor(length=3), nn.Dense(4), optimizer=optax.sgd(0.3), td_lambda=0.0)
    state, _ = jaxrl.train(KEY, dataclasses.replace(agent, epsilon_end=0.5), 32_000, 1)
    q_values = jax.jit(jax.vmap(agent.q_values, (None, 0)))(state, jnp.arange(3))
    np.testing.assert_allclose(q_values, [[0.729, 0.81], [0.729, 0.9], [0.81, 1]], atol=0.02)


@pytest.mark.parametrize("observation", ["planes", "vector"])
def test_each_successor_has_its_own_value_across_truncations(observation):
    """A snapshot is smaller than the planes, and larger than CartPole's vector."""

    class Keeping(jaxrl.PQN):
        def record(self, state, step):
            return state, (super().record(state, step)[1], step)

    def value(seen, mask):
        return jnp.where(mask, agent.q_values(state, seen), -jnp.inf).max()

    env = make("snake", observation="planes") if observation == "planes" else make("cartpole")
    sizes = {"num_envs": 4, "rollout_steps": 8, "batch_size": 4}
    agent = Keeping(TimeLimit(env, 3), MLP((4,)), **sizes)
    state, (kept, whole), _ = jax.jit(lambda: agent.collect(KEY, agent.init(KEY)))()
    found = jax.jit(lambda: agent.minibatches.successor_values(agent, state, value, kept))()
    wanted = jax.jit(jax.vmap(jax.vmap(value)))(whole.next_observation, whole.next_action_mask)
    assert whole.truncated.any()
    chex.assert_trees_all_close(found[~whole.terminated], wanted[~whole.terminated], atol=1e-5)


@pytest.mark.slow
def test_unreal_remembers_what_a_feed_forward_policy_cannot():
    _, rows, score = train_and_score(small("unreal", Riddle(), learning_rate=0.02), 32_000)
    assert score > 0.95
    for task in ("reward_prediction", "value_replay", "pixel_control"):
        assert rows[f"{task}_loss"] > 0
    assert abs(train_and_score(small("ppo", Riddle(), MLP((8,))), 32_000)[2]) < 0.2


@pytest.mark.parametrize("task", [None, "reward_prediction", "value_replay", "pixel_control"])
def test_each_unreal_task_can_be_on_alone(task):
    switches = {x: x == task for x in ("reward_prediction", "value_replay", "pixel_control")}
    agent = small("unreal", Riddle(), **switches)
    state, metrics = jax.eval_shape(lambda key: agent.step(agent.init(key)), KEY)
    assert [name for name in switches if f"{name}_loss" in metrics] == [task] * bool(task)
    assert (state.replay is None) == (task is None)


def test_the_change_signal_can_be_replaced():
    def outputs(**options):
        state = jax.eval_shape(small("unreal", make("maze"), **options).init, KEY)
        return state.params["params"]["change"]["bias"].size

    assert outputs() == 5 * 5 * (4 + 1)
    assert outputs(change_signal=lambda before, after: (after - before)[..., 1].sum()) == 4 + 1


def test_unreal_acts_on_the_previous_reward_and_forgets_it_at_an_ending():
    agent = small("unreal", Corridor(time_limit=100))
    envs = jaxrl.VectorEnv(jaxrl.wrappers.ClipReward(agent.env, 0.25, 0.5), 128)

    @jax.jit
    def one_step():
        return jaxrl.rollout(KEY, envs, agent.policy(agent.init(KEY)), envs.reset(KEY), 1)

    _, carry, steps = one_step()
    done = steps.done[0]
    assert 0 < done.sum() < 128
    assert carry.reward.tolist() == np.where(done, 0, 0.25).tolist()
    assert carry.action.tolist() == np.where(done, 0, steps.action[0]).tolist()
    assert np.any(carry.memory, axis=1).tolist() == (~done).tolist()


def test_ppos_diagnostics_have_their_worked_values():
    class Fixed(jaxrl.PPO):
        def explore(self, state, key, carry, view):
            """As if the first two rows had acted with half the probability, and valued at `row`."""
            carry, action, extras = super().explore(state, key, carry, view)
            shift = jnp.log(2) * (view.row < 2)
            changes = {"log_probability": extras["log_probability"] - shift, "value": view.row / 2}
            return carry, action, extras | changes

        def record(self, state, step):
            step = dataclasses.replace(step, reward=jnp.arange(8.0), terminated=jnp.ones(8, bool))
            return super().record(state, step)

    sizes = {"num_envs": 8, "rollout_steps": 1, "batch_size": 8, "epochs": 1, "max_grad_norm": 1e9}
    agent = Fixed(Corridor(), MLP(()), optimizer=optax.sgd(1.0), **sizes)
    state, rows = jaxrl.train(KEY, agent, 8, 1)
    assert rows["clip_fraction"].tolist() == [0.25]
    assert rows["explained_variance"].tolist() == pytest.approx([0.75])
    step = jax.tree.map(jnp.subtract, state.params, jax.jit(agent.init)(KEY).params)
    assert rows["grad_norm"].tolist() == pytest.approx([float(optax.tree.norm(step))], rel=1e-5)
