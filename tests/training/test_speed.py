"""Guards speed by the structure of the programs, never by the clock."""

import collections

import jax
import jax.numpy as jnp
import pytest
from jax.extend.core import jaxprs_in_params

import jaxrl
from experiments.benchmarks.arithmetic import product_flops
from jaxrl._trees import size_in_bytes
from jaxrl.envs import make
from jaxrl.networks import MLP
from jaxrl.statistics.metrics import Tally
from jaxrl.statistics.moments import Moments
from tests.agents.problems import small
from tests.memory import temporary_bytes

KEY = jax.random.key(0)
SNAKE = make("snake", observation="egocentric")
THREEFRY = {"random_split", "random_fold_in", "random_bits"}


def operations(function, *arguments, platform="cpu"):
    """How often each primitive occurs in the program, loops and branches included."""

    def walk(jaxpr):
        for equation in jaxpr.eqns:
            platforms = equation.params.get("branches_platforms")
            if platforms:  # not a branch at run time
                chosen = next(i for i, x in enumerate(platforms) if x is None or platform in x)
                yield from walk(equation.params["branches"][chosen].jaxpr)
                continue
            yield equation.primitive.name
            for inner in jaxprs_in_params(equation.params):
                yield from walk(inner)

    return collections.Counter(walk(jax.make_jaxpr(function)(*arguments).jaxpr))


def step_operations(agent, platform="cpu"):
    return operations(agent.step, jax.eval_shape(agent.init, KEY), platform=platform)


@pytest.mark.parametrize("name", ["snake", "cartpole", "acrobot"])
def test_a_vector_step_has_no_loop_no_branch_and_nothing_that_a_cpu_cannot_vectorise(name):
    envs = jaxrl.VectorEnv(make(name), 8)
    found = operations(envs.step, jax.eval_shape(envs.reset, KEY), jnp.zeros(8, int))
    assert "select_n" in found
    assert not found.keys() & {"while", "scan", "cond", "sort", "cumsum", "sin", "cos", *THREEFRY}


def test_a_snake_step_needs_less_temporary_memory_than_three_states():
    envs = jaxrl.VectorEnv(make("snake"), 4096)
    state = jax.eval_shape(envs.reset, KEY)

    def step(state, actions):
        return envs.advance(state, actions)[0]

    assert temporary_bytes(step, state, jnp.zeros(4096, int)) < 3 * size_in_bytes(state)


def test_a_dqn_step_has_no_branch_on_a_gpu_and_runs_no_threefry():
    found = step_operations(small("dqn", SNAKE, MLP((8,))), "cuda")
    assert "dot_general" in found
    assert not found.keys() & {"while", "cond", *THREEFRY}


@pytest.mark.parametrize("name", ["ppo", "pqn"])
def test_minibatches_are_shuffled_without_a_sort(name):
    assert "sort" not in step_operations(small(name, SNAKE))


@pytest.mark.parametrize("name", ["dqn", "ppo", "pqn"])
def test_the_program_does_not_grow_with_the_number_of_environments(name):
    few, many = (step_operations(small(name, SNAKE, num_envs=n)) for n in (8, 128))
    assert few == many


def test_adam_and_the_tally_take_one_pass_however_many_layers_and_metrics_there_are():
    shallow, deep = (step_operations(small("dqn", SNAKE, MLP((8,) * n))) for n in (1, 4))
    assert shallow["sqrt"] == deep["sqrt"] > 0

    def add(count):
        metrics = {str(index): Moments.empty() for index in range(count)}
        return operations(Tally.add, Tally.of(metrics), metrics)["add"]

    assert add(1) == add(9) > 0


@pytest.mark.parametrize(
    ("name", "acted_on", "targets", "learned_from"), [("dqn", 8, 32, 32), ("pqn", 32, 8, 32)]
)
def test_the_network_sees_each_observation_no_more_often_than_it_must(
    name, acted_on, targets, learned_from
):
    agent = small(name, SNAKE)  # linear, so a gradient costs as much as a forward pass
    passes = product_flops(agent.step, jax.eval_shape(agent.init, KEY)) / (2 * 161 * 4)
    assert passes == acted_on + targets + 2 * learned_from
