"""Snake."""

from jaxrl.envs.snake.arena import SnakeArena
from jaxrl.envs.snake.classic import ClassicSnake
from jaxrl.envs.snake.classic_state import ClassicSnakeState
from jaxrl.envs.snake.game import Snake
from jaxrl.envs.snake.rules import SnakeState

__all__ = ["ClassicSnake", "ClassicSnakeState", "Snake", "SnakeArena", "SnakeState"]
