"""Environments built around another. They are pure, they compose, and a config can name them."""

from jaxrl.wrappers.base import Wrapper
from jaxrl.wrappers.dynamics import Randomize, StickyActions, TimeLimit
from jaxrl.wrappers.observations import Flatten, FrameStack, PreviousActionReward
from jaxrl.wrappers.rewards import ClipReward, FinalReward, ScaleReward

WRAPPERS: dict[str, type[Wrapper]] = {
    "clip-reward": ClipReward,
    "final-reward": FinalReward,
    "flatten": Flatten,
    "frame-stack": FrameStack,
    "previous-action-reward": PreviousActionReward,
    "randomize": Randomize,
    "scale-reward": ScaleReward,
    "sticky-actions": StickyActions,
    "time-limit": TimeLimit,
}
"""The wrappers that a config can name."""

__all__ = [
    "WRAPPERS",
    "ClipReward",
    "FinalReward",
    "Flatten",
    "FrameStack",
    "PreviousActionReward",
    "Randomize",
    "ScaleReward",
    "StickyActions",
    "TimeLimit",
    "Wrapper",
]
