import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.simulation import random_policy
from jaxrl.training import whole_run
from jaxrl.training.population import Population
from tests.agents.problems import Treadmill, small
from tests.toys import Corridor

AGENT = small("dqn", Treadmill())
KEY = jax.random.key(3)


def test_rows_cover_the_run_and_are_nan_where_nothing_happened():
    _, rows = jaxrl.train(KEY, AGENT, 80, 10)
    assert rows["step"].tolist() == list(range(8, 88, 8))
    assert rows["episodes"].tolist() == [0, 0, 0, 0, 8] * 2
    assert np.isnan(rows["episode_return"]).tolist() == [True, True, True, True, False] * 2
    assert np.isnan(rows["loss"]).tolist() == [True] * 2 + [False] * 8


def test_a_run_of_fewer_iterations_than_logs_has_a_row_for_each():
    _, rows = jaxrl.train(KEY, AGENT, 75)
    chex.assert_trees_all_equal(rows["step"], np.arange(8, 88, 8, np.int32))
    assert not np.isnan(rows["step_reward"]).any()


def test_a_traced_count_is_told_to_be_static():
    envs, policy = jaxrl.VectorEnv(AGENT.env, 2), random_policy(AGENT.env.action_space)
    calls = {
        "total_steps": lambda count: jaxrl.train(KEY, AGENT, count),
        "num_episodes": lambda count: jaxrl.evaluate(KEY, AGENT.env, policy, count),
        "num_steps": lambda count: jaxrl.rollout(KEY, envs, policy, envs.reset(KEY), count),
        "num_envs": lambda count: jaxrl.VectorEnv(AGENT.env, count),
        "shape": lambda count: jaxrl.spaces.Discrete(2, (count,)),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"^{name} .*traced; .*static_argnames.*closure"):
            jax.jit(call)(8)


def test_the_outermost_program_asks_a_gpu_for_the_same_bits(monkeypatch):
    asked, compile_ = [], jax.jit

    def jit(function, **options):
        asked.append(options.get("compiler_options"))
        return compile_(lambda *_: None, **options)

    def train(key, **options):
        return jaxrl.train(key, AGENT, 8, **options)

    monkeypatch.setattr(whole_run, "_compiled", whole_run._compiled.__wrapped__)
    monkeypatch.setattr(jax, "jit", jit)
    keys = jax.random.split(KEY, 2)
    train(KEY), jax.vmap(train)(keys)
    assert [options["xla_gpu_deterministic_ops"] for options in asked] == [True] * 2
    train(KEY, deterministic=False), compile_(jax.vmap(train))(keys), jax.lax.map(train, keys)
    assert asked[2:] == [None] * 3


def test_a_diverged_run_has_no_score_and_its_bar_says_so(capsys):
    class Ruined(jaxrl.PQN):
        def learn(self, key, state, rollout):
            return state, {"loss": jnp.where(state.clock.steps.clipped() > 1, jnp.nan, 0)}

    agent = Ruined(Treadmill(), jaxrl.networks.MLP(()), num_envs=1, rollout_steps=1, batch_size=1)
    _, rows = jaxrl.train(KEY, agent, 2, eval_every=1, eval_episodes=1, progress=True)
    assert np.isnan(rows["eval_return_mean"]).tolist() == [False, True]
    jax.effects_barrier()
    assert ["(diverged)" in x for x in capsys.readouterr().err.split("\r")[1:]] == [False, True]


def test_seeds_part_the_environments_from_the_agent():
    def run(key):
        state, _ = jaxrl.train(key, AGENT, 80, 10)
        return state.envs.env_state["noise"].tolist(), state.replay.ring.items.action.tolist()

    noise, actions = run(KEY)
    assert run(jaxrl.Seeds(KEY, KEY)) == run(jax.random.PRNGKey(3)) == (noise, actions)
    other_noise, same_actions = run(jaxrl.Seeds(jax.random.key(4), KEY))
    same_noise, other_actions = run(jaxrl.Seeds(KEY, jax.random.key(4)))
    assert (same_noise, same_actions) == (noise, actions)
    assert other_noise != noise
    assert other_actions != actions


def test_a_sweep_is_a_vmap_over_agents():
    def learn(rate):
        return jaxrl.train(KEY, dataclasses.replace(AGENT, learning_rate=rate), 80, 10)[0].params

    still, moved = (
        jax.tree.map(lambda leaf, i=i: leaf[i], swept)
        for swept in [jax.jit(jax.vmap(learn))(jnp.array([0.0, 0.05]))]
        for i in range(2)
    )
    chex.assert_trees_all_close(still, jax.jit(AGENT.init)(KEY).params, atol=1e-6)
    chex.assert_trees_all_close(moved, learn(0.05), atol=1e-5)


def test_chunks_give_the_result_of_train_and_memory_does_not_grow_with_the_run():
    population = Population([AGENT], [(3, 3)], 80)
    working_bytes = population.compile()
    progress = population.start()
    for iterations in (3, 0, 7):
        progress, _ = population.advance(progress, iterations, False)
    state, _ = jaxrl.train(KEY, AGENT, 80, 10)
    chex.assert_trees_all_close(progress.state.params, state.params, atol=1e-6)

    longer = Population([AGENT], [(3, 3)], 8000)
    assert longer.compile() == working_bytes
    assert jax.tree.leaves(longer.shapes) == jax.tree.leaves(population.shapes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((KEY, AGENT, 0), "total_steps must be greater than or equal to 1"),
        ((KEY, AGENT, 8, -1), "num_logs must be"),
        ((0, AGENT, 8), "key must be a JAX key"),
        ((KEY, "dqn", 8), "agent must be a jaxrl.Agent"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxrl.train(*arguments)


def test_a_plain_array_as_a_metric_is_averaged_over_its_row():
    class Counts(jaxrl.PQN):
        def learn(self, key, state, rollout):
            steps = state.clock.steps.clipped()
            return state, {"seen": jnp.stack([steps, 2 * steps]), "epsilon": steps / 1}

    agent = Counts(Corridor(), jaxrl.networks.MLP(()), num_envs=1, rollout_steps=1, batch_size=1)
    _, rows = jaxrl.train(jax.random.key(0), agent, 6, 2)
    assert (rows["seen"].tolist(), rows["epsilon"].tolist()) == ([[2, 4], [5, 10]], [3, 6])


def test_going_on_from_a_state_trains_as_one_call_does():
    whole, rows = jaxrl.train(KEY, AGENT, 80, 10)
    state = AGENT.init(KEY, 80)
    for _ in range(2):
        state, half = jaxrl.train(jax.random.key(9), AGENT, 39, 5, state=state)
    chex.assert_trees_all_close((state.params, state.clock), (whole.params, whole.clock), atol=1e-6)
    assert half["step"].tolist() == rows["step"][5:].tolist()

    longer, _ = jaxrl.train(KEY, AGENT, 39, 5, state=state)
    assert (int(longer.clock.steps), int(longer.clock.total)) == (120, 119)
    with pytest.raises(ValueError, match="state must be one of this agent's"):
        jaxrl.train(KEY, AGENT, 8, state=jax.tree.map(lambda leaf: leaf[None], state))


def test_evaluating_and_a_bar_change_no_training_under_vmap(capsys):
    def train(**options):
        return jax.vmap(lambda key: jaxrl.train(key, AGENT, 80, 10, **options))(keys)

    keys = jax.random.split(KEY, 2)
    (quiet, _), (state, rows) = train(), train(eval_every=30, eval_episodes=3, progress=True)
    chex.assert_trees_all_equal(state.params, quiet.params)
    assert rows["step"][0, ~np.isnan(rows["eval_length_mean"][0])].tolist() == [32, 64, 80]
    assert rows["eval_length_mean"][:, -1].tolist() == [5, 5]
    jax.effects_barrier()
    lines = capsys.readouterr().err.split("\r")[1:]
    assert len(lines) == 10
    assert f"100%  step 80  return {rows['episode_return'][:, -1].mean():.2f}" in lines[-1]
