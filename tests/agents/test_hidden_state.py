"""What a search may know beyond the observation, and how its scores then say so."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import spaces, wrappers
from jaxrl.agents.base import AgentPolicy
from jaxrl.envs import Adapter, CartPole, make
from jaxrl.networks import MLP
from jaxrl.simulation.kept_keys import with_new_keys
from jaxrl.training.scorer import Scorer

pytest.importorskip("mctx")

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Shell(jaxrl.Env):
    """Pays 1 for naming the shell that holds the pea."""

    shows: bool = jaxrl.static(False)

    observation_space = action_space = spaces.Discrete(2)

    @property
    def fully_observed(self):
        return self.shows

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def step(self, key, state, action):
        return state, jaxrl.Outcome(jnp.float32(action == state), jnp.array(True), np.False_)

    def observe(self, state):
        return state if self.shows else jnp.int32(0)


@pytest.mark.slow
@pytest.mark.parametrize("shows", [False, True])
def test_a_search_is_marked_unless_the_environment_is_fully_observed(shows):
    agent = jaxrl.PQN(Shell(shows), MLP(()))
    policy = agent.policy(jax.jit(agent.init)(KEY))
    planner = jaxrl.Planner(policy, 2, draws=1)
    found = jax.jit(lambda: jaxrl.evaluate(KEY, agent.env, planner, 16))()
    assert found.returns.mean() == 1  # where the pea is hidden, no agent earns more than half
    assert planner.sees_hidden_state == found.saw_hidden_state == (not shows)
    assert ("(saw hidden state)" in str(found.summary)) == (not shows)
    assert Scorer(planner, 4).final(planner, 0)[0].saw_hidden_state == (not shows)
    assert not jax.eval_shape(lambda: jaxrl.evaluate(KEY, agent.env, policy, 1)).saw_hidden_state


@dataclasses.dataclass(frozen=True)
class Whispered(Shell):
    """Only a critic is told where the pea is."""

    observation_space = spaces.Dict(
        {"state": spaces.Discrete(2), "privileged_state": spaces.Discrete(2)}
    )
    fully_observed = True

    def observe(self, state):
        return {"state": jnp.int32(0), "privileged_state": state}


@pytest.mark.parametrize(("options", "is_marked"), [({}, True), ({"critic_only": ()}, False)])
def test_a_search_is_marked_if_its_policy_is_kept_from_an_entry(options, is_marked):
    agent = jaxrl.AlphaZero(Whispered(), MLP(()), **options)
    state = jax.eval_shape(agent.init, KEY)
    assert ("hidden_state" in jax.eval_shape(agent.step, state)[1]) == is_marked
    weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), agent.weights(state))
    assert jaxrl.Planner(AgentPolicy(agent, weights), 2).sees_hidden_state == is_marked


@pytest.mark.slow
def test_alphazeros_training_is_marked_and_its_evaluation_is_not(capsys):
    def train(env):
        sizes = {"num_envs": 2, "rollout_steps": 1, "batch_size": 2, "simulations": 2}
        agent = jaxrl.AlphaZero(env, MLP(()), **sizes)
        return jaxrl.train(KEY, agent, 2, eval_every=2, eval_episodes=1, progress=True)[1]

    rows = train(Shell())
    jax.effects_barrier()
    assert (rows["hidden_state"].tolist(), "eval_hidden_state" in rows) == ([1], False)
    assert "(saw hidden state)" in capsys.readouterr().err
    assert "hidden_state" not in jax.eval_shape(train, Shell(shows=True))


def test_which_environments_say_that_they_are_fully_observed():
    class Blind(CartPole):
        def observe(self, state):
            return super().observe(state) * jnp.array([1, 0, 1, 0])

    class Heir(CartPole):
        pass

    pole, turning = make("cartpole"), {"observation": "egocentric"}
    shown = [
        Heir(),
        make("snake", **turning),
        make("snake-classic"),
        make("snake-classic", rows=6, columns=6, **turning),
        make("maze", rooms=2, num_apples=0),
        wrappers.TimeLimit(wrappers.FrameStack(wrappers.ClipReward(pole)), 5),
    ]
    hidden = [
        Blind(),
        make("snake"),
        make("snake-classic", **turning),
        make("maze"),
        wrappers.Flatten(make("maze")),
        wrappers.StickyActions(pole),
        wrappers.ScaleReward(wrappers.Randomize(pole, "force"), 2),
    ]
    assert [env for env in shown if not env.fully_observed] == []
    assert [env for env in hidden if env.fully_observed] == []


@dataclasses.dataclass(frozen=True)
class Foreign(Adapter):
    """A suite that tosses a coin with a raw key in its state, beside a board of the same type."""

    action_space = spaces.Discrete(2)

    def load(self):
        return None

    def suite_reset(self, key):
        return {"rng": key, "board": jnp.array([5, 9], jnp.uint32)}

    def suite_step(self, key, state, action):
        @jax.jit
        def toss(state):
            kept, used = jax.random.split(state["rng"])
            side = jax.random.bernoulli(jax.random.fold_in(used, state["board"][0]))
            return {"rng": kept, "board": state["board"] << 1}, side

        state, side = jax.lax.cond(action < 2, toss, lambda x: (x, False), state)
        return state, jaxrl.Outcome(side == action, True, False)

    def suite_observe(self, state):
        return jnp.zeros(1)


def test_a_planner_cannot_foresee_draws_from_a_raw_key_in_the_state():
    env = wrappers.TimeLimit(Foreign(), 5)
    state = env.reset(KEY)
    changed = with_new_keys(jax.random.key(1), env, state)
    assert changed.inner["board"].tolist() == [5, 9]
    assert changed.inner["rng"].tolist() != state.inner["rng"].tolist()

    agent = jaxrl.PQN(env, MLP(()))
    planner = jaxrl.Planner(agent.policy(jax.jit(agent.init)(KEY)), 2, draws=1)
    assert 0.35 < jax.jit(lambda: jaxrl.evaluate(KEY, env, planner, 200).returns.mean())() < 0.65
