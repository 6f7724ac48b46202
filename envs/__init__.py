"""The built-in environments. `make("snake", rows=5)` builds one by name."""

from jaxrl.envs.control import Acrobot, CartPole, MountainCar, Pendulum
from jaxrl.envs.registry import make, names
from jaxrl.envs.snake import Snake, SnakeArena

__all__ = ["Acrobot", "CartPole", "MountainCar", "Pendulum", "Snake", "SnakeArena", "make", "names"]
