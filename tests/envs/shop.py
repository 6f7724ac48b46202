"""A user's gymnax environment, registered in three ways."""

import functools

import gymnax
import jax.numpy as jnp
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import GymnaxWrapper


class Queue(environment.Environment):
    def __init__(self, price: float = 1.0, tills: int = 2):
        self.price, self.tills = price, tills

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=2)

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        return jnp.full(1, time / 2), environment.EnvState(time), self.price, False, {}

    def action_space(self, params=None):
        return spaces.Discrete(self.tills)

    def observation_space(self, params):
        return spaces.Box(0, 1, (1,))


class Taxed(GymnaxWrapper):
    def step(self, *arguments):
        observation, state, reward, *rest = self._env.step(*arguments)
        return observation, state, reward / 2, *rest


gymnax.register("Dear-v0", functools.partial(Queue, price=7.0))
gymnax.register("Taxed-v0", lambda: Taxed(Queue()))
