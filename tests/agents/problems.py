"""Problems with known answers, and small agents for them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.networks import MLP

LINEAR = MLP(())


@dataclasses.dataclass(frozen=True)
class Treadmill(jaxrl.Env):
    """Every state looks alike, and an episode ends after five steps.

    Actions 1 and 2 pay `reward`. Action 0 would pay more, and is masked. If `trapped`, every action
    is masked. The observation is nested.
    """

    reward: float = 1.0
    terminates: bool = False
    trapped: bool = False

    observation_space = spaces.Dict(kind=spaces.Discrete(2), more={"x": spaces.Box(0, 1, (1,))})
    action_space = spaces.Discrete(3)

    def reset(self, key):
        return {"age": jnp.int32(0), "noise": jax.random.uniform(key, (), jnp.float32)}

    def step(self, key, state, action):
        ended = state["age"] == 4
        reward = jnp.where(action == 0, 3, 1) * jnp.float32(self.reward)
        endings = ended & self.terminates, ended & jnp.logical_not(self.terminates)
        return {**state, "age": state["age"] + 1}, jaxrl.Outcome(reward, *endings)

    def observe(self, state):
        return {"kind": jnp.int32(1), "more": {"x": jnp.ones(1, jnp.float32)}}

    def action_mask(self, state):
        return (jnp.arange(3) > 0) & jnp.logical_not(self.trapped)


@dataclasses.dataclass(frozen=True)
class Riddle(jaxrl.Env):
    """Shows a cue, then nothing for two steps. The fourth action pays 1 for the cue, else -1."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2, jnp.int32), jnp.int32(0)

    def step(self, key, state, action):
        cue, age = state
        reward = jnp.where(age == 3, jnp.where(action == cue, 1, -1), 0).astype(jnp.float32)
        return (cue, age + 1), jaxrl.Outcome(reward, age == 3, jnp.array(False))

    def observe(self, state):
        return jnp.where(state[1] == 0, state[0], 2)


@dataclasses.dataclass(frozen=True)
class Dartboard(jaxrl.Env):
    """One step, which pays for a throw near `(0.5, 3)`. The second coordinate is out of reach."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, key):
        return jnp.ones(1, jnp.float32)

    def step(self, key, state, action):
        miss = jnp.sum((action - jnp.array([0.5, 3], jnp.float32)) ** 2)
        return state, jaxrl.Outcome(-miss, jnp.array(True), jnp.array(False))

    def observe(self, state):
        return state


@functools.cache
def _dialled(cls):
    @dataclasses.dataclass(frozen=True)
    class Dialled(cls):
        action_space = spaces.Box(10.0, 30.0, ())

        def step(self, key, state, action):
            return super().step(key, state, 1 + jnp.int32(action > 20))

        def action_mask(self, state):
            return None

    return Dialled


def with_a_dial(env):
    """The two halves of a box stand for the actions 1 and 2."""
    return _dialled(type(env))(**vars(env))


_SIZES = {
    "alphazero": (
        jaxrl.AlphaZero,
        {"rollout_steps": 4, "batch_size": 16, "epochs": 1, "simulations": 2},
    ),
    "dqn": (
        jaxrl.DQN,
        {"capacity": 512, "batch_size": 32, "learning_starts": 16, "target_interval": 40},
    ),
    "ppo": (jaxrl.PPO, {"rollout_steps": 4, "batch_size": 16, "epochs": 1}),
    "pqn": (jaxrl.PQN, {"rollout_steps": 4, "batch_size": 16, "epochs": 1}),
    "sac": (
        jaxrl.SAC,
        {"capacity": 512, "batch_size": 32, "learning_starts": 16, "gradient_steps": 1, "tau": 0.2},
    ),
    "td3": (
        jaxrl.TD3,
        {"capacity": 512, "batch_size": 32, "learning_starts": 16, "gradient_steps": 1, "tau": 0.2},
    ),
    "unreal": (
        jaxrl.UNREAL,
        {"rollout_steps": 4, "memory_size": 8, "capacity": 256, "ready_at": 32, "batch_size": 8},
    ),
}
NAMES = list(_SIZES)
CONTINUOUS = ("sac", "td3")
RECURRENT = {"ppo-gru": "gru", "pqn-lstm": "lstm"}


def small(name, env, network=LINEAR, **options):
    cls, sizes = _SIZES[name.partition("-")[0]]
    if name == "alphazero":
        pytest.importorskip("mctx")  # `make checkup` and `make test-core` go without the extras
    if name in RECURRENT:
        sizes = sizes | {"memory": RECURRENT[name], "memory_size": 8}
    if name in CONTINUOUS and isinstance(env.action_space, spaces.Discrete):
        env = with_a_dial(env)
    shared = {"num_envs": 8, "gamma": 0.9, "learning_rate": 0.05, "learning_rate_decay": 1.0}
    if "optimizer" in options:
        del shared["learning_rate"]
    return cls(env, network, **shared | sizes | options)
