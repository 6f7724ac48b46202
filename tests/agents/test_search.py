"""Planning, on problems whose best move is known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.agents import Search
from jaxrl.envs import make
from jaxrl.networks import MLP
from jaxrl.training.probes import Doors
from tests.agents.problems import Dartboard, Riddle, Treadmill, small
from tests.toys import Corridor

pytest.importorskip("mctx")

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Coin(jaxrl.Env):
    """Calling the toss pays 1. The coin comes from the step's key, or from one in the state."""

    keeps_key: bool = jaxrl.static(False)

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, key):
        return key

    def step(self, key, state, action):
        side = jax.random.bernoulli(state if self.keeps_key else key)
        return state, jaxrl.Outcome(jnp.float32(side == action), jnp.array(True), jnp.array(False))

    def observe(self, state):
        return jnp.int32(0)


@dataclasses.dataclass(frozen=True)
class Lottery(jaxrl.Env):
    """Action 0 wins a sure 1, and action 1 wins 2 one time in three. The next step pays."""

    observation_space = spaces.Box(0.0, 2.0, ())
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.float32(0), jnp.array(False)

    def step(self, key, state, action):
        prize, is_drawn = state
        drawn = jnp.where(action == 0, 1, 2 * jnp.float32(jax.random.bernoulli(key, 1 / 3)))
        return (drawn, jnp.array(True)), jaxrl.Outcome(prize, is_drawn, jnp.array(False))

    def observe(self, state):
        return state[0]


def plan(env, value, simulations, state=None, draws=1, gamma=0.9, count=1):
    """With an even prior, and `value` of the observation."""

    def one(key):
        def appraise(_carry, observation, _mask):
            return jnp.zeros(env.action_space.n), jnp.float32(value(observation))

        first = env.reset(KEY) if state is None else state
        return Search(env, appraise, gamma, simulations, draws)(key, first)

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(KEY, count)))


def untrained(name, env, **options):
    agent = small(name, env, **options)
    return agent.policy(jax.jit(agent.init)(KEY))


def test_search_finds_a_prize_that_the_values_know_nothing_of():
    start = {"cell": jnp.int32(1), "age": jnp.int32(0)}
    found = plan(Corridor(), lambda _: 0, 24, start)
    assert found.action == 1
    assert 0 < found.value <= 0.9**2  # a mean over lines, of which the best pays that


@pytest.mark.slow
def test_a_sharp_search_values_a_move_by_what_the_prior_would_do_next():
    def value(sharpness, td_lambda=1.0):
        def appraise(_carry, observation, _mask):
            return jnp.array([0.0, 1.0]), jnp.float32(0)

        search = Search(Corridor(), appraise, 1.0, 16, sharpness=sharpness, td_lambda=td_lambda)
        return jax.jit(search.__call__)(KEY, {"cell": jnp.int32(1), "age": jnp.int32(0)}).value

    assert value(1) < value(50) == pytest.approx(6 / 8, abs=0.01)  # two visits stop short of it
    assert value(50, 0.5) == pytest.approx(6 / 8 * 0.5**2, abs=0.01)  # the third move pays


@pytest.mark.parametrize(("truncates", "door"), [(True, 2), (False, 1)])
def test_search_keeps_to_the_mask_and_bootstraps_only_at_a_truncation(truncates, door):
    found = plan(Doors(truncates=truncates), lambda _: 10, 16)
    assert (found.action, found.probabilities[0, 0]) == (door, 0)
    worth = [0, 0.5, 0.4 + 0.9 * 10 if truncates else 0.25]
    assert found.value == pytest.approx(found.probabilities @ np.array(worth))


@pytest.mark.slow
def test_averaging_draws_keeps_search_from_taking_a_bad_bet_that_it_happened_to_win():
    lucky, averaged = (plan(Lottery(), lambda x: x, 8, draws=n, count=200) for n in (1, 64))
    assert lucky.action.mean() == pytest.approx(1 / 3, abs=0.1)
    assert averaged.action.mean() < 0.03


@pytest.mark.parametrize("keeps_key", [False, True])
def test_a_planner_cannot_foresee_a_coin(keeps_key):
    """It wins every toss that it imagines, so knowing the real one would give a return of 1."""
    planner = jaxrl.Planner(untrained("ppo", Coin(keeps_key)), 2, draws=1)
    envs = jaxrl.VectorEnv(planner.env, 1000)
    steps = jax.jit(lambda key: jaxrl.rollout(key, envs, planner, envs.reset(key), 1)[2])(KEY)
    assert steps.extras["value"].min() > 0.95
    assert steps.reward.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_a_plan_is_the_same_wherever_the_real_food_will_fall():
    env = make("snake", observation="egocentric")
    planner, envs = jaxrl.Planner(untrained("dqn", env), 6), jaxrl.VectorEnv(env, 32)
    before_a_meal = env.from_layout(body=[(3, 5), (3, 4)], heading=3, foods=[(3, 6), (2, 5)])
    same = jax.tree.map(lambda leaf: jnp.stack([leaf] * 32), before_a_meal)

    @jax.jit
    def move(env_key):
        state = dataclasses.replace(envs.reset(env_key), env_state=same)
        state, _, steps = jaxrl.rollout(KEY, envs, planner, state, 1)
        return steps.action, steps.extras["value"], state.env_state.foods

    first, second = move(jax.random.key(1)), move(jax.random.key(2))
    np.testing.assert_array_equal(first[:2], second[:2])
    assert not np.array_equal(first[2], second[2])
    assert len(np.unique(first[1])) > 16  # the foods that it draws for itself do matter


@pytest.mark.slow
def test_a_planners_values_are_in_the_rewards_own_units():
    agent = small("dqn", Treadmill(), reward_scale=0.1)
    weights = jax.tree.map(jnp.zeros_like, agent.weights(agent.init(KEY)))
    weights.params["params"]["head"]["bias"] = jnp.array([7.0, 1, 1])  # 10, where legal
    planner = jaxrl.Planner(agent.policy(weights), 4)
    _, action, extras = jax.jit(jaxrl.Planner.plan)(planner, KEY, None, agent.env.reset(KEY))
    assert (action > 0, extras["value"]) == (True, pytest.approx(1 / (1 - 0.9)))


class Opinionated(jaxrl.PPO):
    """Prefers action 0, and puts the value of every state at `reward_scale`."""

    def act(self, weights, key, carry, observation, mask):
        extras = {"logits": jnp.array([1.0, 0.0]), "value": jnp.float32(self.reward_scale)}
        return carry, jnp.int32(0), extras


@dataclasses.dataclass(frozen=True)
class Fork(Coin):
    """Action 1 pays 1."""

    def step(self, key, state, action):
        return state, jaxrl.Outcome(jnp.float32(action), jnp.array(True), jnp.array(False))


def test_a_planner_overrules_a_policy_only_for_a_gain_that_is_large_beside_the_values():
    @jax.jit
    def move(agent):
        return jaxrl.Planner(agent.policy(jaxrl.agents.Weights(None, None)), 2).plan(
            KEY, None, KEY
        )[1]

    assert [move(Opinionated(Fork(), reward_scale=value)) for value in (5.0, 100.0)] == [1, 0]


@pytest.mark.slow
def test_a_recurrent_policy_remembers_the_move_that_search_chose():
    planner = jaxrl.Planner(untrained("unreal", Riddle(), use_mask=False), 4)
    cues = jnp.arange(16) % 2
    last_steps, keys = (cues, jnp.full(16, 3)), jax.random.split(KEY, 16)
    step = jax.vmap(lambda key, state: planner.plan(key, planner.initial_carry, state))
    carry, actions, _ = jax.jit(step)(keys, last_steps)
    assert carry.action.tolist() == actions.tolist() == cues.tolist()


@pytest.mark.slow
def test_a_search_over_unreal_clips_rewards_as_its_values_do():
    planner = jaxrl.Planner(untrained("unreal", jaxrl.wrappers.ScaleReward(Fork(), 50.0)), 2)
    _, _, extras = jax.jit(jaxrl.Planner.plan)(planner, KEY, planner.initial_carry, KEY)
    assert extras["value"] == pytest.approx(1, abs=0.05)


class Silent(jaxrl.DQN):
    def act(self, weights, key, carry, observation, mask):
        return carry, jnp.int32(0), None


class Unsqueezed(jaxrl.DQN):
    def act(self, weights, key, carry, observation, mask):
        return carry, jnp.int32(0), {"value": jnp.zeros(1)}


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (small("ppo", Dartboard()), "needs one Discrete action"),
        (small("dqn", make("snake-arena", observation="egocentric")), "for one player"),
        (Silent(Corridor()), "needs values"),
        (Unsqueezed(Corridor()), r'"value" of shape \[\], and Unsqueezed.act gives \[1\]'),
        (small("ppo", Corridor(), normalize_rewards=True), "normalize_rewards"),
    ],
)
def test_what_cannot_be_searched_is_refused(agent, cause):
    with pytest.raises(ValueError, match=cause):
        jaxrl.Planner(agent.policy(jax.eval_shape(agent.init, KEY)), 4)


@pytest.mark.parametrize("name", ["simulations", "draws"])
def test_a_search_of_nothing_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} must be greater than or equal to 1"):
        Search(Coin(), None, 1.0, **{"simulations": 1, name: 0})


def test_a_planner_refuses_the_state_of_another_environment():
    agent = small("pqn", make("catch"))
    planner = jaxrl.Planner(agent.policy(jax.eval_shape(agent.init, KEY)), 4)
    limited = jaxrl.wrappers.TimeLimit(agent.env, 5)
    with pytest.raises(ValueError, match="of another environment"):
        jax.eval_shape(lambda planner: jaxrl.evaluate(KEY, limited, planner, 2), planner)


@pytest.mark.slow
def test_alphazero_catches_every_ball():
    agent = jaxrl.AlphaZero(make("catch"), MLP((32,)), learning_rate=0.01, simulations=4)
    policy = agent.policy(jaxrl.train(KEY, agent, 50_000, 1)[0])
    assert jaxrl.evaluate(KEY, agent.env, policy, 100).returns.min() == 1
