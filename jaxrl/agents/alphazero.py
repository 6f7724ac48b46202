"""AlphaZero with Gumbel search (Danihelka and others, 2022), for one player."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Fraction, NonNegative, Positive
from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, Weights
from jaxrl.agents.collect import Step, View
from jaxrl.agents.experience import Minibatches, on_policy
from jaxrl.agents.learning import Model, Report, masked_mean, over_batch
from jaxrl.agents.search import Search
from jaxrl.core.description import static
from jaxrl.core.seeds import Seeds, stream
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.heads import ActorCritic
from jaxrl.returns import lambda_returns
from jaxrl.statistics.metrics import Metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlphaZero(Algorithm):
    """Searches before each move, and fits a policy and a value to what the search finds.

    The environment is its own model. Steps inside a search are not counted as steps. Evaluation
    takes the network's most likely action; `Planner` searches there too. Training needs the
    `search` extra.

    Unless it `sees_whole_state`, the returns of training are earned with more than the observations
    show, and its metrics are marked with `hidden_state`.

    Attributes:
        simulations: Moves tried before each real one.
        draws: Outcomes of each that are averaged, where the environment is random.
        rollout_steps: Vector steps in an iteration.
        epochs: Passes over each rollout.
        batch_size: Transitions in each update. It must divide the rollout.
        td_lambda: 0 to bootstrap from the next search's value, up to 1 for whole returns.
        value_weight: That of the value's mean squared error in the loss.
        reward_scale: Multiplies rewards for learning. Logged returns are not scaled.
    """

    learning_rate_decay: Fraction = 0.95
    simulations: Count = static(8)
    draws: Count = static(1)
    rollout_steps: Count = static(16)
    epochs: Count = static(2)
    batch_size: Count = static(256)
    td_lambda: Fraction = 0.6
    value_weight: NonNegative = 1.0
    reward_scale: Positive = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.num_actions, self.minibatches  # each raises for settings that it cannot take
        Search.check(self.env, type(self).__name__)

    @property
    def rollout_length(self) -> int:
        return self.rollout_steps

    @property
    def minibatches(self) -> Minibatches:
        return Minibatches(self.steps_per_iteration, self.batch_size, self.epochs)

    @property
    def model(self) -> Model:
        return self.make_model(ActorCritic(self.torso, self.num_actions, False, True, (), ()))

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> AgentState:
        seeds = Seeds.of(key)
        return self.start(seeds, total_steps, self.model.init(stream(seeds.agent, "network")))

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
        def appraise(_carry: None, observation: Any, mask: Any) -> tuple[jax.Array, jax.Array]:
            prior, value = self.predict(state, observation, mask)
            return prior.log_probabilities, value

        settings = self.gamma, self.simulations, self.draws, self.reward_scale, self.use_mask
        search = Search(self.envs.env_of(view.row), appraise, *settings)
        plan = search(key, view.env_state, noise=1.0)
        return carry, plan.action, {"policy": plan.probabilities, "value": plan.value}

    def record(self, state: AgentState, step: Step) -> tuple[AgentState, Step]:
        return state, on_policy(self, step)

    def loss(self, params: Any, state: AgentState, batch: Any) -> tuple[jax.Array, Report]:
        """Cross-entropy to the search's policy and a value's error, on `(step, return)`."""
        (step, returns), weights = batch, Weights(params, state.normalizer)
        prior, values = over_batch(self.predict, weights, step.observation, step.action_mask)
        terms = {
            "policy_loss": -jnp.sum(step.extras["policy"] * prior.log_probabilities, axis=-1),
            "value_loss": jnp.square(values - returns),
            "entropy": prior.entropy(),
        }
        report = {name: masked_mean(term, None) for name, term in terms.items()}
        return report["policy_loss"] + self.value_weight * report["value_loss"], report

    def learn(self, key: jax.Array, state: AgentState, rollout: Step) -> tuple[AgentState, Metrics]:
        def value(observation: Any, mask: Any) -> Any:
            return self.predict(state, observation, mask)[1]

        returns = lambda_returns(
            rollout.reward * self.reward_scale,
            rollout.terminated,
            rollout.truncated,
            self.minibatches.successor_values(self, state, value, rollout),
            self.gamma,
            self.td_lambda,
        )
        optimizer = self.make_optimizer(self.progress_before_rollout(state))
        state, metrics = self.minibatches.fit(key, state, self.loss, optimizer, (rollout, returns))
        if not self.sees_whole_state:
            metrics["hidden_state"] = jnp.float32(1)
        return state, metrics
