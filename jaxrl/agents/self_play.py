"""Self-play without search, by regularised policy iteration."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, NonNegative
from jaxrl._compute.hashing import branch
from jaxrl.agents.base import AgentState, Weights
from jaxrl.agents.onpolicy import OnPolicy
from jaxrl.agents.parts.averages import masked_mean, masked_means
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.model import over_batch
from jaxrl.agents.parts.random_moves import cut_before_random_moves, sometimes_uniform
from jaxrl.agents.parts.symmetries import under_symmetries
from jaxrl.core.description import static
from jaxrl.core.masks import legal
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.heads import WithHead
from jaxrl.returns import turn_returns
from jaxrl.simulation.rollouts import Step, View
from jaxrl.statistics.metrics import Metrics

_KL_WEIGHT, _KL_WEIGHT_IF_HIDDEN = 0.05, 20.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfPlay(OnPolicy):
    """Plays every seat of a game of turns, without search, so the game may hide cards.

    The network gives a policy π and each move's value Q. It plays, and is fitted to, the policy
    that maximises Q + `entropy_weight` × entropy − `kl_weight` × KL from π. Without the entropy,
    self-play goes round in circles wherever the best play is to mix.

    Evaluation takes that policy's most likely move. Where the game hides something it draws from π,
    since a player who never mixes can be read.

    Attributes:
        entropy_weight: In the units of the rewards. It stays about so far from perfect play.
        entropy_decay: The share of `entropy_weight` that is gone by the end of the run, linearly.
        kl_weight: Higher values take smaller steps. 0 stands for 0.05 where nothing is hidden, and
            else for 20: a policy that moves faster than its values can follow never settles.
        random_moves: The share of moves that are uniform, so that it sees more kinds of position.
            There are none unless the game `is_duel`, since it would learn to expect them of others.
        td_lambda: 0 to bootstrap from the next value, up to 1 for whole returns.
        value_weight: That of Q's mean squared error in the loss.
    """

    gamma: Fraction = 1.0
    learning_rate: NonNegative = 0.004
    learning_rate_decay: Fraction = 1.0
    epochs: Count = static(1)
    entropy_weight: NonNegative = 0.15
    entropy_decay: Fraction = 0.7
    kl_weight: NonNegative = 0.0
    random_moves: Fraction = 0.15
    td_lambda: Fraction = 0.65
    value_weight: NonNegative = 5.0

    plays_turns: ClassVar[bool] = True

    # These are no settings here, since the players would share one memory.
    memory: ClassVar[Any] = "none"  # type: ignore[misc]
    memory_size: ClassVar[int] = 0  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.env, TurnBasedEnv):
            raise ValueError(
                f"env must be a game of turns for {type(self).__name__}, such as connect-four; "
                "DQN, PQN and PPO take one player, or several who move at once"
            )
        self.require_discrete_action()

    @property
    def _game(self) -> TurnBasedEnv:
        assert isinstance(self.env, TurnBasedEnv)
        return self.env

    def networks(self) -> WithHead:
        return WithHead(
            self.torso, nn.Dense(2 * self.num_actions, kernel_init=nn.initializers.zeros)
        )

    def predict(self, weights: Weights, observation: Any, mask: Any) -> tuple[Categorical, Any]:
        """π, and Q as float32[actions], for one observation."""
        logits, q_values = jnp.split(self.model(weights, observation), 2)
        return Categorical.of(logits, self.mask(mask)), q_values

    def improve(
        self, policy: Categorical, q_values: jax.Array, mask: Any, progress: Any = 1.0
    ) -> tuple[Categorical, jax.Array]:
        """The improved policy and its value, at `progress` from 0 to 1 through the run."""
        entropy_weight = self.entropy_weight * (1 - self.entropy_decay * progress)
        usual = _KL_WEIGHT if self.env.fully_observed else _KL_WEIGHT_IF_HIDDEN
        kl_weight = jnp.where(self.kl_weight > 0, jnp.float32(self.kl_weight), jnp.float32(usual))
        scores = q_values + kl_weight * policy.log_probabilities
        better = Categorical.of(scores / (entropy_weight + kl_weight), self.mask(mask))
        return better, jnp.sum(jnp.exp(better.log_probabilities) * q_values)

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: Any
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        policy, q_values = self.predict(weights, observation, mask)
        better, value = self.improve(policy, q_values, mask)
        if self.env.fully_observed:
            best = jnp.max(q_values, where=legal(self.mask(mask), q_values.shape), initial=-jnp.inf)
            return carry, better.mode(), {"logits": better.log_probabilities, "value": best}
        return carry, policy.sample(key), {"logits": policy.log_probabilities, "value": value}

    def explore(
        self, state: AgentState, key: jax.Array, carry: None, view: View
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        coin_key, move_key = branch(key, 2)
        outputs = self.predict(state, view.observation, view.mask)
        better, value = self.improve(*outputs, view.mask, state.clock.progress)
        share = self.random_moves if self._game.is_duel else 0
        action, is_random = sometimes_uniform(coin_key, share, better.sample(move_key), view.mask)
        policy = jnp.exp(better.log_probabilities)
        return carry, action, {"policy": policy, "value": value, "is_random": is_random}

    def targets(self, state: AgentState, rollout: Step) -> tuple[jax.Array, jax.Array]:
        """Each mover's λ-return, and whether the rollout shows it, as `[time, rows]`."""

        def value(observation: Any, mask: Any) -> jax.Array:
            outputs = self.predict(state, observation, mask)
            return self.improve(*outputs, mask, state.clock.progress)[1]

        following = self.next_values(state, rollout, value)
        ends = rollout.terminated, rollout.truncated
        settings = following, self.gamma, cut_before_random_moves(rollout, self.td_lambda)
        return turn_returns(rollout.turn, *ends, *settings, is_duel=self._game.is_duel)

    def loss(self, params: Any, state: AgentState, batch: Any) -> tuple[jax.Array, Report]:
        """Cross-entropy to the improved policy and Q's error, on `(step, (return, is_known))`."""
        (step, (returns, is_known)), weights = batch, Weights(params, state.normalizer)
        policy, q_values = over_batch(self.predict, weights, step.observation, step.action_mask)
        chosen = jnp.sum(q_values * jax.nn.one_hot(step.action, self.num_actions), axis=-1)
        terms = {
            "policy_loss": -jnp.sum(step.extras["policy"] * policy.log_probabilities, axis=-1),
            "entropy": policy.entropy(),
        }
        report = masked_means(terms, None)
        report["value_loss"] = masked_mean(jnp.square(chosen - returns), is_known)
        return report["policy_loss"] + self.value_weight * report["value_loss"], report

    def learn(self, key: jax.Array, state: AgentState, rollout: Step) -> tuple[AgentState, Metrics]:
        image_key, fit_key = branch(key, 2)
        images = under_symmetries(image_key, self.env, rollout)
        return self.fit(fit_key, state, images, self.targets(state, rollout))
