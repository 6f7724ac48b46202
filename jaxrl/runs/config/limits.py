"""Refuses sizes past all use, which would take minutes or gigabytes before memory is even counted.

They are sizes over which a program is unrolled, and counts that would overflow its indices.
"""

import math
from typing import Any

import jax

from jaxrl._checks.fields import INT32_MAX
from jaxrl._checks.refusals import refuse
from jaxrl.agents import DQN, PPO, SAC, UNREAL, Agent, AlphaZero, OffPolicy, OnPolicy
from jaxrl.core import spaces
from jaxrl.core.env import Env, MultiPlayerEnv
from jaxrl.envs import Snake, SnakeArena
from jaxrl.networks import CNN, MLP
from jaxrl.wrappers import FrameStack, Wrapper

_WRAPPERS = 32
_LAYERS = 128
_FRAMES = 256
_OBSERVATION = 2**24
_UPDATES = 2**18
_SHAPES = 1024
_STORED_MARGIN = 4  # earlier releases had no limits, and could train a little past these

_MOST: dict[type, dict[str, int]] = {
    Snake: {"num_foods": 256},
    SnakeArena: {"num_foods": 256},
    CNN: {"kernel_sizes": 32},
    OffPolicy: {"n_step": 256, "gradient_steps": _UPDATES},
    DQN: {"quantiles": 1024},
    SAC: {"quantiles": 1024},
    UNREAL: {"reward_window": 256},
    AlphaZero: {"simulations": 4096, "draws": 1024},
}
_LISTS_OF_LAYERS: dict[type, tuple[str, ...]] = {
    MLP: ("hidden",),
    CNN: ("channels", "hidden"),
    PPO: ("policy_hidden", "value_hidden"),
}


def check_wrapper_count(count: int) -> None:
    _limit("env.wrappers", count, _WRAPPERS)


def check_shape_count(count: int) -> None:
    _limit("sweep: the shapes, each of which compiles apart,", count, _SHAPES)


def check_env(where: str, env: Env) -> None:
    """For an environment, and again for each wrapper that is put around it."""
    _check_options(where, env)
    if isinstance(env, FrameStack):  # before its space is built, which holds every frame
        _limit(f"{where}.num_frames, times any inside it,", _frames(env), _FRAMES)
        numbers = env.num_frames * _numbers(env.env.observation_space)
    else:
        numbers = _numbers(env.observation_space)
    players = env.num_players if isinstance(env, MultiPlayerEnv) else 1
    _limit(f"{where}: the numbers in an observation", players * numbers, _OBSERVATION)


def check_agent(agent: Agent) -> None:
    _check_options("network", agent.torso)
    _check_options("agent", agent)
    rollout = agent.envs.num_rows * (agent.steps_per_iteration // agent.num_envs)
    counts = {"agent: the transitions of an iteration": rollout}
    if isinstance(agent, OffPolicy):
        counts["agent.gradient_steps × batch_size"] = agent.gradient_steps * agent.batch_size
    if isinstance(agent, OnPolicy):
        counts["agent.epochs × the transitions of a rollout"] = agent.epochs * rollout
    for name, count in counts.items():
        _limit(name, count, INT32_MAX)
    if isinstance(agent, OnPolicy):
        updates = agent.epochs * rollout // agent.batch_size
        _limit("agent.epochs × the minibatches of a rollout", updates, _UPDATES)


def _check_options(where: str, part: Any) -> None:
    for cls in type(part).__mro__:
        for name, most in _MOST.get(cls, {}).items():
            _limit(f"{where}.{name}", max(jax.tree.leaves(getattr(part, name)), default=0), most)
        for name in _LISTS_OF_LAYERS.get(cls, ()):
            _limit(f"{where}.{name}: its layers", len(getattr(part, name)), _LAYERS)


def _frames(env: Env) -> int:
    """Each stack doubles the arrays of the state, even a stack of one."""
    if not isinstance(env, Wrapper):
        return 1
    return _frames(env.env) * (max(env.num_frames, 2) if isinstance(env, FrameStack) else 1)


def _numbers(space: spaces.Space) -> int:
    """As a network gets them, with `Discrete` entries one-hot."""
    return sum(
        math.prod(leaf.shape) * (leaf.n if isinstance(leaf, spaces.Discrete) else 1)
        for leaf in jax.tree.leaves(spaces.as_tree(space))
    )


def _limit(name: str, size: int, most: int) -> None:
    message = f"{name} must be at most {most:,}, got {size:,}"
    if size > _STORED_MARGIN * most:
        raise ValueError(message)
    if size > most:
        refuse(message)
