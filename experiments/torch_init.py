"""A DQN whose layers start as PyTorch's do, for `agent.name = "experiments.torch_init:DQN"`."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

import jaxrl
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS
from jaxrl.agents.dqn import DQNState
from jaxrl.core.seeds import Seeds

_UNREACHED_STEP = 2**31 - 5  # exploration folds its key with the step


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(jaxrl.DQN):
    """Every kernel and bias, the head's too, is uniform within ±1 / √fan-in. No LayerNorm."""

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> DQNState:
        state = super().init(key, total_steps)
        leaves = flatten_dict(state.params)
        root = jax.random.fold_in(state.exploration_key, _UNREACHED_STEP)
        for index, (path, leaf) in enumerate(leaves.items()):
            bound = math.prod(leaves[(*path[:-1], "kernel")].shape[:-1]) ** -0.5
            key = jax.random.fold_in(root, index)
            leaves[path] = jax.random.uniform(key, leaf.shape, leaf.dtype, -bound, bound)
        params = unflatten_dict(leaves)
        target_params = jax.tree.map(jnp.copy, params)
        return dataclasses.replace(state, params=params, target_params=target_params)
