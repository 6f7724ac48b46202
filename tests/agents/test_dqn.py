import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl._trees import size_in_bytes
from jaxrl.envs import make
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.sources import read_source
from jaxrl.wrappers import TimeLimit
from tests.agents.problems import Treadmill, small
from tests.memory import temporary_bytes
from tests.toys import Corridor, Counting

KEY = jax.random.key(0)


def test_the_update_works_alone_and_matches_a_worked_step():
    batch = jaxrl.Transition(
        observation=jnp.array([0, 1, 0]),
        action=jnp.array([0, 1, 1]),
        reward=jnp.array([1.0, 0.5, 99]),
        terminated=jnp.array([False, True, False]),
        truncated=jnp.array([True, False, False]),
        next_observation=jnp.array([1, 0, 0]),
        next_action_mask=jnp.array([[False, True]] * 3),
        valid=jnp.array([True, True, False]),
    )
    table, target, sgd = jnp.zeros((2, 2)), jnp.array([[7.0, 7], [100, 2]]), optax.sgd(1.0)
    update = jax.jit(jaxrl.dqn_update, static_argnums=(0, 1))
    arguments = lambda q, x: q[x], sgd, table, target, sgd.init(table), batch, 0.5
    table, _, report = update(*arguments)
    assert report["td_errors"].tolist() == [1 + 0.5 * 2, 0.5, 0]
    assert report["loss"] == (2 + 0.125) / 2
    assert table.tolist() == [[1, 0], [0, 0.25]]
    table, _, report = update(*arguments, huber_delta=1.0)
    assert report["loss"] == (1.5 + 0.125) / 2
    assert table.tolist() == [[0.5, 0], [0, 0.25]]  # Huber's slope stops at 1


def test_a_nan_in_an_invalid_row_stays_out_of_the_gradient():
    seen, flags = jnp.array([[1.0], [jnp.nan]]), jnp.ones(2, bool)
    batch = jaxrl.Transition(
        seen, jnp.zeros(2, int), seen[:, 0], flags, flags, seen, valid=seen[:, 0] == 1
    )
    weights, sgd = jnp.zeros((1, 2)), optax.sgd(1.0)
    update = jax.jit(jaxrl.dqn_update, static_argnums=(0, 1))
    weights, _, _ = update(lambda w, x: x @ w, sgd, weights, weights, sgd.init(weights), batch, 0.5)
    assert weights.tolist() == [[1, 0]]


ALL = {"double": True, "dueling": True, "n_step": 3, "prioritized": True}


@pytest.mark.parametrize("options", [{}, *({k: v} for k, v in ALL.items()), ALL], ids=str)
def test_each_option_learns_the_values_of_a_corridor(options):
    # Several steps follow the actions that were taken, so they need nearly greedy ones.
    epsilon = 0.02 if "n_step" in options else 0.5
    agent = small("dqn", Corridor(length=3), epsilon_end=epsilon, capacity=4096, **options)

    @jax.jit
    def learn():
        state, _ = jaxrl.train(KEY, agent, 24_000, 1)
        return jax.vmap(agent.q_values, (None, 0))(state, jnp.arange(3))

    wanted = [[0.9**3, 0.9**2], [0.9**3, 0.9], [0.9**2, 1]]
    np.testing.assert_allclose(learn(), wanted, atol=0.03)


def test_rlops_clock_warm_up_and_target_interval():
    agent = small(
        "dqn",
        Counting(limit=3),
        num_envs=16,
        capacity=16 * 700,
        learning_starts=1000,
        target_interval=10_000,
        tau=0.25,
        learning_rate_decay=0.0,
    )

    def step(state, _):
        state, metrics = agent.step(state)
        kernels = (x["params"]["head"]["kernel"][0, 0] for x in (state.params, state.target_params))
        return state, (*kernels, metrics["epsilon"])

    run = jax.jit(lambda: jax.lax.scan(step, agent.init(KEY, 32_000), length=630))
    state, (online, target, epsilon) = jax.device_get(run())
    assert np.flatnonzero(np.diff(online))[0] + 2 == 63
    assert (np.flatnonzero(np.diff(target)) + 2).tolist() == [625]
    assert target[624] == pytest.approx(0.25 * online[623] + 0.75 * target[623])
    assert epsilon[62] == 1  # at step 992
    assert epsilon[100] == pytest.approx(0.525)  # at 5% of the run

    stored = state.replay.ring.items
    assert stored.observation[:4, 0].tolist() == [0, 1, 2, 0]
    assert stored.next_observation[:4, 0].tolist() == [1, 2, 3, 1]


def test_train_frequency_and_gradient_steps_count_as_they_say():
    agent = small("dqn", Treadmill(), train_frequency=3, gradient_steps=2, use_mask=False)
    agent = dataclasses.replace(agent, learning_starts=24)
    state, rows = jaxrl.train(KEY, agent, 230, 2)
    assert rows["step"].tolist() == [120, 240]
    assert state.replay.ring.size == 30
    assert optax.tree.get(state.optimizer_state, "count") == 9 * 2
    assert rows["action_frequencies"][0, 0] > 0  # without the mask


def test_updates_wait_for_a_subclasss_buffer_to_be_ready():
    @dataclasses.dataclass(frozen=True)
    class Patient(jaxrl.DQN):
        epsilon: float = 0.1  # a natural name for a setting, which no method may take

        @property
        def buffer(self):
            return jaxrl.replay.Uniform(self.capacity, self.num_envs, ready_at=40)

    agent = Patient(Corridor(), jaxrl.networks.MLP(()), num_envs=8, learning_starts=0)
    state, _ = jaxrl.train(KEY, agent, 48, 1)
    assert optax.tree.get(state.optimizer_state, "count") == 2


def test_the_updates_report_is_float32_whatever_the_network_gives():
    flags, seen = jnp.ones(2, bool), jnp.ones((2, 1), jnp.bfloat16)
    batch = jaxrl.Transition(seen, jnp.zeros(2, int), jnp.ones(2), flags, flags, seen)
    weights, sgd = jnp.zeros((1, 2), jnp.bfloat16), optax.sgd(1.0)
    arguments = weights, weights, sgd.init(weights), batch, 0.5
    report = jax.eval_shape(lambda: jaxrl.dqn_update(lambda w, x: x @ w, sgd, *arguments))[2]
    assert report["loss"].dtype == report["mean_q"].dtype == jnp.float32


def test_huber_delta_limits_the_slope_of_the_loss_and_0_does_not():
    batch = jaxrl.agents.Batch(jnp.zeros(1, int), jnp.zeros(1, int), *[None] * 4, weight=1.0)

    def loss(delta):
        agent = small("dqn", Corridor(), huber_delta=delta)
        zeros = jax.tree.map(jnp.zeros_like, agent.model.init(KEY))
        return agent.loss(zeros, jaxrl.agents.Weights(zeros, None), batch, jnp.full(1, 10.0))[0]

    assert [loss(delta).item() for delta in (1.0, 4.0, 0.0)] == [9.5, 32, 50]


TINY_SNAKE = make("snake", rows=3, columns=3, observation="egocentric", move_limit=9)


def sampled(env, **options):
    """The stored items, and a batch, once a ring of five rows has wrapped."""
    agent = small("dqn", env, capacity=40, batch_size=40, learning_starts=10**6, **options)

    @jax.jit
    def sample():
        state, _ = jaxrl.train(KEY, agent, 112, 1)
        indices = agent.replay.draw(KEY, state)
        return state.replay.ring, indices.row, agent.replay.read(indices, state)

    return jax.device_get(sample())


def test_states_and_observations_in_replay_give_the_same_samples():
    env = TimeLimit(TINY_SNAKE, 2)
    compact, plain = (sampled(env, storage=x)[2] for x in ("states", "observations"))
    assert compact.truncated.any()
    chex.assert_trees_all_equal(compact, plain)


@pytest.mark.parametrize(
    "options", [{"storage": "states"}, {"storage": "observations", "n_step": 2}]
)
def test_without_truncations_a_successor_is_stored_once_and_samples_alike(options):
    ring, rows, once = sampled(TINY_SNAKE, **options)
    whole_ring, _, twice = sampled(TimeLimit(TINY_SNAKE, 99), **options)
    assert ring.items.next_observation is None
    assert whole_ring.items.next_observation is not None

    goes_on = ~twice.terminated
    assert twice.terminated.any()
    assert set(rows[goes_on]) >= {ring.head - 1, ring.rows - 1}  # the newest row, and the wrap

    def ignoring_dead_ends(batch):
        successor = batch.next_observation[goes_on], batch.next_action_mask[goes_on]
        return dataclasses.replace(batch, next_observation=successor, next_action_mask=None)

    chex.assert_trees_all_equal(ignoring_dead_ends(once), ignoring_dead_ends(twice))


def preset_agent(name):
    return resolve(read_source(name))[1][0].agent


@pytest.mark.parametrize("preset", ["snake-dqn", "snake-dqn-rlop", "snake-dqn-gpu"])
def test_replay_takes_at_most_129_bytes_a_snake_transition(preset):
    agent = preset_agent(preset)
    assert size_in_bytes(jax.eval_shape(agent.init, KEY).replay) / agent.capacity <= 129


def test_observations_are_kept_where_they_are_smaller():
    replay = jax.eval_shape(small("dqn", Corridor()).init, KEY).replay
    assert jax.eval_shape(lambda ring: ring.items, replay.ring).action_mask.shape == (64, 8, 2)


PRIORITIZED = {"prioritized": True, "n_step": 2, "gradient_steps": 2}


@pytest.mark.parametrize(
    ("env", "options", "seeds"),
    [(Counting(), PRIORITIZED, 1), (Counting(), PRIORITIZED, 2), (make("cartpole"), {}, 1)],
)
def test_training_never_copies_the_buffer(env, options, seeds):
    agent = small("dqn", env, capacity=10**6, **options)

    def run(state):
        return jax.lax.scan(lambda state, _: agent.step(state), state, length=3)[0]

    state = jax.eval_shape(agent.init, KEY)
    if seeds > 1:
        run, state = jax.vmap(run), jax.eval_shape(jax.vmap(agent.init), jax.random.split(KEY))
    assert temporary_bytes(run, state) < 200_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 513}, "batch_size must be at most the 512 transitions"),
        ({"num_envs": -3}, "num_envs must be greater than or equal to 1, got -3"),
        ({"gamma": 1.5}, "gamma must be less than or equal to 1"),
        ({"learning_rate": "fast"}, "learning_rate must be a number, got 'fast'"),
        ({"capacity": 10.5}, "capacity must be an integer"),
        ({"n_step": 65}, "n_step must be at most the 64 steps"),
        ({"optimizer": "adam"}, "optimizer must be an Optax optimiser"),
    ],
)
def test_bad_settings_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        small("dqn", Corridor(), **options)
