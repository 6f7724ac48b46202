"""What both sides of a race must do alike. It needs only JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from experiments.benchmarks.loops import scanned
from experiments.benchmarks.worker import Work

GYM_IDS = {"cartpole": "CartPole-v1", "acrobot": "Acrobot-v1", "pendulum": "Pendulum-v1"}

# One buffer operation adds an item for each of NUM_ENVS environments, and samples BATCH items,
# singly or in sequences of LENGTH. The prioritised one also sets the priorities of its sample.
NUM_ENVS, BATCH, LENGTH = 64, 256, 8
OPERATIONS = 1000  # in a round

# Rejax's own CartPole configurations, under the names of jaxrl's arguments. Its DQN has swish,
# which is ReLU here. Schedules run over CARTPOLE_STEPS.
CARTPOLE_STEPS = 100_000
CARTPOLE_NETWORKS: dict[str, dict[str, Any]] = {
    "dqn": {"hidden": (64, 64), "activation": "relu", "layer_norm": False},
    "ppo": {"hidden": (64, 64), "activation": "tanh", "layer_norm": False},
}
CARTPOLE_AGENTS: dict[str, dict[str, Any]] = {
    "dqn": {
        "num_envs": 10,
        "capacity": 50_000,
        "learning_starts": 5_000,
        "batch_size": 100,
        "gradient_steps": 5,
        "learning_rate": 1e-3,
        "learning_rate_decay": 0.0,
        "max_grad_norm": 10.0,
        "gamma": 0.99,
        "tau": 0.02,
        "target_interval": 10,
        "epsilon_start": 1.0,
        "epsilon_end": 0.05,
        "epsilon_fraction": 0.5,
        "double": True,
        "dueling": True,
    },
    "ppo": {
        "num_envs": 5,
        "rollout_steps": 100,
        "epochs": 5,
        "batch_size": 100,
        "learning_rate": 7.5e-4,
        "max_grad_norm": 0.5,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "clip_range": 0.2,
        "value_clip_range": 0.2,
        "entropy_weight": 0.01,
        "value_weight": 0.25,
    },
}


# Rejax's SAC on Pendulum, with its default network. Rejax ranks its whole buffer to draw a batch,
# so the buffer is small, which leaves the race to the updates.
PENDULUM_SAC: dict[str, Any] = {
    "num_envs": 32,
    "capacity": 1024,
    "learning_starts": 512,
    "batch_size": 256,
    "gradient_steps": 4,
    "learning_rate": 1e-3,
    "gamma": 0.99,
    "tau": 0.01,
}


def random_actions(length: int, num_envs: int, num_actions: int) -> jax.Array:
    """int32[length, num_envs], drawn before the clock starts."""
    return jax.random.randint(jax.random.key(1), (length, num_envs), 0, num_actions)


def items(key: jax.Array) -> dict[str, jax.Array]:
    """One row for a buffer that depends on the key, at next to no cost."""
    reward = (jax.random.key_data(key)[0] % 97 + jnp.arange(NUM_ENVS)).astype(jnp.float32)
    observation = jnp.broadcast_to(reward[:, None], (NUM_ENVS, 16))
    return {"observation": observation, "action": reward.astype(jnp.int32), "reward": reward}


def buffer_operations(
    init: Callable[[Any], Any],
    add: Callable[[Any, Any], Any],
    sample: Callable[[jax.Array, Any], tuple[Any, Any]],
    capacity: int,
) -> Work:
    """Rounds of operations on a buffer that is already full.

    Args:
        init: From one item to the empty state.
        add: `(state, row) -> state`.
        sample: `(key, state) -> (state, batch)`.
    """

    def step(carry: Any, key: jax.Array) -> Any:
        return sample(key, add(carry[0], items(key)))

    @jax.jit
    def fill(keys: jax.Array) -> Any:
        state = init(jax.tree.map(lambda leaf: leaf[0], items(keys[0])))
        state = jax.lax.scan(lambda state, key: (add(state, items(key)), None), state, keys)[0]
        return sample(keys[0], state)

    keys = jax.random.split(jax.random.key(0), max(OPERATIONS, capacity // NUM_ENVS + 1))
    return scanned(step, fill(keys), keys[:OPERATIONS])
