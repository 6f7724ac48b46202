"""No hook of any agent gets a key that it, or another hook, has had before."""

import collections
import dataclasses

import jax
import pytest

import jaxrl
from tests.agents.problems import NAMES, Treadmill, small
from tests.devices import mesh_of

ITERATIONS = 3


def keys_by_hook(name, devices, hooks):
    """Those of a few iterations, as pairs of words."""
    seen = collections.defaultdict(list)
    base = small(name, Treadmill(), num_envs=4, **OPTIONS.get(name, {}))

    def watched(hook):
        def keep(words):
            seen[hook].extend(map(tuple, words.reshape(-1, 2).tolist()))

        def method(self, *arguments):
            batches = [x for x in arguments if isinstance(x, jaxrl.agents.Batch)]
            key = batches[0].key if batches else arguments[hook == "explore"]
            jax.debug.callback(keep, jax.random.key_data(key))
            if hook == "explore":  # what is done with a key is of no account, and slow to compile
                return arguments[2], self.env.action_space.zeros(), None
            if name not in OPTIONS:
                return arguments[1], {}
            return getattr(type(base), hook)(self, *arguments)

        return method

    cls = type("Watched", (type(base),), {hook: watched(hook) for hook in hooks})
    agent = cls(**{field.name: getattr(base, field.name) for field in dataclasses.fields(base)})
    mesh = mesh_of(devices) if devices > 1 else None
    steps = ITERATIONS * agent.steps_per_iteration
    jax.block_until_ready(jaxrl.train(jax.random.key(0), agent, steps, 1, mesh=mesh))
    jax.effects_barrier()
    return agent, seen


REPLAYING = {"train_frequency": 2, "gradient_steps": 2, "batch_size": 4, "learning_starts": 0}
OPTIONS = {"dqn": REPLAYING | {"exploration_hold": 3}, "sac": REPLAYING, "td3": REPLAYING}


@pytest.mark.parametrize(
    ("name", "devices"),
    [("dqn", 1), *(pytest.param(name, 2, marks=pytest.mark.slow) for name in NAMES)],
)
def test_every_key_is_fresh(name, devices):
    replaying = ["targets", "critic_loss"] if name == "td3" else ["target", "loss"]
    hooks = ["explore", "learn", *(replaying if name in OPTIONS else [])]
    agent, seen = keys_by_hook(name, devices, hooks)
    wanted = {"explore": agent.steps_per_iteration, "learn": devices} | dict.fromkeys(replaying, 8)
    # A callback under a gradient may run twice, so it is the distinct keys that are counted.
    assert {x: len(set(seen[x])) for x in hooks} == {x: ITERATIONS * wanted[x] for x in hooks}
    assert len(set().union(*seen.values())) == ITERATIONS * sum(wanted[x] for x in hooks)
