"""A tiny run on a host environment, and a plain loop to compare replay with."""

import copy
import dataclasses

import jax
import numpy as np
import pytest
from gymnasium import wrappers

import jaxrl
from jaxrl.host.given import Given
from jaxrl.host.named import ByIdentity
from jaxrl.runs.config.schema import apply_overrides
from tests.host import games
from tests.runs.support import crash_at

TINY = {
    "total_steps": 160,
    "log_every": 40,
    "eval_episodes": 6,
    "chunk_steps": 40,
    "checkpoint_seconds": 0,
    "pictures": False,
    "env": {"name": "tests.host.games:Walk"},
    "agent": {"name": "dqn", "num_envs": 2, "capacity": 64, "batch_size": 4, "learning_starts": 16},
    "network": {"name": "mlp", "hidden": []},
}
PPO = {"name": "ppo", "num_envs": 2, "rollout_steps": 4, "batch_size": 8}


def config(name="Walk", **overrides):
    """Keys have `__` for a dot."""
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    full = name if "/" in name else f"tests.host.games:{name}"
    return apply_overrides(TINY, {"env.name": full} | dotted)


def crash(raw, folder, step=120):
    with pytest.raises(SystemExit):
        jaxrl.run(raw, folder, loggers=[crash_at(step)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Stacked(Given):
    def _amend(self, facts, space):
        return dataclasses.replace(facts, stacked_frames=3, truncates_after=5)


def stacked_film():
    """It is stored as Atari is."""
    return _Stacked(source=ByIdentity(lambda: wrappers.FrameStackObservation(games.Film(), 3)))


def plain_loop(env, seeds, actions):
    """The transitions of one environment, which has one of `seeds` for each episode."""
    seeds = iter(seeds)
    observation, _ = env.reset(seed=next(seeds))
    for action in actions:
        before = copy.deepcopy(observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        yield before, reward, terminated, truncated, copy.deepcopy(observation)
        if terminated or truncated:
            observation, _ = env.reset(seed=next(seeds))


def stored(agent, state):
    """Every transition in replay as it would be sampled, oldest first, as `[time, envs]`."""
    ring = state.replay.ring
    ages, columns = np.mgrid[: int(ring.size), : ring.num_envs].reshape(2, -1)
    ones = np.ones(len(ages))
    sample = jaxrl.replay.Sample(None, ones > 0, ones, ring.row_of(ages) % ring.rows, columns)
    batch = jax.device_get(jax.jit(agent.replay.read)(sample, state))
    return jax.tree.map(lambda x: x.reshape(-1, ring.num_envs, *x.shape[1:]), batch)


def assert_stores(batch, column, expected, seen=lambda x: np.float32(x)):
    """`seen` makes an observation what an agent gets."""
    observation, reward, terminated, truncated, successor = zip(*expected, strict=True)
    np.testing.assert_array_equal(batch.observation[:, column], list(map(seen, observation)))
    np.testing.assert_array_equal(batch.next_observation[:, column], list(map(seen, successor)))
    np.testing.assert_array_equal(batch.reward[:, column], np.float32(reward))
    np.testing.assert_array_equal(batch.terminated[:, column], terminated)
    np.testing.assert_array_equal(batch.truncated[:, column], truncated)
