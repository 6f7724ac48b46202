"""No setting of a built-in agent is ignored: with another value, it learns something else."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.agents import Batch, Step
from jaxrl.networks import MLP
from tests.agents.problems import CONTINUOUS, Dartboard, Treadmill, small, with_a_dial
from tests.toys import Corridor

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Noise(jaxrl.Env):
    """Observations, rewards, masks and endings that are all noise."""

    prize: float = 1.0

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)

    def reset(self, key):
        return jax.random.bits(key, (), jnp.uint32)

    def step(self, key, state, action):
        state = state * 69069 + 1 + action.astype(jnp.uint32)
        reward, ending, _ = self.observe(state)
        return state, jaxrl.Outcome((2 * reward - 1) * self.prize, ending < 0.1, ending > 0.9)

    def observe(self, state):
        return (state >> jnp.uint32([24, 16, 8]) & 255) / jnp.float32(255)

    def action_mask(self, state):
        return jnp.arange(3) != state >> 30


SHARED = {
    "env": Noise(prize=3.0),
    "network": MLP((3,)),
    "num_envs": 4,
    "use_mask": False,
    "normalize_observations": True,
    "precision": "bfloat16",
    "critic_only": ("kind",),
    "gamma": 0.5,
    "learning_rate": 0.2,
    "learning_rate_decay": 0.5,
    "max_grad_norm": 0.01,
    "optimizer": optax.sgd,
}
Q_LEARNING = {
    "epsilon_start": 0.2,
    "epsilon_end": 0.7,
    "epsilon_fraction": 0.1,
    "epsilon": 0.1,
    "dueling": True,
    "reward_scale": 3.0,
}
ROLLOUTS = {"rollout_steps": 2, "epochs": 3, "batch_size": 8}
MEMORY = {"memory": "gru", "memory_size": 3}
ACTOR_CRITIC = {"gae_lambda": 0.3, "entropy_weight": 0.5, "value_weight": 0.1}
IN_A_BOX = (
    SHARED
    | {"env": with_a_dial(Noise(prize=3.0)), "capacity": 32, "learning_starts": 64, "batch_size": 8}
    | {"train_frequency": 2, "gradient_steps": 2, "tau": 0.5, "n_step": 2, "reward_scale": 3.0}
)
OTHER_VALUES = {
    "alphazero": SHARED
    | ROLLOUTS
    | {"simulations": 3, "draws": 2, "td_lambda": 0.1, "value_weight": 0.1, "reward_scale": 3.0},
    "dqn": SHARED
    | Q_LEARNING
    | {"capacity": 32, "learning_starts": 64, "batch_size": 8, "train_frequency": 2}
    | {"gradient_steps": 2, "tau": 0.5, "target_interval": 8, "exploration_hold": 3}
    | {"huber_delta": 0.1, "double": True, "n_step": 2, "prioritized": False}
    | {
        "priority_exponent": 0.1,
        "importance_start": 0.9,
        "importance_exponent": 0.1,
        "quantiles": 3,
    },
    "pqn": SHARED | Q_LEARNING | ROLLOUTS | MEMORY | {"td_lambda": 0.1},
    "ppo": SHARED
    | ROLLOUTS
    | ACTOR_CRITIC
    | {"clip_range": 0.001, "value_clip_range": 0.001, "normalize_advantages": False}
    | {"target_kl": 1e-6, "reward_scale": 3.0, "shared_network": True, "entropy_decay": 1.0}
    | {"scale_actions": False, "policy_hidden": (2,), "value_hidden": (2,)}
    | {"normalize_rewards": True, "state_dependent_std": True}
    | MEMORY,
    "sac": IN_A_BOX
    | {"initial_temperature": 2.0, "target_entropy": 0.6, "quantiles": 3, "dropped_quantiles": 0},
    "td3": IN_A_BOX
    | {"policy_delay": 3, "exploration_noise": 1.0, "target_noise": 1.0, "target_noise_clip": 0.01},
    "unreal": SHARED
    | ACTOR_CRITIC
    | {"rollout_steps": 2, "memory_size": 3, "capacity": 64, "ready_at": 128, "batch_size": 4}
    | {"reward_prediction": False, "reward_prediction_weight": 0.1, "reward_window": 2}
    | {"reward_baseline": 0.5, "reward_tolerance": 0.5}
    | {"value_replay": False, "value_replay_weight": 0.1}
    | {"pixel_control": False, "pixel_control_weight": 1.0, "pixel_control_gamma": 0.1}
    | {"change_signal": lambda before, after: after},
}
NEEDS = {
    "draws": {
        "env": jaxrl.wrappers.StickyActions(Noise(), 0.5),
        "simulations": 8,
    },  # chance matters
    "scale_actions": {"env": with_a_dial(Noise())},  # a box that is not ±1 already
    "state_dependent_std": {"env": Dartboard()},
    "critic_only": {"env": Treadmill()},
    "memory_size": {"memory": "lstm"},
    "dropped_quantiles": {"quantiles": 4},
}
BASES = {"dqn": {"prioritized": True, "epsilon_fraction": 0.8}, "pqn": {"epsilon_fraction": 0.8}}


def agent_with(name, **changes):
    agent = small(name, Noise(), MLP((4,), layer_norm=False), **BASES.get(name, {}))
    if name in CONTINUOUS and "env" in changes and changes["env"] == Treadmill():
        changes["env"] = with_a_dial(Treadmill())
    return dataclasses.replace(agent, **changes)


def settings(is_static):
    return [
        (name, field.name)
        for name in OTHER_VALUES
        for field in dataclasses.fields(jaxrl.agents.AGENTS[name])
        if field.metadata.get("static", False) == is_static
        and not (name in CONTINUOUS and field.name == "use_mask")  # a box has none
        # These have tests of their own.
        and field.name not in ("curriculum", "offline", "random_moves", "storage")
    ]


@jax.jit
def train_and_act(agent, state):
    """Without metrics, which would take most of the compiling."""
    iterations, (reset_key, action_key) = 256 // agent.steps_per_iteration, jax.random.split(KEY)
    state = jax.lax.fori_loop(0, iterations, lambda _, state: agent.step(state)[0], state)
    weights, observation = agent.weights(state), agent.env.observe(agent.env.reset(reset_key))
    return weights, agent.act(weights, action_key, agent.initial_carry, observation, None)[1:]


@functools.cache
def trained(name, **changes):
    agent = agent_with(name, **changes)
    results = train_and_act(agent, agent.init(KEY, 256))
    return [np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(x)]) for x in results]


def learned(name, **changes):
    return trained(name, **changes)[0]


def behaviour(name, **changes):
    """All that the trained policy says of one observation: its action, values and logits.

    Weights would not do, because a layer that is built and never used changes their number.
    """
    return trained(name, **changes)[1]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "setting"), settings(is_static=False))
def test_another_number_changes_what_is_learned(name, setting):
    changed = learned(name, **{setting: OTHER_VALUES[name][setting]})
    assert 1e-4 < np.abs(changed - learned(name)).max() < np.inf


@pytest.mark.slow
@pytest.mark.parametrize(("name", "setting"), settings(is_static=True))
def test_another_static_value_changes_what_the_trained_policy_does(name, setting):
    base = NEEDS.get(setting, {}) if (name, setting) != ("unreal", "memory_size") else {}
    changed = behaviour(name, **base, **{setting: OTHER_VALUES[name][setting]})
    assert 1e-4 < np.abs(changed - behaviour(name, **base)).max() < np.inf


@pytest.mark.slow
def test_dqns_storage_changes_the_size_of_its_state_and_not_what_it_learns():
    def state_bytes(storage):
        state = jax.eval_shape(agent_with("dqn", storage=storage).init, KEY)
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))

    assert state_bytes("auto") == state_bytes("states") < state_bytes("observations")
    np.testing.assert_allclose(behaviour("dqn", storage="observations"), behaviour("dqn"), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_VALUES)
def test_those_comparisons_find_no_change_where_there_is_none(name):
    assert behaviour(name, num_envs=8).tolist() == behaviour(name).tolist()
    assert learned(name, gamma=0.9).tolist() == learned(name).tolist()


def table(*values):
    """The weights of a linear head that gives `values` for every cell of a `Corridor`."""
    return {"kernel": jnp.zeros((5, len(values))), "bias": jnp.float32(values)}


@pytest.mark.parametrize(("double", "next_value"), [(False, 8), (True, 2)])
def test_dqns_target_scales_the_reward_and_double_lets_the_online_network_choose(
    double, next_value
):
    agent = small("dqn", Corridor(), double=double, reward_scale=3.0)
    online, target = ({"params": {"head": table(*x)}} for x in ((1, 0), (2, 8)))
    state = dataclasses.replace(jax.eval_shape(agent.init, KEY), target_params=target)
    batch = Batch(None, None, jnp.ones(1), None, None, jnp.zeros(1, int), discount=jnp.full(1, 0.5))
    assert agent.target(online, state, batch).tolist() == [3 + 0.5 * next_value]


@pytest.mark.parametrize(
    ("options", "policy_loss", "value_loss"),
    [
        ({}, 0, (9 + 1) / 2),
        ({"normalize_advantages": False}, -(2 + 4) / 2, (9 + 1) / 2),
        ({"value_clip_range": 2.0}, 0, (0 + 4) / 2),
    ],
)
def test_ppos_loss_matches_worked_values(options, policy_loss, value_loss):
    """The values were 0 and are now 5, and the returns are 2 and 4."""
    params = {"params": {"policy": table(0, 0), "value": table(5)}}
    cells, halves = jnp.zeros(2, int), jnp.log(jnp.full(2, 0.5))
    old = {"action": cells, "log_probability": halves, "value": jnp.zeros(2)}
    batch = Step(cells, *[None] * 5, valid=None, extras=old), jnp.array([2.0, 4])
    agent = small("ppo", Corridor(), **options)
    report = jax.jit(lambda: agent.loss(params, agent.init(KEY), batch))()[1]
    assert report["policy_loss"] == pytest.approx(policy_loss, abs=1e-6)
    assert report["value_loss"] == pytest.approx(value_loss)
