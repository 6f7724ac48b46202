"""Replay buffers over any pytree, as pure functions of a state that lives on the device."""

from jaxrl.replay.ring import Sample
from jaxrl.replay.uniform import Uniform

__all__ = ["Sample", "Uniform"]
