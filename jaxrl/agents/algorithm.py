"""The base of agents that collect, and then learn by gradient descent."""

import abc
import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl.agents.base import Agent, AgentState
from jaxrl.agents.collect import Step, View, collect
from jaxrl.agents.learning import Model, trainable
from jaxrl.core import devices, spaces
from jaxrl.core.description import static
from jaxrl.core.env import has_task_reward
from jaxrl.core.fields import Fraction, NonNegative, Positive
from jaxrl.core.hashing import branch
from jaxrl.core.seeds import Seeds, stream
from jaxrl.core.statistics.counter import Clock
from jaxrl.core.statistics.metrics import Metrics
from jaxrl.networks.normalizer import Normalizer
from jaxrl.simulation.monitor import Monitor
from jaxrl.simulation.rollouts import initial_carry

OptimizerFactory = Callable[[Any], optax.GradientTransformation]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(Agent):
    """An agent whose `step` collects a rollout and then learns.

    A subclass writes `init`, `explore`, `learn` and `act`. Its state is an `AgentState`, or a
    subclass of that.

    Attributes:
        gamma: The discount.
        learning_rate: Adam's.
        learning_rate_decay: The share of the learning rate that is gone, linearly, by the end of
            the run: 0 keeps it constant and 1 takes it to zero.
        max_grad_norm: Gradients are scaled down to this global norm.
        optimizer: In place of Adam, a function from the learning rate to an Optax optimiser, such
            as `optax.adamw`; or a whole optimiser, which replaces `learning_rate` too. The clip
            and the decay still apply.
    """

    gamma: Fraction = 0.99
    learning_rate: NonNegative = 1e-3
    learning_rate_decay: Fraction = 0.0
    max_grad_norm: Positive = 10.0
    optimizer: optax.GradientTransformation | OptimizerFactory | None = static(None)

    holds_normalizer: ClassVar[bool] = False
    """Whether a rollout and its updates all see the normaliser as it was before the rollout."""

    def __post_init__(self) -> None:
        super().__post_init__()
        is_whole = isinstance(self.optimizer, optax.GradientTransformation | None)
        if not (is_whole or callable(self.optimizer)):
            raise ValueError(f"optimizer must be an Optax optimiser, got {self.optimizer!r}")
        rate = self.learning_rate
        is_set = not isinstance(rate, float) or rate != type(self).learning_rate
        if is_set and isinstance(self.optimizer, optax.GradientTransformation):
            warnings.warn(
                "learning_rate is ignored beside a whole optimiser; pass a function of the rate, "
                "such as optimizer=optax.adamw",
                stacklevel=4,
            )

    @abc.abstractmethod
    def explore(self, state: Any, key: jax.Array, carry: Any, view: View) -> tuple[Any, Any, Any]:
        """The training policy for one instance: the next carry, the action and extras."""

    def record(self, state: Any, step: Step) -> tuple[Any, Any]:
        """Follows every vector step. Returns the state, and what `learn` is to get of the step.

        Add to replay here. Keep only what is needed, since all of it is stacked over time.
        """
        return state, replace(step, snapshot=None, next_snapshot=None)

    @abc.abstractmethod
    def learn(self, key: jax.Array, state: Any, rollout: Any) -> tuple[Any, Metrics]:
        """The updates of one iteration. `rollout` is what `record` kept, as `[time, rows]`.

        Each device has its own `key`, as it has its own rows.
        """

    @property
    def rollout_length(self) -> int:
        """Vector steps in an iteration."""
        return 1

    @property
    def steps_per_iteration(self) -> int:
        return self.num_envs * self.rollout_length

    @property
    def split_sizes(self) -> dict[str, int]:
        names = ("num_envs", "batch_size")
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def step(self, state: Any) -> tuple[Any, Metrics]:
        key, acting_key, learning_key = self.step_keys(state)
        collected, rollout, acting = collect(self, acting_key, replace(state, key=key))
        seen = (state if self.holds_normalizer else collected).normalizer
        learning_key = devices.own_key(learning_key)
        state, learning = self.learn(learning_key, replace(collected, normalizer=seen), rollout)
        return replace(state, normalizer=collected.normalizer), acting | learning

    def step_keys(self, state: Any) -> list[jax.Array]:
        """The state's next key, and this iteration's keys for acting and for learning."""
        return branch(state.key, 3)

    def start(
        self, seeds: jax.Array | Seeds, total_steps: int, params: Any, optimizer_state: Any = None
    ) -> AgentState:
        """The first state around `params`, by default with one optimiser for them all."""
        seeds, space = Seeds.of(seeds), self.env.observation_space
        if optimizer_state is None:
            optimizer_state = self.make_optimizer().init(trainable(params))
        example = spaces.encode(space, space.zeros())
        return AgentState(
            params=params,
            normalizer=Normalizer.empty(example) if self.normalize_observations else None,
            optimizer_state=optimizer_state,
            envs=self.envs.reset(stream(seeds.env, "envs")),
            monitor=Monitor.start(self.envs.num_rows, task_returns=has_task_reward(self.env)),
            key=stream(seeds.agent, "training"),
            clock=Clock.start(total_steps),
            carry=initial_carry(self, self.envs.num_rows),
        )

    def progress_before_rollout(self, state: Any) -> jax.Array:
        """float32[]: in `learn`, the share of the run that was done when the rollout began."""
        progress: jax.Array = state.clock.rewind(self.num_envs * self.rollout_length).progress
        return progress

    def make_model(self, module: Any) -> Model:
        """`module` on this environment's observations, in this agent's precision."""
        return Model(module, self.env.observation_space, self.precision)

    def make_optimizer(
        self, progress: ArrayLike = 0.0, learning_rate: ArrayLike | None = None
    ) -> optax.GradientTransformation:
        """The clip, the optimiser and the decay, at `progress` from 0 to 1 through the run.

        Its state does not depend on the arguments. `learning_rate` replaces the agent's.
        """
        rate = jnp.float32(self.learning_rate if learning_rate is None else learning_rate)
        chosen = self.optimizer or optax.adam
        optimizer = optax.chain(
            optax.clip_by_global_norm(jnp.float32(self.max_grad_norm)),
            chosen(rate) if callable(chosen) else chosen,
            optax.scale(jnp.float32(1 - self.learning_rate_decay * progress)),
        )
        # On one vector Adam takes a few kernels in all. A user's optimiser may need the shapes.
        return optimizer if self.optimizer else optax.flatten(optimizer)
