"""Running normalisation of rewards, for agents that learn from fresh rollouts."""

import jax
import jax.numpy as jnp

from jaxrl._compute.platforms import running_sums
from jaxrl.core.description import record
from jaxrl.core.per_env import per_env
from jaxrl.simulation.rollouts import Step
from jaxrl.simulation.statistics import is_valid
from jaxrl.statistics.moments import Moments, merge_devices

_CLIP = 10.0
_VARIANCE_FLOOR = 1e-8


@record
class RewardNormalizer:
    """Divides rewards by the deviation of the discounted sums of each episode's rewards so far."""

    sums: jax.Array = per_env()  # float32[rows]
    moments: Moments

    @staticmethod
    def empty(rows: int) -> "RewardNormalizer":
        return RewardNormalizer(jnp.zeros(rows, jnp.float32), Moments.empty())

    def dropping(self, rows: jax.Array) -> "RewardNormalizer":
        """Without the sums of the episodes in `rows`, bool[rows]."""
        return RewardNormalizer(jnp.where(rows, 0, self.sums), self.moments)

    def __call__(self, rollout: Step, gamma: float) -> tuple["RewardNormalizer", jax.Array]:
        """The normaliser after a rollout, and its rewards as scaled and clipped to ±10."""
        kept = jnp.where(rollout.done, 0, jnp.float32(gamma))
        first = rollout.reward.at[0].add(self.sums)
        sums = running_sums(first, jnp.concatenate([jnp.zeros_like(kept[:1]), kept[:-1]]))
        moments = self.moments.merge(merge_devices(Moments.of(sums, is_valid(rollout))))
        gain = jax.lax.rsqrt(jnp.nan_to_num(moments.variance) + _VARIANCE_FLOOR)
        rewards = jnp.clip(rollout.reward * gain, -_CLIP, _CLIP)
        return RewardNormalizer(kept[-1] * sums[-1], moments), rewards
