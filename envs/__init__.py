"""The built-in environments. `make("snake", rows=5)` builds one by name."""

from jaxrl.envs.adapters.adapter import Adapter
from jaxrl.envs.catch import Catch
from jaxrl.envs.connect_four import ConnectFour
from jaxrl.envs.control import Acrobot, CartPole, MountainCar, Pendulum
from jaxrl.envs.game2048 import Game2048
from jaxrl.envs.maze import Maze
from jaxrl.envs.registry import make, names
from jaxrl.envs.snake import ClassicSnake, Snake, SnakeArena

__all__ = [
    "Acrobot",
    "Adapter",
    "CartPole",
    "Catch",
    "ClassicSnake",
    "ConnectFour",
    "Game2048",
    "Maze",
    "MountainCar",
    "Pendulum",
    "Snake",
    "SnakeArena",
    "make",
    "names",
]
