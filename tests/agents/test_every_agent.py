"""One suite for all agents. Each is compiled once, for a population of four."""

import dataclasses
import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import AGENTS
from jaxrl.envs import make
from jaxrl.networks import CNN, MLP
from jaxrl.statistics.counter import Counter
from jaxrl.training.arrays import digest, from_arrays, to_arrays
from jaxrl.training.population import Population
from tests.agents.problems import CONTINUOUS, NAMES, RECURRENT, Dartboard, Treadmill, small

TOTAL = 32_000
ENVS = [Treadmill(), Treadmill(), Treadmill(0.1, terminates=True), Treadmill(trapped=True)]
KEY = jax.random.key(0)

SLOW = ["alphazero", *RECURRENT]
QUICK = [name for name in NAMES if name not in SLOW]

pytestmark = pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)]
)


@functools.cache
def trained(name):
    agents = [small(name, env) for env in ENVS]
    population = Population(agents, [(seed, seed) for seed in range(len(ENVS))], TOTAL)
    population.compile()
    iterations = TOTAL // agents[0].steps_per_iteration
    progress, row = population.advance(population.start(), iterations, True)
    return population, progress, jax.device_get(row)


@jax.jit
def opinion(policy):
    """The first action, and the value of the fourth state."""
    envs = jaxrl.VectorEnv(policy.env, 16)
    steps = jaxrl.rollout(KEY, envs, policy, envs.reset(KEY), 4)[2]
    if isinstance(policy.agent, jaxrl.SAC | jaxrl.TD3):
        seen = jax.tree.map(lambda leaf: leaf[0, 0], steps.observation)
        return steps.action, policy.agent.q_values(policy.weights, seen, jnp.zeros(1)).min()
    if "value" in steps.extras:
        return steps.action, steps.extras["value"].mean()
    return steps.action, steps.extras["q_values"][..., 1:].max(axis=-1).mean()


def member_opinion(name, index):
    population, progress, _ = trained(name)
    policy = small(name, ENVS[index]).policy(progress.state)
    return opinion(dataclasses.replace(policy, weights=population.member(policy.weights, index)))


def test_is_named_in_configs(name):
    assert [x for x in AGENTS if x != "self-play"] == NAMES  # which tests/turns has
    assert isinstance(small(name, Treadmill()), AGENTS[name.partition("-")[0]])


@pytest.mark.slow
def test_a_time_limit_is_not_a_termination(name):
    assert member_opinion(name, 0)[1] == pytest.approx(10, abs=0.3)
    # With a tenth of the reward, which keeps Huber's loss quadratic: 0.357 by one-step targets.
    assert 0.2 < member_opinion(name, 2)[1] < 0.41


def test_a_masked_action_is_never_taken(name):
    if name in CONTINUOUS:  # a box is its only limit
        assert 10 <= member_opinion(name, 0)[0].min() <= member_opinion(name, 0)[0].max() <= 30
        return
    assert trained(name)[2]["action_frequencies"][:3, 0].tolist() == [0, 0, 0]
    assert member_opinion(name, 0)[0].min() > 0


def test_an_all_false_mask_gives_valid_actions_and_finite_numbers(name):
    _, progress, row = trained(name)
    assert not progress.diverged.any()
    assert name in CONTINUOUS or row["action_frequencies"][3].sum() == pytest.approx(1, abs=1e-4)
    assert np.isfinite(row.get("loss", row.get("critic_loss"))[3])


def test_no_step_is_wasted_on_a_reset(name):
    row = trained(name)[2]
    assert row["episodes"].tolist() == [TOTAL // 5] * len(ENVS)
    assert row["episode_return"][0] == row["episode_length"][0] == 5


def test_mapped_seeds_differ_in_weights_environments_and_exploration(name):
    population, _, row = trained(name)
    state = population.start().state
    weights = max(jax.tree.leaves(state.params), key=np.size)
    for leaf in (
        weights,
        state.envs.env_state["noise"],
        row.get("action_frequencies", row.get("mean_q")),
    ):
        assert not np.array_equal(leaf[0], leaf[1])


def test_resumes_from_plain_arrays_to_the_same_bits(name):
    population, whole, whole_row = trained(name)
    iterations = TOTAL // small(name, Treadmill()).steps_per_iteration
    progress, _ = population.advance(population.start(), 40, False)
    progress = from_arrays(population.shapes, to_arrays(progress))
    progress, row = population.advance(progress, iterations - 40, True)
    assert digest(to_arrays(progress)) == digest(to_arrays(whole))
    chex.assert_trees_all_equal(jax.device_get(row), whole_row)


def test_the_clock_passes_two_to_the_31_and_schedules_stay_at_their_end(name):
    population, *_ = trained(name)
    progress = population.start()
    late = jax.tree.map(lambda word: jnp.full(len(ENVS), word), Counter.of(2**31 - 10))
    clock = dataclasses.replace(progress.state.clock, steps=late)
    progress = dataclasses.replace(progress, state=dataclasses.replace(progress.state, clock=clock))
    before = to_arrays(population.start().state.params)
    iterations = 4096 // small(name, Treadmill()).steps_per_iteration
    progress, row = population.advance(progress, iterations, True)
    assert int(population.member(progress.state.clock.steps, 0)) == 2_147_487_734
    chex.assert_trees_all_equal(
        to_arrays(progress.state.params), before
    )  # the rate has fallen to 0
    if "epsilon" in row:
        assert row["epsilon"][0] == pytest.approx(0.05)


def snake_agent(name, **options):
    more = {"dqn": {"n_step": 2, "prioritized": True, "double": True}}.get(name, {})
    network = CNN((2,), (4,))
    return small(name, make("snake"), network, normalize_observations=True, **more | options)


def test_the_whole_run_lowers_for_accelerators_without_a_host_callback(name):
    agent = snake_agent(name)
    state = jax.eval_shape(agent.init, KEY)
    step = jax.jit(lambda agent, state: jax.lax.scan(lambda x, _: agent.step(x), state, length=2))
    # Export takes no pytree types of its own, so the program gets their leaves.
    leaves, structure = jax.tree.flatten((agent, state))
    flat = jax.jit(lambda leaves: jax.tree.leaves(step(*jax.tree.unflatten(structure, leaves))))
    exported = jax.export.export(flat, platforms=["cuda", "tpu"])(leaves)
    assert exported.platforms == ("cuda", "tpu")
    assert "stablehlo.while" in exported.mlir_module()
    assert not re.search(
        r"custom_call @\S*callback|stablehlo\.(send|outfeed)", exported.mlir_module()
    )


def test_no_key_is_used_twice_and_x64_keeps_the_carry(name):
    with jax.debug_key_reuse(True), jax.enable_x64(True):
        state, _ = jax.eval_shape(lambda key: jaxrl.train(key, snake_agent(name), 64, 1), KEY)
    assert {leaf.dtype for leaf in jax.tree.leaves(state.params)} == {np.dtype("float32")}


def test_a_step_keeps_every_type_so_it_is_traced_once(name):
    env = make(
        {"sac": "pendulum", "td3": "pendulum", "alphazero": "catch"}.get(name, "snake-arena")
    )
    env = dataclasses.replace(env, observation="egocentric") if hasattr(env, "num_players") else env
    agent = small(name, env, precision="bfloat16")
    state = jax.eval_shape(agent.init, KEY)
    program, (successor, metrics) = jax.make_jaxpr(agent.step, return_shape=True)(state)
    assert jax.tree.leaves(successor) == jax.tree.leaves(state)
    assert "bf16" in str(program)
    floats = {
        x.dtype.name for x in jax.tree.leaves((successor, metrics)) if "float" in x.dtype.name
    }
    assert floats == {"float32"}


@dataclasses.dataclass(frozen=True)
class Contactless(Treadmill):
    """Its state has an array with no entries, as MJX's has."""

    def reset(self, key):
        return super().reset(key) | {"contacts": jnp.zeros((0, 3), jnp.float32)}


def test_a_state_may_hold_an_empty_array(name):
    agent = small(name, Contactless())
    state = jax.eval_shape(agent.init, KEY)
    assert jax.eval_shape(agent.step, state)[0] == state


def test_the_highest_precision_reaches_every_product_and_its_gradient(name):
    agent = small(name, Treadmill(), MLP((16,)), precision="highest")
    program = jax.jit(agent.step).lower(jax.eval_shape(agent.init, KEY)).as_text()
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert len(products) >= 3
    assert all("[HIGHEST, HIGHEST]" in line for line in products)


def test_an_action_space_that_it_cannot_handle_names_an_agent_that_can(name):
    if name.startswith("ppo"):
        assert small(name, Dartboard()).env == Dartboard()
    elif name in CONTINUOUS:
        unbounded = type("Open", (Dartboard,), {"action_space": jaxrl.spaces.Box(0, np.inf, (2,))})
        for env, advice in ((Treadmill(), "DQN and PQN"), (unbounded(), "finite bounds; PPO can")):
            with pytest.raises(ValueError, match=advice):
                AGENTS[name](env)
    else:
        with pytest.raises(ValueError, match="PPO can"):
            small(name, Dartboard())
