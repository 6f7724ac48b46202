"""Records a trained policy's play, for another agent to learn from."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._trees import select, size_in_bytes
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.description import record
from jaxrl.core.host import require_pure
from jaxrl.core.seeds import stream
from jaxrl.core.transition import Transition
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.simulation.rollouts import random_policy, rollout
from jaxrl.simulation.vector import VectorEnv

_STEPS_OF_AN_INSTANCE = 2048  # enough that most of the data are whole episodes
_MOST_INSTANCES = 1024
_MOST_BYTES = 4 * 10**9


@record
class _Noisy:
    policy: AgentPolicy
    epsilon: Any

    @property
    def initial_carry(self) -> Any:
        return self.policy.initial_carry

    def observe_reward(self, carry: Any, reward: jax.Array) -> Any:
        return self.policy.observe_reward(carry, reward)

    def __call__(self, key: jax.Array, carry: Any, observation: Any, mask: Any) -> Any:
        policy_key, coin_key, uniform_key = jax.random.split(key, 3)
        space = self.policy.env.action_space
        carry, action, _ = self.policy(policy_key, carry, observation, mask)
        _, uniform, _ = random_policy(space)(uniform_key, None, None, mask)
        is_uniform = jax.random.uniform(coin_key, (), jnp.float32) < self.epsilon
        return carry, select(is_uniform, uniform, space.cast(action, "action")), None


def demonstrate(policy: AgentPolicy, steps: int, seed: int, epsilon: float) -> Transition:
    """`steps` transitions, or more with several players, as `[steps]`, instance by instance.

    A share `epsilon` of the actions is uniform.
    """
    with as_input_error():
        require_pure(policy.env, "record", "save the arrays of a loop of your own with numpy.savez")
    if isinstance(policy.env, TurnBasedEnv):
        raise InputError("record needs a game that replay can hold, and this is one of turns")
    play = functools.partial(_play, steps=steps)
    if (size := size_in_bytes(jax.eval_shape(play, policy, seed % 2, epsilon))) > _MOST_BYTES:
        raise InputError(f"those steps would take {size / 1e9:.1f} GB; lower --steps")
    played: Transition = jax.device_get(jax.jit(play)(policy, jnp.uint32(seed), epsilon))
    return played


def _play(policy: AgentPolicy, seed: Any, epsilon: Any, steps: int) -> Transition:
    count = min(-(-steps // _STEPS_OF_AN_INSTANCE), _MOST_INSTANCES)
    envs, key = VectorEnv(policy.env, count), jax.random.key(seed)
    state, length = envs.reset(stream(key, "recorded env")), -(-steps // count)
    *_, played = rollout(stream(key, "recorded"), envs, _Noisy(policy, epsilon), state, length)
    kept = steps * played.reward.shape[1] // count
    bare = replace(played, env_id=None, elapsed_step=None, info=None)
    flat: Transition = jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2)[:kept], bare)
    return flat
