"""The built-in environments. `make("snake", rows=5)` builds one by name."""

from jaxrl.envs.registry import make, names
from jaxrl.envs.snake import Snake, SnakeArena

__all__ = ["Snake", "SnakeArena", "make", "names"]
