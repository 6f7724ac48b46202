"""Snake."""

from jaxrl.envs.snake.game import Snake
from jaxrl.envs.snake.rules import SnakeState

__all__ = ["Snake", "SnakeState"]
