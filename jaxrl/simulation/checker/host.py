"""Checks a host environment by playing it: its answers, its seeding, and whether it resumes."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl._checks.failures import EnvError, NotExact
from jaxrl._trees import named_leaves
from jaxrl.core import spaces
from jaxrl.core.host import HostEnv, HostState, Instances
from jaxrl.simulation.checker.calls import Harmless

_MOST_INSTANCES = 4


def check_host(env: HostEnv, seed: int, num_envs: int, num_steps: int) -> Iterator[str]:
    count = env.host_facts.num_envs or min(num_envs, _MOST_INSTANCES)
    seeds = [seed + index for index in range(count)]
    try:
        with env.open_instances(seeds) as instances:
            first = _play(env, instances, seeds, num_steps)
            saved = instances.save()
        with env.open_instances(seeds) as instances:
            second = _play(env, instances, seeds, num_steps)
        yield from _check_states(env, first[0])
        if not all(map(np.array_equal, *map(jax.tree.leaves, (first, second)))):
            yield Harmless(
                "seed: the same seeds and actions give other episodes, so a run cannot be "
                "reproduced or resumed exactly; draw from self.np_random, which "
                "super().reset(seed=seed) seeds"
            )
        else:
            env.reopen(saved, count).close()
    except EnvError as error:
        yield str(error)
    except NotExact as error:
        yield Harmless(f"seed: a run could not be resumed exactly, since {error}")


def _play(env: HostEnv, instances: Instances, seeds: list[int], num_steps: int) -> Any:
    """The states that were acted on, stacked, and the rewards of random legal play."""
    random, space = np.random.default_rng(seeds[0]), env.action_space
    states, rewards, shape = [instances.reset(seeds)], [], (len(seeds), *space.shape)
    for _ in range(num_steps):
        if isinstance(space, spaces.Discrete):
            mask = env.host_facts.choices if states[-1].mask is None else states[-1].mask
            draws = 1 + random.random((*shape, space.n))
            actions = np.argmax(draws if mask is None else draws * mask, axis=-1)
        else:
            middle = (
                np.nan_to_num(space.low, neginf=0) / 2 + np.nan_to_num(space.high, posinf=0) / 2
            )
            actions = np.clip(middle + random.normal(size=shape), space.low, space.high)
        arrival = instances.step(actions.astype(space.dtype))
        states.append(arrival.following)
        rewards.append(arrival.reward)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *states), rewards


def _check_states(env: HostEnv, states: HostState) -> Iterator[str]:
    declared = named_leaves({"observation": spaces.as_tree(env.observation_space)})
    for name, values in named_leaves({"observation": states.observation}).items():
        space = declared[name]
        if (outside := (values < space.low) | (values > space.high)).any():
            yield Harmless(f"{name}: {values[outside][0]} is outside {space}; widen the space")
    if states.mask is not None and not states.mask.any(axis=-1).all():
        yield 'info["action_mask"]: it allows no action in an episode that goes on; end it'
