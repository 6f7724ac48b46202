"""Describes what programs can rely on: flags, config keys and games.

The JSON files beside this one are these descriptions of release 0.1.0. Never regenerate them.
"""

import dataclasses
import hashlib

import jax
import numpy as np
import typer

import jaxrl
from jaxrl._checks.fields import option_types
from jaxrl.cli.commands import app
from jaxrl.envs import make
from jaxrl.runs.config.parts import NETWORKS
from jaxrl.runs.config.schema import Config
from jaxrl.runs.config.sources import presets


def commands():
    """Each command's arguments, in order, and its flags."""
    group = typer.main.get_command(app)
    return {
        name: {
            "arguments": [x.name for x in command.params if x.param_type_name == "argument"],
            "flags": sorted(
                y for x in command.params for y in x.opts + x.secondary_opts if y[0] == "-"
            ),
        }
        for name, command in {"": group, **group.commands}.items()
    }


def config_keys():
    """What a config can name, with the keys that each takes."""
    tables = {
        "agent": jaxrl.agents.AGENTS,
        "network": NETWORKS,
        "wrapper": jaxrl.wrappers.WRAPPERS,
        "env": {name: type(make(name)) for name in jaxrl.envs.registry.names()},
    }
    keys = {
        f"{table} {name}": list(option_types(cls))
        for table, classes in tables.items()
        for name, cls in classes.items()
    }
    return keys | {"top": [x.name for x in dataclasses.fields(Config)], "presets": list(presets())}


def game(name, options):
    """Eight instances from one key, for 60 steps of actions that do not depend on JAX.

    Whole numbers are hashed. Floats are summed with fixed weights for each step, because their last
    bits depend on the processor.
    """
    env = make(name, **options)
    envs, random = jaxrl.VectorEnv(env, 8), np.random.RandomState(0)
    shape = (60, *envs.action_space.shape)
    if isinstance(env.action_space, jaxrl.spaces.Discrete):
        actions = random.randint(env.action_space.n, size=shape).astype(np.int32)
    else:
        actions = random.uniform(-2, 2, shape).astype(np.float32)
    play = jax.jit(lambda key: jax.lax.scan(envs.step, envs.reset(key), actions)[1])
    steps = jax.device_get(play(jax.random.key(7)))

    exact = [steps.terminated, steps.truncated, steps.valid, steps.elapsed_step]
    exact += jax.tree.leaves([steps.action_mask, steps.next_action_mask, steps.info])
    floats = [steps.observation, steps.next_observation, steps.reward]
    floats = np.concatenate([x.reshape(60, -1) for x in floats], axis=1, dtype=np.float64)
    return {
        "episodes": int((steps.terminated | steps.truncated).sum()),
        "digest": hashlib.sha256(b"".join(x.astype("<i8").tobytes() for x in exact)).hexdigest(),
        "sums": (floats @ random.uniform(1, 2, floats.shape[1])).round(4).tolist(),
    }
