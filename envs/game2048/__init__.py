"""The sliding-tile game 2048."""

from jaxrl.envs.game2048.game import Game2048, Game2048State

__all__ = ["Game2048", "Game2048State"]
