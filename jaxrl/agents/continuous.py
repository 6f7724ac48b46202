"""What SAC and TD3 share: a bounded box of actions, and critics that value them."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Positive
from jaxrl.agents.base import action_advice
from jaxrl.agents.offpolicy import OffPolicy
from jaxrl.core.env import Env
from jaxrl.networks import MLP
from jaxrl.replay import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousOffPolicy(OffPolicy):
    """An actor and twin critics that learn from replay.

    Attributes:
        gradient_steps: Updates in an iteration. Their targets all use the weights from before it.
        reward_scale: Multiplies rewards for learning, and so Q. Logged returns are not scaled.
    """

    max_grad_norm: Positive = 1000.0
    reward_scale: Positive = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.actions.is_continuous and self.actions.is_bounded):
            space = self.env.action_space
            raise ValueError(
                f"env has the action space {space}, and {type(self).__name__} needs a Box of "
                f"floats with finite bounds; {action_advice(space)}"
            )

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        network = super().default_network(env)
        return MLP((256, 256)) if isinstance(network, MLP) else network

    def _backed_up(self, batch: Batch, next_values: jax.Array) -> jax.Array:
        """The reward and the discounted values, float32[batch, ...], of the successor."""
        future = jnp.where(batch.terminated, 0, batch.discount * next_values.T)
        return (batch.reward * self.reward_scale + future).T


def twin_error(q_values: jax.Array, target: jax.Array) -> jax.Array:
    """float32[]: half the critics' summed squared errors, for `q_values` as [batch, critics]."""
    return 0.5 * jnp.square(q_values - target[:, None]).sum(axis=1).mean()
