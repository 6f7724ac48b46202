"""What the built-in agents, environments and wrappers may cost on an H100 and on a TPU v5e."""

import dataclasses
import math

import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl.envs import CartPole, make, names
from jaxrl.inspection.programs import inspect_config
from jaxrl.runs.config.parts import build_agent, build_env
from jaxrl.runs.config.sources import read_source
from jaxrl.simulation import route_actions
from jaxrl.wrappers import WRAPPERS
from tests.compilers.support import NUM_ENVS, compile_env, compile_steps, faults

# The most that one `agent.step` may take. Lower a figure when a change earns it.
GPU_LAUNCHES = {
    "alphazero": 11_000,
    "dqn": 124,
    "dqn-prioritized": 158,
    "pqn": 1000,
    "ppo": 2540,
    "pqn-lstm": 11_900,
    "ppo-gru": 85_000,
    "sac": 430,
    "self-play": 1480,
    "td3": 430,
    "tqc": 465,
    "qr-dqn": 138,
    "unreal": 3570,
}
GPU_BRANCHES = {"dqn": 0}
TEMPORARIES = {"dqn": 1 / 5}  # as a share of the state, on either target

DQN = {
    "name": "dqn",
    "capacity": 512 * NUM_ENVS,
    "batch_size": 512,
    "gradient_steps": 2,
    "target_interval": 25 * NUM_ENVS,
}
AGENTS = {
    "alphazero": {"name": "alphazero", "batch_size": 4096},
    "dqn": DQN,
    "dqn-prioritized": DQN | {"prioritized": True, "n_step": 3},
    "pqn": {"name": "pqn", "batch_size": 4096},
    "ppo": {"name": "ppo", "batch_size": 8192},
    "pqn-lstm": {"name": "pqn", "batch_size": 4096, "memory": "lstm"},
    "ppo-gru": {"name": "ppo", "batch_size": 8192, "memory": "gru", "normalize_rewards": True},
    "sac": {"name": "sac", "capacity": 512 * NUM_ENVS, "batch_size": 512, "n_step": 3},
    "self-play": {"name": "self-play", "batch_size": 4096, "random_moves": 0.1},
    "td3": {"name": "td3", "capacity": 512 * NUM_ENVS, "batch_size": 512},
    "unreal": {"name": "unreal", "capacity": 64 * NUM_ENVS, "batch_size": 512},
}
AGENTS |= {"qr-dqn": DQN | {"quantiles": 32}, "tqc": AGENTS["sac"] | {"quantiles": 25}}
OWN_ENVS = dict.fromkeys(("sac", "td3", "tqc"), "pendulum-v0") | {"self-play": "connect-four-v0"}
WITH_REPLAY = [name for name, options in AGENTS.items() if "capacity" in options]

ENVS = {name: {"name": name} for name in names()} | {
    "snake-egocentric": {"name": "snake", "observation": "egocentric"},
    "snake-arena-egocentric": {"name": "snake-arena", "observation": "egocentric"},
    "maze-pixels": {"name": "maze", "observation": "pixels"},
    "snake-classic-egocentric": {"name": "snake-classic", "observation": "egocentric"},
    "2048-planes": {"name": "2048", "observation": "planes"},
}
WRAPPER_OPTIONS = {
    "randomize": {"parameter": "gravity", "low": 9.0, "high": 10.0},
    "scale-reward": {"scale": 0.5},
    "time-limit": {"max_steps": 100},
}
ENVS |= {
    name: {"name": "cartpole", "wrappers": [{"name": name, **WRAPPER_OPTIONS.get(name, {})}]}
    for name in WRAPPERS
}
ENVS["final-reward"] = {"name": "maze", "wrappers": [{"name": "final-reward", "total": "goals"}]}


def tables(name):
    return {
        "env": ENVS[OWN_ENVS.get(name, "snake-egocentric")],
        "agent": AGENTS[name] | {"num_envs": NUM_ENVS},
        "network": {"name": "mlp", "hidden": [256, 256]},
    }


def test_every_agent_has_a_budget_of_launches():
    assert GPU_LAUNCHES.keys() == AGENTS.keys() >= jaxrl.agents.AGENTS.keys()


@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_step_keeps_its_budgets(target, name):
    agent, _ = build_agent(tables(name))
    report = compile_steps(target, agent.init, agent.step)
    assert bool(report.replay_bytes) == (name in WITH_REPLAY)

    spent = [("temporaries", report.temporary_bytes / report.state_bytes, TEMPORARIES)]
    if target == "gpu":
        print(f"{name}: {report.census.launches} launches, {report.census.branches} branches")
        spent += [("launches", report.census.launches, GPU_LAUNCHES)]
        spent += [("branches", report.census.branches, GPU_BRANCHES)]
    excess = [
        f"{what}: {amount:g}, over {budgets[name]:g}"
        for what, amount, budgets in spent
        if amount > budgets.get(name, math.inf)
    ]
    assert excess + faults(report) == []


@pytest.mark.parametrize("spread", ["seeds", "devices"])
@pytest.mark.parametrize("name", WITH_REPLAY)
def test_a_run_on_four_seeds_or_devices_neither_loops_nor_copies_replay(target, name, spread):
    [report] = inspect_config(tables(name) | {spread: 4}, target)
    assert report.replay_bytes
    assert faults(report) == []


@pytest.mark.parametrize("name", ENVS)
def test_an_environment_has_no_serial_loop(target, name):
    assert faults(compile_env(target, build_env(ENVS[name])[0])) == []


@dataclasses.dataclass(frozen=True)
class ExpensiveCartPole(CartPole):
    reset_share: float = jaxrl.static(0.25)


def test_resets_of_a_share_have_no_serial_loop(target):
    assert faults(compile_env(target, ExpensiveCartPole())) == []


def test_routing_to_some_instances_and_stepping_them_has_no_serial_loop(target):
    envs = jaxrl.VectorEnv(make("snake-arena"), NUM_ENVS)

    def step(carried):
        state, ids = carried
        routed = route_actions(envs, state, ids, ids % 3, env_id=ids)
        state, transition = envs.step(state, routed.actions, ids)
        return (state, ids), transition

    def init(key):
        return envs.reset(key), jnp.arange(NUM_ENVS // 2)

    assert faults(compile_steps(target, init, step)) == []


def test_the_gpu_preset_of_connect_four_compiles(target):
    [report] = inspect_config(read_source("connect-four-self-play-gpu"), target)
    assert faults(report) == []
