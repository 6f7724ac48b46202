"""Turns what was collected into batches: from replay, or as minibatches of one rollout."""

from jaxrl.agents.experience.minibatches import Minibatches, on_policy
from jaxrl.agents.experience.replay import Batch, Replay

__all__ = ["Batch", "Minibatches", "Replay", "on_policy"]
