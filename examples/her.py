"""Hindsight experience replay (Andrychowicz and others, 2017), on their task of flipping bits.

python -m examples.her    # random play meets a goal of 20 bits once in 50,000 episodes
"""

import dataclasses

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import spaces


def outcome(bits, goal):
    """The reward and the termination, for any goal. Leading axes are a batch."""
    is_reached = jnp.all(bits == goal, axis=-1)
    return is_reached - jnp.float32(1), is_reached


@dataclasses.dataclass(frozen=True)
class BitFlip(jaxrl.Env):
    """Action `i` flips bit `i`. Each step costs 1 until the bits match the goal."""

    size: int = jaxrl.static(20)

    @property
    def observation_space(self):
        return spaces.Dict({name: spaces.Box(-1, 1, (self.size,)) for name in ("bits", "goal")})

    @property
    def action_space(self):
        return spaces.Discrete(self.size)

    def reset(self, key):
        bits, goal = jax.random.rademacher(key, (2, self.size), jnp.float32)
        return {"bits": bits, "goal": goal}

    def step(self, key, state, action):
        bits = jnp.where(jnp.arange(self.size) == action, -state["bits"], state["bits"])
        return state | {"bits": bits}, jaxrl.Outcome(*outcome(bits, state["goal"]), jnp.bool(False))

    def observe(self, state):
        return state


@dataclasses.dataclass(frozen=True, kw_only=True)
class HindsightDQN(jaxrl.DQN):
    """Replays most steps as if the goal had been where their episode came to later."""

    relabelled_share: float = 0.8

    def prepare(self, state, batch):
        batch = super().prepare(state, batch)
        coin, place = jax.vmap(lambda key: jax.random.uniform(key, (2,)), out_axes=1)(batch.key)
        offset = jnp.int32(place * self.replay.steps_left(state, batch, self.env.unwrapped.size))
        reached = self.replay.ahead(state, batch, offset).next_observation["bits"]
        goal = jnp.where(coin[:, None] < self.relabelled_share, reached, batch.observation["goal"])
        reward, terminated = outcome(batch.next_observation["bits"], goal)
        return dataclasses.replace(
            batch,
            observation=batch.observation | {"goal": goal},
            next_observation=batch.next_observation | {"goal": goal},
            reward=reward,
            terminated=terminated,
            discount=jnp.where(terminated, 0, jnp.float32(self.gamma)),
        )


def success_rate(cls, seed, size=20, total_steps=1_000_000):
    env = jaxrl.wrappers.TimeLimit(BitFlip(size), size)
    agent = cls(env, jaxrl.networks.MLP((256,), layer_norm=False), gamma=0.9, learning_rate=0.003)
    train_key, key = jax.random.split(jax.random.key(seed))
    state, _ = jaxrl.train(train_key, agent, total_steps)
    return float((jaxrl.evaluate(key, env, agent.policy(state), 1000).returns > -size).mean())


if __name__ == "__main__":
    for seed in range(3):
        plain, hindsight = success_rate(jaxrl.DQN, seed), success_rate(HindsightDQN, seed)
        print(f"seed {seed}: DQN reaches {plain:.1%} of goals, and with hindsight {hindsight:.1%}")
