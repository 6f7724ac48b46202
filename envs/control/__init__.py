"""The classic control tasks, with the dynamics and time limits that Gymnasium gives them."""

from jaxrl.envs.control.acrobot import Acrobot, AcrobotState
from jaxrl.envs.control.cartpole import CartPole, CartPoleState
from jaxrl.envs.control.mountain_car import MountainCar, MountainCarState
from jaxrl.envs.control.pendulum import Pendulum, PendulumState

__all__ = [
    "Acrobot",
    "AcrobotState",
    "CartPole",
    "CartPoleState",
    "MountainCar",
    "MountainCarState",
    "Pendulum",
    "PendulumState",
]
