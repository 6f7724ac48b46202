"""Small Gymnasium environments. Worker processes import this, so it leaves JAX alone."""

import collections
import os
import random
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Terminates at either end of a line, and is truncated after `limit` steps."""

    def __init__(self, limit: int = 6, wind=0.3, masked=False, continuous=False):
        self.limit, self.wind, self.masked = limit, wind, masked
        self.observation_space = spaces.Box(-9, 9, (2,), np.float64)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)
        self.place, self.steps = 0.0, 0
        self.shown = np.zeros(2)  # one buffer for all observations, as some simulators have

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.wind * self.draw(), 0
        return self.show()

    def step(self, action):
        if self.masked and not self.show()[1]["action_mask"][action]:
            raise ValueError(f"{action} is illegal")
        move = float(action[0]) if np.ndim(action) else int(action) - 1
        self.place, self.steps = self.place + move + self.wind * self.draw(), self.steps + 1
        observation, info = self.show()
        return observation, self.place, abs(self.place) >= 2, self.steps >= self.limit, info

    def draw(self):
        return self.np_random.random()

    def show(self):
        self.shown[:] = self.place, self.steps
        mask = (np.arange(3) != self.steps % 3).astype(np.int8)
        return self.shown, {"action_mask": mask} if self.masked else {}


class OwnGenerator(Walk):
    """Its generator comes from the system's entropy, and `reset` never seeds it."""

    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng()

    def draw(self):
        return self.generator.random()


class NewGenerator(Walk):
    def reset(self, *, seed=None, options=None):
        self.generator = np.random.default_rng(seed)
        return super().reset()

    def draw(self):
        return (self.generator.random() + self.np_random.random()) / 2


class GlobalGenerators(Walk):
    def draw(self):
        return (np.random.normal() + random.random()) / 2


class Curriculum(Walk):
    """It counts its episodes, and that shows only from the 900th on."""

    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        self.wind = 0.3 if self.episodes < 900 else 0.6
        return super().reset(**arguments)


class Recent(Walk):
    """Likewise, from a window of the latest episodes."""

    def __init__(self):
        super().__init__()
        self.recent = collections.deque(maxlen=900)

    def reset(self, **arguments):
        self.recent.append(1)
        self.wind = 0.3 if len(self.recent) < 900 else 0.6
        return super().reset(**arguments)


def normalized():
    """Its rewards are so rare that a short replay shows nothing of their statistics."""
    env = gymnasium.make("FrozenLake-v1", desc=["S" + "F" * 7, *["F" * 8] * 2, "F" * 7 + "G"])
    return gymnasium.wrappers.NormalizeReward(gymnasium.wrappers.TimeLimit(env, 22))


def noisy():
    env = gymnasium.make("MountainCar-v0")
    return gymnasium.wrappers.TransformObservation(env, lambda x: x + np.random.random(), None)


class Unrepeatable(Walk):
    def draw(self):
        return random.SystemRandom().random()


class Faulty(Walk):
    """It fails at its `after`th step, if the file `armed` exists. The first to do so removes it."""

    def __init__(self, fault="raise", after=30, armed=""):
        super().__init__()
        self.fault, self.after, self.armed, self.total = fault, after, armed, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.total += 1
        if self.total != self.after:
            return observation, reward, *rest
        try:
            os.remove(self.armed)  # noqa: PTH107
        except FileNotFoundError:
            return observation, reward, *rest
        if self.fault == "raise":
            raise KeyError("the wheel came off")
        if self.fault == "exit":
            raise SystemExit
        if self.fault == "crash":
            os._exit(9)
        while self.fault == "hang":
            time.sleep(0.05)
        wrong = {
            "nan": (observation * np.nan, reward, *rest),
            "shape": (observation[:1], reward, *rest),
            "reward": (observation, np.inf, *rest),
            "old": (observation, reward, False, {}),
        }
        return wrong[self.fault]


class Echo(gymnasium.Env):
    """Any spaces. It refuses an action outside its own, and keeps what it gave and got."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.2, False, {}


def nested():
    seen = spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(0, 255, (2, 16, 16), np.uint8)])
    return Echo(seen, spaces.MultiDiscrete([2, 4], start=[10, -1]))


class Painted(Walk):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((4, 6, 3), (40 * self.steps, 0, 200), np.uint8)


class Text(Walk):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        assert render_mode in (None, "ansi")


class Blind(Painted):
    def render(self):
        raise RuntimeError("no OpenGL")

    def close(self):
        raise OSError("already gone")


class Optioned(Walk):
    def __init__(self, goal=None, pair: tuple = (), prices: np.ndarray = None, render=False, cap=5):
        super().__init__()
        self.given = goal, pair, prices, render, cap


class Limited(Walk):
    def __init__(self, max_episode_steps=3):
        super().__init__(limit=max_episode_steps, wind=0)


gymnasium.register("Limited-v0", Limited)


def walk(**options):
    return Walk(**options)


def walks(num_envs, mode="NextStep"):
    return gymnasium.vector.SyncVectorEnv([Walk] * num_envs, autoreset_mode=mode)


class Film(gymnasium.Env):
    """Frames of noise, in episodes of any length that are truncated after 5 steps."""

    observation_space, action_space = spaces.Box(0, 255, (16, 16), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.integers(0, 256, (16, 16), np.uint8), {}

    def step(self, action):
        self.steps += 1
        frame = self.np_random.integers(0, 256, (16, 16), np.uint8)
        return frame, float(frame[0, 0]), self.np_random.random() < 0.1, self.steps == 5, {}


class Noting(gymnasium.Wrapper):
    """Appends each call that it gets to `calls`."""

    def __init__(self, env, calls):
        super().__init__(env)
        self.calls = calls

    def reset(self, *, seed=None, options=None):
        self.calls.append(("reset", seed))
        return super().reset(seed=seed)

    def step(self, action):
        self.calls.append(("step", action))
        return super().step(action)
