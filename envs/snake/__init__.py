"""Snake."""

from jaxrl.envs.snake.arena import SnakeArena
from jaxrl.envs.snake.game import Snake
from jaxrl.envs.snake.rules import SnakeState

__all__ = ["Snake", "SnakeArena", "SnakeState"]
