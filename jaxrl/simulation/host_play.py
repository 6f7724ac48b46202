"""Plays whole episodes of a host environment, with a compiled policy between its steps."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._trees import raw_data, select
from jaxrl.core.host import HostEnv, HostState, Instances, require_pure
from jaxrl.core.seeds import instance_keys, stream
from jaxrl.simulation.host import as_bytes, from_bytes, nan_rows, outgoing, seed_from
from jaxrl.simulation.rollouts import Policy, initial_carry

_STEPS_BETWEEN_PAUSES = 256


@dataclasses.dataclass
class Games:
    """One episode of each instance, so far. Every array has a row for each."""

    state: HostState  # the final one, where the episode has ended
    running: np.ndarray
    returns: np.ndarray
    task_returns: np.ndarray
    lengths: np.ndarray
    rewards: list[np.ndarray] = dataclasses.field(default_factory=list)  # of the steps that count
    saw_nan: bool = False


class Player:
    """Compiles once, for policies that differ from `policy` in their arrays alone."""

    def __init__(
        self, env: HostEnv, policy: Policy, compiler_options: dict[str, Any] | None = None
    ) -> None:
        if hasattr(policy, "plan"):
            require_pure(env, "search")
        self._env = env
        leaves, structure = jax.tree.flatten(policy)
        others = [None if _is_array(leaf) else leaf for leaf in leaves]

        def act(arrays: list[Any], *inputs: Any) -> Any:
            own = (other if x is None else x for x, other in zip(arrays, others, strict=True))
            return _act(env, jax.tree.unflatten(structure, own), *inputs)

        self._act = jax.jit(act, compiler_options=compiler_options)

    def episodes(
        self,
        key: jax.Array,
        policy: Policy,
        count: int,
        width: int,
        max_steps: int,
        pause: Callable[[], None] = lambda: None,
    ) -> Iterator[Games]:
        """Plays `count` episodes in rounds of `width`, on new instances. Idle rows have no steps.

        Episode `i` has the same seed whatever the width. `pause` is called now and then.
        """
        env_key = stream(key, "env")
        with self._env.open_instances(
            episode_seeds(env_key, 0, width), evaluates=True
        ) as instances:
            for first in range(0, count, width):
                playing = first + np.arange(width) < count
                steps = self.play(key, policy, instances, first, playing)
                games = next(steps)
                for step, _ in enumerate(itertools.islice(steps, max_steps)):
                    if step % _STEPS_BETWEEN_PAUSES == 0:
                        pause()
                yield games

    def play(
        self, key: jax.Array, policy: Policy, instances: Instances, first: int, playing: np.ndarray
    ) -> Iterator[Games]:
        """The episodes from number `first` on: one object, at their start and after each step."""
        rows = len(playing)
        state = instances.reset(episode_seeds(stream(key, "env"), first, rows))
        final = jax.tree.map(np.array, state)
        games = Games(
            final, playing.copy(), np.zeros(rows), np.zeros(rows), np.zeros(rows, np.int32)
        )
        arrays = jax.device_put([x if _is_array(x) else None for x in jax.tree.leaves(policy)])
        round_key = raw_data(jax.random.fold_in(stream(key, "policy"), first))
        memory = jnp.int32(0), initial_carry(policy, rows), jnp.zeros(rows, bool)
        reward = np.zeros(rows, np.float32)
        yield games
        while (running := games.running).any():
            memory, actions = self._act(
                arrays, round_key, memory, as_bytes((state, reward, running))
            )
            arrival = instances.step(np.asarray(actions))
            state, reward = arrival.following, arrival.reward
            own = reward if arrival.task_reward is None else arrival.task_reward
            games.returns += running * reward
            games.task_returns += running * own
            games.lengths += running
            games.rewards.append(reward[running])
            games.saw_nan = bool(np.asarray(memory[2]).any())
            for kept, new in zip(*map(jax.tree.leaves, (final, arrival.successor)), strict=True):
                kept[running] = new[running]
            games.running = running & ~(arrival.terminated | arrival.truncated)
            yield games


def episode_seeds(key: jax.Array, first: int, count: int) -> list[int]:
    return [seed_from(key, episode) for episode in range(first, first + count)]


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float)


def _act(env: HostEnv, policy: Any, words: jax.Array, memory: Any, data: jax.Array) -> Any:
    """`memory` is the count of steps, the carry, and where the policy has given NaN."""
    (count, carry, saw_nan), rows = memory, len(data)
    state, reward, running = from_bytes((env.blank_state(), jnp.float32(0), np.True_), data)
    if carry is not None and hasattr(policy, "observe_reward"):
        carry = select(count > 0, jax.vmap(policy.observe_reward)(carry, reward), carry)
    key = jax.random.fold_in(jax.random.wrap_key_data(words), count)
    masks = jax.vmap(env.action_mask, axis_size=rows)(state)
    keys = instance_keys(key, jnp.arange(rows))
    carry, actions, extras = jax.vmap(policy)(keys, carry, state.observation, masks)
    saw_nan |= running & nan_rows((actions, extras), rows)
    return (count + 1, carry, saw_nan), outgoing(env, actions, extras, masks)
