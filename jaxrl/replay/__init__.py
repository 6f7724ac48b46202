"""Replay buffers over any pytree, as pure functions of a state that lives on the device."""

from jaxrl.replay.env_replay import Batch, EnvReplay
from jaxrl.replay.frames import Frame
from jaxrl.replay.prioritized import Prioritized
from jaxrl.replay.ring import Sample
from jaxrl.replay.uniform import Uniform
from jaxrl.replay.windows import RewardBalanced, Sequence, n_step_transitions

__all__ = [
    "Batch",
    "EnvReplay",
    "Frame",
    "Prioritized",
    "RewardBalanced",
    "Sample",
    "Sequence",
    "Uniform",
    "n_step_transitions",
]
