"""One run on the four virtual devices that conftest.py makes."""

import dataclasses
import functools
import math
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec

import jaxrl
from jaxrl._compute import devices
from jaxrl._trees import named_leaves
from jaxrl.statistics.moments import Moments, merge_devices
from jaxrl.training import loop, sharding
from jaxrl.training.arrays import to_arrays
from jaxrl.training.population import Population
from tests.agents.problems import NAMES, Treadmill, small
from tests.toys import Corridor

KEY = jax.random.key(0)
ROWS, WHOLE = PartitionSpec(devices.AXIS), PartitionSpec()
RANDOM = np.random.default_rng(0)
AGENTS = [
    pytest.param(x, marks=[pytest.mark.slow] * (x in ("alphazero", "sac", "td3"))) for x in NAMES
]


def mesh():
    assert jax.device_count() == 4
    return sharding.env_mesh(jax.devices())


def on_four(function, *specs):
    mapped = jax.shard_map(function, mesh=mesh(), in_specs=specs, out_specs=WHOLE, check_vma=False)
    return jax.jit(mapped)


def test_the_gradient_equals_that_of_one_device_on_the_same_batch():
    flags, valid = np.zeros(16, bool), np.arange(16) > 5  # one device has no valid row
    observations = RANDOM.normal(size=(2, 16, 3)).astype(np.float32)
    actions, rewards = RANDOM.integers(2, size=16), RANDOM.normal(size=16).astype(np.float32)
    batch = jaxrl.Transition(
        observations[0], actions, rewards, flags, flags, observations[1], valid=valid
    )
    weights, sgd = RANDOM.normal(size=(3, 2)).astype(np.float32), optax.sgd(1.0)

    def gradient(batch):
        new, _, report = jaxrl.dqn_update(
            lambda w, x: x @ w, sgd, weights, weights, sgd.init(weights), batch, 0.9
        )
        return weights - new, report["loss"]

    alone = jax.jit(gradient)(batch)
    assert np.abs(alone[0]).max() > 0.1
    chex.assert_trees_all_close(jax.device_get(on_four(gradient, ROWS)(batch)), alone, atol=1e-6)


@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_an_agents_gradient_on_four_devices_equals_that_on_one(name):
    """With SGD, and batches that hold every step once, a scale or a lost share would show."""
    sizes = {"capacity": 8, "batch_size": 8, "learning_starts": 0}
    options = {"dqn": sizes, "pqn": {"rollout_steps": 1, "batch_size": 8}}[name]
    base = small(name, Corridor(), optimizer=optax.sgd, max_grad_norm=1e9, **options)

    class EveryStepOnce(jaxrl.replay.Uniform):
        def sample(self, key, state, batch_size):
            drawn = super().sample(key, state, batch_size)
            return dataclasses.replace(drawn, env=jnp.arange(batch_size))

    cls = type("Whole", (type(base),), {"buffer": EveryStepOnce(8, 8)})
    agent = cls(**{x.name: getattr(base, x.name) for x in dataclasses.fields(base)})
    agent = dataclasses.replace(agent, learning_rate=1.0, learning_rate_decay=0.0)
    alone, shared = (jaxrl.train(KEY, agent, 8, 1, mesh=x)[0].params for x in (None, mesh()))
    assert optax.tree.norm(optax.tree.sub(alone, agent.init(KEY).params)) > 0.1
    chex.assert_trees_all_close(*jax.device_get((alone, shared)), atol=1e-6)


def test_moments_merge_across_devices():
    values, valid = RANDOM.normal(3, 2, (16, 2)).astype(np.float32), np.arange(16) > 5
    merged = on_four(lambda x, where: merge_devices(Moments.of(x, where)), ROWS, ROWS)(
        values, valid
    )
    assert int(merged.count) == 10
    np.testing.assert_allclose(merged.mean, values[valid].mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(merged.variance, values[valid].var(axis=0), rtol=1e-5)


def agent_for(name):
    options = {"prioritized": True, "n_step": 2} if name == "dqn" else {}
    return small(name, Treadmill(), normalize_observations=name in ("dqn", "ppo"), **options)


@functools.cache
def spread(name):
    population = Population([agent_for(name)], [(0, 0)], 6400, devices=jax.devices())
    text = population.lower().compile().as_text()
    population.compile()
    iterations = 6400 // agent_for(name).steps_per_iteration
    return text, *population.advance(population.start(), iterations, True)


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_learns_and_its_replicas_stay_identical(name):
    _, progress, row = spread(name)
    assert (row["episodes"], row["episode_return"]) == (6400 // 5, 5)
    assert not progress.diverged
    assert progress.state.envs.env_id.sharding.shard_shape((8,)) == (2,)
    for path, leaf in named_leaves(progress).items():
        if leaf.sharding.is_fully_replicated:
            first, *others = (to_arrays(shard.data) for shard in leaf.addressable_shards)
            for other in others:
                np.testing.assert_array_equal(other[""], first[""], path)
    agent, seen = agent_for(name), Treadmill().observe(None)
    _, action, extras = agent.policy(progress.state)(KEY, agent.initial_carry, seen)
    values = extras.values() if extras else agent.q_values(progress.state, seen, 0 * action.ravel())
    assert max(map(np.max, values)) > 3  # on its way from 0 to 10


@pytest.mark.parametrize("name", AGENTS)
def test_only_gradients_and_statistics_cross_between_devices(name):
    text, progress, _ = spread(name)
    kinds = (
        "all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter|collective-broadcast"
    )
    collectives = re.findall(rf"= (.*?) ({kinds})(?:-start)?\(", text)
    assert {kind for _, kind in collectives} == {"all-reduce", "all-gather"}
    shapes = [shape for result, _ in collectives for shape in re.findall(r"\[([\d,]*)\]", result)]
    # Flat messages of about the parameters' size: nothing has a row for each environment.
    parameters = sum(leaf.size for leaf in jax.tree.leaves(progress.state.params))
    statistics = 4 * 3 * progress.tally.means.count.low.size
    sizes = [math.prod(map(int, filter(None, shape.split(",")))) for shape in shapes]
    assert max(sizes) <= max(parameters + 8, statistics)


def test_under_a_fixed_policy_each_environment_plays_as_on_one_device():
    agent = small("dqn", Corridor(), learning_rate=0.0, epsilon_end=0.5)
    (alone, alone_rows), (shared, rows) = (
        jaxrl.train(KEY, agent, 400, 2, mesh=x) for x in (None, mesh())
    )
    assert alone.replay.ring.items.terminated.any()
    chex.assert_trees_all_equal(*(to_arrays((x.replay, x.envs)) for x in (alone, shared)))
    for name in ("episodes", "episode_return", "episode_return_std", "action_frequencies"):
        np.testing.assert_allclose(rows[name], alone_rows[name], rtol=1e-5)


def test_members_spread_over_devices_train_as_they_do_on_one():
    agents = [small("pqn", Corridor(), learning_rate=rate) for rate in (0.01, 0.02, 0.03, 0.04)]

    def params(devices):
        population = Population(agents, [(seed, seed) for seed in range(4)], 320, devices=devices)
        return population.advance(population.start(), 10, True)[0].state.params

    shared = params(jax.devices()[:2])
    assert all(leaf.sharding.shard_shape(leaf.shape)[0] == 2 for leaf in jax.tree.leaves(shared))
    chex.assert_trees_all_close(*jax.device_get((shared, params(()))), atol=1e-5)


def test_the_sharded_step_lowers_for_accelerators():
    agent = agent_for("dqn")
    progress = jax.eval_shape(lambda: loop.start(agent, KEY, 100))
    leaves, structure = jax.tree.flatten((agent, progress, jnp.int32(1)))
    step = sharding.across_devices(loop.advance_and_log, mesh())
    flat = jax.jit(lambda leaves: jax.tree.leaves(step(*jax.tree.unflatten(structure, leaves))))
    exported = jax.export.export(flat, platforms=["cuda", "tpu"])(leaves)
    assert exported.nr_devices == 4
    assert "all_reduce" in exported.mlir_module()
    assert not re.search(r"custom_call @\S*callback", exported.mlir_module())


def test_sizes_that_do_not_divide_are_refused_with_the_nearest_that_do():
    agent = dataclasses.replace(small("dqn", Corridor()), num_envs=10)
    with pytest.raises(
        ValueError, match=r"num_envs .* such as 8 or 12, got 10; or set devices to 2"
    ):
        jaxrl.train(KEY, agent, 100, mesh=mesh())
