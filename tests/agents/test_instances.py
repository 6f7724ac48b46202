"""Where each instance has parameters of its own, learning sees what that instance saw."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.simulation import PlayerBatch
from tests.agents.problems import small
from tests.devices import mesh_of

KEY = jax.random.key(0)
LEVELS = [1.0, 2.0, 3.0, 4.0]


@dataclasses.dataclass(frozen=True)
class Sealed(jaxrl.Env):
    """The state keeps the level that it began with. Seen with any other level, it is NaN."""

    level: float = 0.0
    truncates: bool = jaxrl.static(True)

    observation_space = spaces.Box(0, 9, (16,))  # larger than the state, which replay then keeps
    action_space = spaces.Discrete(3)

    def reset(self, key):
        return jnp.float32(self.level), jnp.int32(0)

    def step(self, key, state, action):
        ended = state[1] == 2
        endings = (np.False_, ended) if self.truncates else (ended, np.False_)
        return (state[0], state[1] + 1), jaxrl.Outcome(jnp.float32(1), *endings)

    def observe(self, state):
        return jnp.full(16, jnp.where(state[0] == self.level, state[0], jnp.nan))

    def action_mask(self, state):
        return jnp.arange(3) != self.level % 3


@dataclasses.dataclass(frozen=True)
class SealedPair(jaxrl.MultiPlayerEnv):
    level: float = 0.0

    num_players = 2
    observation_space, action_space = Sealed.observation_space, Sealed.action_space
    reset = Sealed.reset

    def active(self, state):
        return jnp.full(2, state[1] < 3)

    def step(self, key, state, action):
        ended = jnp.full(2, state[1] == 2)
        return (state[0], state[1] + 1), jaxrl.Outcome(jnp.ones(2), jnp.zeros(2, bool), ended)

    def observe(self, state):
        return jnp.stack([Sealed.observe(self, state)] * 2)

    def action_mask(self, state):
        return jnp.stack([Sealed.action_mask(self, state)] * 2)


def varied(name, env, auto_reset="same_step", **options):
    base = small(name, env, num_envs=len(LEVELS), **options)

    class Varied(type(base)):
        @property
        def envs(self):
            own = {"parameters": {"level": LEVELS}, "auto_reset": auto_reset}
            return PlayerBatch(jaxrl.VectorEnv(self.env, self.num_envs, **own))

    return Varied(**{field.name: getattr(base, field.name) for field in dataclasses.fields(base)})


@pytest.mark.parametrize(
    ("env", "storage"),
    [
        (SealedPair(), "states"),
        pytest.param(SealedPair(), "observations", marks=pytest.mark.slow),
        pytest.param(Sealed(truncates=False), "states", marks=pytest.mark.slow),
        (Sealed(truncates=False), "observations"),
    ],
)
def test_replay_gives_each_instances_own_observations_and_masks(env, storage):
    agent = varied("dqn", env, storage=storage, n_step=2, train_frequency=4)

    @jax.jit
    def replayed(agent):
        state = agent.collect(KEY, agent.init(KEY))[0]
        sample = agent.replay.draw(KEY, state)
        return sample.env, agent.replay.read(sample, state)

    columns, batch = jax.device_get(replayed(agent))
    levels = np.take(LEVELS, columns // agent.envs.num_players)
    assert set(levels) == set(LEVELS)
    for seen in (batch.observation, batch.next_observation):
        np.testing.assert_array_equal(seen[:, 0], levels)
    for mask in (batch.action_mask, batch.next_action_mask):
        np.testing.assert_array_equal(mask.argmin(axis=1), levels % 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "sac", "unreal"])
def test_no_agent_learns_from_another_instances_view_on_two_devices(name):
    mesh = mesh_of(2)
    options = {"reward_window": 2} if name == "unreal" else {}  # episodes have three steps
    state, log = jaxrl.train(KEY, varied(name, Sealed(), **options), 64, 1, mesh=mesh)
    assert all(np.isfinite(value).all() for metric, value in log.items() if "loss" in metric)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params))


@dataclasses.dataclass(frozen=True)
class Paid(Sealed):
    """One step, which pays the level."""

    def step(self, key, state, action):
        return state, jaxrl.Outcome(jnp.float32(self.level), np.True_, np.False_)


@pytest.mark.slow
def test_alphazero_searches_with_each_instances_own_parameters():
    pytest.importorskip("mctx")
    agent = varied("alphazero", Paid(truncates=False))
    rollout = jax.jit(lambda: agent.collect(KEY, agent.init(KEY))[1])()
    np.testing.assert_allclose(rollout.extras["value"][0], LEVELS, rtol=1e-5)


def test_a_row_knows_its_environment_and_a_bare_state_is_refused():
    envs = varied("dqn", SealedPair()).envs
    assert [envs.env_of(row).level for row in (0, 1, 2, 7)] == [1, 1, 2, 4]
    with pytest.raises(ValueError, match="must name its instance"):
        envs.look(Sealed().reset(KEY))


def test_environments_that_spend_steps_on_resets_are_refused():
    with pytest.raises(ValueError, match="auto_reset"):
        jax.eval_shape(varied("pqn", Sealed(), "next_step").init, KEY)
