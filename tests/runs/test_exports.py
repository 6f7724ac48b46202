import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl._trees import select
from jaxrl.envs import make
from jaxrl.networks import CNN
from jaxrl.runs.store.exports import export_policy
from jaxrl.simulation.rollouts import initial_carry
from tests.agents.problems import Riddle, Treadmill, small
from tests.release.privileged import Privileged
from tests.runs.scripted import Scripted
from tests.runs.support import cli

KEY = jax.random.key(0)
WITHOUT_JAXRL = """
import sys
sys.modules.update(jaxrl=None, flax=None, optax=None)
import jax, numpy as np
policy = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
print(policy.call(np.arange(5, dtype=np.int32), np.ones((5, 2), bool)).tolist())
"""


def trained_a_little(agent, rows=7, steps=6):
    """Its policy, with a normaliser that has seen something, and transitions of that policy."""

    @jax.jit
    def play():
        policy = agent.policy(agent.step(agent.init(KEY))[0])
        envs = jaxrl.VectorEnv(agent.env, rows)
        return policy, jaxrl.rollout(KEY, envs, policy, envs.reset(KEY), steps)[-1]

    return play()


def exported(policy, tmp_path):
    names = list(export_policy(policy, tmp_path / "policy"))
    return names, jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes()))


def test_the_command_writes_a_file_that_runs_without_jaxrl(finished):
    ending = cli("export", finished)
    assert ".call(observations, masks)" in ending.out
    assert "masks: bool[batch, 2]" in ending.out
    command = [sys.executable, "-c", WITHOUT_JAXRL, finished / "policy.jaxexport"]
    actions = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    policy = jaxrl.load_policy(finished)
    assert actions == [policy(KEY, None, cell, np.ones(2, bool))[1] for cell in np.arange(5)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env", "network", "arguments"),
    [
        ("ppo", "pendulum", None, ["observations"]),
        ("pqn", "snake", CNN((4,), (8,)), ["observations", "masks"]),
    ],
)
def test_it_acts_as_the_policy_does_on_any_batch(tmp_path, name, env, network, arguments):
    policy, steps = trained_a_little(small(name, make(env), network, normalize_observations=True))
    names, function = exported(policy, tmp_path)
    assert (names, function.platforms) == (arguments, ("cpu", "cuda", "tpu"))
    for size in (1, 7):
        batch = [x[-1, :size] for x in (steps.observation, steps.action_mask) if x is not None]
        np.testing.assert_allclose(function.call(*batch), steps.action[-1, :size], atol=1e-6)


def test_a_nested_observation_is_a_dict_by_path_and_the_mask_holds(tmp_path):
    agent = small("pqn", Treadmill())
    _, function = exported(agent.policy(agent.init(KEY)), tmp_path)
    observations = {"kind": np.ones(3, np.int32), "more.x": np.ones((3, 1), np.float32)}
    assert function.call(observations, np.eye(3, dtype=bool)).tolist() == [0, 1, 2]


@pytest.mark.slow
def test_a_recurrent_policy_carries_its_memory_and_resets_it(tmp_path):
    policy, steps = trained_a_little(small("unreal", Riddle(), learning_rate=1.0), 32, 10)
    names, function = exported(policy, tmp_path)
    assert names == ["observations", "masks", "carry", "is_first", "rewards", "seeds"]
    shapes = jax.tree.unflatten(function.in_tree, function.in_avals)[0][2]
    carry = {name: np.full((32, *x.shape[1:]), 1, x.dtype) for name, x in shapes.items()}
    is_first, rewards = np.ones(32, bool), np.zeros(32, np.float32)
    own = initial_carry(policy, 32)
    for time in range(10):
        seen = steps.observation[time], steps.action_mask[time]
        seeds = np.arange(32, dtype=np.uint32) + 32 * time
        actions, carry = function.call(*seen, carry, is_first, rewards, seeds)
        own, wanted, _ = jax.jit(jax.vmap(policy))(jax.vmap(jax.random.key)(seeds), own, *seen)
        assert actions.tolist() == wanted.tolist()
        np.testing.assert_allclose(carry["memory"], own.memory, atol=1e-5)
        is_first, rewards = steps.done[time], steps.reward[time] + 0.5
        own = select(is_first, initial_carry(policy, 32), policy.observe_reward(own, rewards))


def test_a_folder_is_no_place_for_the_file(reference, tmp_path):
    cli("export", reference, "--out", tmp_path).assert_error(2, "is a folder")


@pytest.mark.slow
@pytest.mark.parametrize("memory", [False, True])
def test_what_only_the_critic_reads_is_not_asked_for(tmp_path, memory):
    options = {"critic_only": ("privileged_state",), "normalize_observations": True}
    options |= {"shared_network": False, "memory": "gru", "memory_size": 4} if memory else {}
    agent = small("ppo", Privileged(), **options)
    policy = agent.policy(agent.init(KEY))
    _, function = exported(policy, tmp_path)
    shapes = jax.tree.unflatten(function.in_tree, function.in_avals)[0]
    assert list(shapes[0]) == ["state"]

    own, masks = initial_carry(policy, 16), np.ones((16, 2), bool)
    carry = {"0": np.zeros((16, 4), np.float32)}
    for time, whole in enumerate(np.random.default_rng(0).uniform(-1, 1, (3, 16, 3)).astype("f")):
        seen = {"state": whole[:, :1]}
        observations = seen | {"privileged_state": whole[:, 1:]}
        own, wanted, _ = jax.vmap(policy, (None, 0, 0, 0))(KEY, own, observations, masks)
        if memory:
            actions, carry = function.call(seen, masks, carry, np.full(16, time == 0))
            np.testing.assert_allclose(carry["0"], own[0], atol=1e-6)
        else:
            actions = function.call(seen, masks)
        assert actions.tolist() == wanted.tolist()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Delayed(Scripted):
    """Plays the `state` of two steps before."""

    initial_carry = (np.float32(0), np.float32(0))

    def act(self, weights, key, carry, observation, mask):
        return (carry[1], observation["state"][0]), carry[0], None


def test_an_entry_that_reaches_the_action_only_through_the_carry_is_asked_for(tmp_path):
    shapes = export_policy(Delayed(Privileged()).policy({"action": 0.0}), tmp_path / "policy")
    assert (list(shapes["observations"]), list(shapes["carry"])) == (["state"], ["0", "1"])


def test_privileged_state_is_left_out_by_default(tmp_path):
    agent = small("pqn", Privileged())
    policy = agent.policy(jax.jit(agent.init)(KEY))
    assert list(export_policy(policy, tmp_path / "policy")["observations"]) == ["state"]
