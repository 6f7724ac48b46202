"""A user's gymnax environment, registered in three ways."""

import functools

import gymnax
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper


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


gymnax.register("Pricey-v0", functools.partial(Queue, price=7.0))
gymnax.register("Taxed-v0", lambda: Taxed(Queue()))


@struct.dataclass
class Shelf(environment.EnvState):
    sold: jax.Array


@struct.dataclass
class Hours(environment.EnvParams):
    max_steps_in_episode: int = struct.field(default=3, pytree_node=False)
    lease: int = 100  # a rule of the task, which ends it


class Stall(Queue):
    """Its one `done` is also true at the time limit. Action 1 ends it for good."""

    def __init__(self, early: int = 0, keeps_ledger: bool = False):
        super().__init__()
        self.early, self.keeps_ledger = early, keeps_ledger

    @property
    def default_params(self):
        return Hours()

    def _size(self, params):
        return params.max_steps_in_episode if self.keeps_ledger else 2

    def reset_env(self, key, params):
        return jnp.zeros(1), Shelf(0, jnp.zeros(self._size(params)))

    def step_env(self, key, state, action, params):
        limit, time = params.max_steps_in_episode, state.time + 1
        state = Shelf(time, state.sold + jax.nn.one_hot(state.time, self._size(params)))
        done = (action == 1) | (time >= params.lease) | (time >= limit - self.early)
        return jnp.full(1, time / limit), state, 6 / limit, done, {}


class Kiosk(Stall):
    """It reads its limit from itself."""

    def __init__(self):
        super().__init__()
        self.max_steps_in_episode = 3

    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action, Hours(self.max_steps_in_episode))


gymnax.register("Stall-v0", Stall)
gymnax.register("LoggedStall-v0", lambda: LogWrapper(Stall()))
gymnax.register("LoggedLedger-v0", lambda: LogWrapper(Stall(keeps_ledger=True)))
