"""AlphaZero with Gumbel search (Danihelka and others, 2022), for one player or two."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, NonNegative, Positive
from jaxrl._compute.hashing import fold
from jaxrl.agents.base import AgentState, Weights
from jaxrl.agents.onpolicy import OnPolicy
from jaxrl.agents.parts.averages import masked_means
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.model import over_batch
from jaxrl.agents.parts.random_moves import cut_before_random_moves, sometimes_uniform
from jaxrl.agents.parts.search import Search
from jaxrl.agents.parts.symmetries import under_symmetries
from jaxrl.core.description import static
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.heads import ActorCritic
from jaxrl.returns import lambda_returns, turn_returns
from jaxrl.simulation.rollouts import Step, View
from jaxrl.statistics.metrics import Metrics

_SYMMETRY_STREAM, _RANDOM_MOVE_STREAM = 2**30, 2**30 + 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlphaZero(OnPolicy):
    """Searches before each move, and fits a policy and a value to what the search finds.

    The environment is its own model. Steps inside a search are not counted as steps. Evaluation
    takes the network's most likely action; `Planner` searches there too. Training needs the
    `search` extra. In a game of turns it plays both seats, and uses the game's symmetries.

    Unless it `sees_whole_state`, the returns of training are earned with more than the observations
    show, and its metrics are marked with `hidden_state`.

    Attributes:
        simulations: Moves tried before each real one.
        draws: Outcomes of each that are averaged, where the environment is random.
        td_lambda: 0 to bootstrap from the next search's value, up to 1 for whole returns.
        value_weight: That of the value's mean squared error in the loss.
        reward_scale: Multiplies rewards for learning. Logged returns are not scaled.
        random_moves: In a game of turns, the share of moves that are uniform, so that it sees more
            kinds of position.
    """

    learning_rate_decay: Fraction = 0.95
    simulations: Count = static(8)
    draws: Count = static(1)
    rollout_steps: Count = static(16)
    epochs: Count = static(2)
    td_lambda: Fraction = 0.6
    value_weight: NonNegative = 1.0
    reward_scale: Positive = 1.0
    random_moves: Fraction = 0.15

    plays_turns: ClassVar[bool] = True

    # These are no settings here, since a search is given the whole state.
    memory: ClassVar[Any] = "none"  # type: ignore[misc]
    memory_size: ClassVar[int] = 0  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_discrete_action()
        Search.check(self.env, type(self).__name__)

    def networks(self) -> ActorCritic:
        return ActorCritic(self.torso, self.num_actions, gaussian=False, shared=True)

    def predict(self, weights: Weights, observation: Any, mask: Any) -> tuple[Categorical, Any]:
        """The prior and the value, for one observation."""
        logits, _, value = self.model(weights, observation)
        return Categorical.of(logits, self.mask(mask)), value

    def act(
        self, weights: Weights, key: jax.Array, carry: None, observation: Any, mask: Any
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        prior, value = self.predict(weights, observation, mask)
        extras = {"logits": prior.log_probabilities, "value": value / self.reward_scale}
        return carry, prior.mode(), extras

    def explore(
        self, state: AgentState, key: jax.Array, carry: None, view: View
    ) -> tuple[None, jax.Array, dict[str, jax.Array]]:
        def evaluate(_carry: None, observation: Any, mask: Any) -> tuple[jax.Array, jax.Array]:
            prior, value = self.predict(state, observation, mask)
            return prior.log_probabilities, value

        settings = self.gamma, self.simulations, self.draws, self.reward_scale, self.use_mask
        search = Search(self.envs.env_of(view.row), evaluate, *settings)
        plan = search(key, view.env_state, noise=1.0)
        action, extras = plan.action, {"policy": plan.probabilities, "value": plan.value}
        if isinstance(self.env, TurnBasedEnv):
            action, extras["is_random"] = sometimes_uniform(
                fold(key, _RANDOM_MOVE_STREAM), self.random_moves, action, view.mask
            )
        return carry, action, extras

    def targets(self, state: AgentState, rollout: Step) -> jax.Array:
        """float32[time, rows]: λ-returns of the searches' values."""
        following = self.next_values(state, rollout, lambda *seen: self.predict(state, *seen)[1])
        rewards, ends = rollout.reward * self.reward_scale, (rollout.terminated, rollout.truncated)
        if rollout.turn is None:
            return lambda_returns(rewards, *ends, following, self.gamma, self.td_lambda)
        settings = following, self.gamma, cut_before_random_moves(rollout, self.td_lambda)
        turns = dataclasses.replace(rollout.turn, rewards=rollout.turn.rewards * self.reward_scale)
        returns = turn_returns(turns, *ends, *settings, is_duel=True)[0]
        # What a random move led to says nothing of the position's value.
        return jnp.where(rollout.extras["is_random"], rollout.extras["value"], returns)

    def loss(self, params: Any, state: AgentState, batch: Any) -> tuple[jax.Array, Report]:
        """Cross-entropy to the search's policy and a value's error, on `(step, return)`."""
        (step, returns), weights = batch, Weights(params, state.normalizer)
        prior, values = over_batch(self.predict, weights, step.observation, step.action_mask)
        terms = {
            "policy_loss": -jnp.sum(step.extras["policy"] * prior.log_probabilities, axis=-1),
            "value_loss": jnp.square(values - returns),
            "entropy": prior.entropy(),
        }
        report = masked_means(terms, None)
        return report["policy_loss"] + self.value_weight * report["value_loss"], report

    def learn(self, key: jax.Array, state: AgentState, rollout: Step) -> tuple[AgentState, Metrics]:
        images = under_symmetries(fold(key, _SYMMETRY_STREAM), self.env, rollout)
        state, metrics = self.fit(key, state, images, self.targets(state, rollout))
        if not self.sees_whole_state:
            metrics["hidden_state"] = jnp.float32(1)
        return state, metrics
