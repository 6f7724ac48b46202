"""The base of agents that learn from each fresh rollout."""

import abc
import dataclasses
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax

from jaxrl._checks.fields import Count
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState
from jaxrl.agents.networked import Networked
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.memory import Memory
from jaxrl.agents.parts.minibatches import Minibatches, on_policy
from jaxrl.core.description import static
from jaxrl.core.env import MultiPlayerEnv
from jaxrl.core.seeds import Seeds, stream
from jaxrl.simulation.rollouts import Step
from jaxrl.statistics.metrics import Metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicy(Networked):
    """The base of agents that learn from each fresh rollout, in shuffled minibatches.

    A subclass writes `networks`, `explore`, `act`, `targets` and `loss`. One optimiser trains all
    its networks.

    Attributes:
        rollout_steps: Vector steps in an iteration.
        epochs: Passes over each rollout.
        batch_size: Transitions in each update. It must divide the rollout.
        memory: `"gru"` or `"lstm"` puts that cell after `network`. Or a cell of your own, as a
            `flax.linen.RNNCellBase` or its `package.module:Class`. A minibatch is then whole
            sequences of `rollout_steps`, which is as far back as a gradient reaches.
        memory_size: The cell's width.
    """

    rollout_steps: Count = static(32)
    epochs: Count = static(4)
    batch_size: Count = static(256)
    memory: Any = static("none")
    memory_size: Count = static(64)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_minibatches()

    @abc.abstractmethod
    def targets(self, state: Any, rollout: Step) -> Any:
        """What `loss` needs beside each step, such as its return: any pytree of `[time, rows]`."""

    @abc.abstractmethod
    def loss(self, params: Any, state: Any, batch: tuple[Step, Any]) -> tuple[jax.Array, Report]:
        """A mean or float[batch], and a dict of scalars to log, for `(steps, their targets)`.

        `steps.valid` marks those who were playing. It is `None` with one player, where all were.
        """

    @property
    def cell(self) -> Any:
        """The one that `memory` names, or `None`. Pass it to the network, such as a `WithHead`."""
        return Memory.cell(self.memory, self.memory_size)

    @property
    def recall(self) -> Memory:
        """Runs the cell: `step` in acting, and `replay` on a minibatch."""
        return Memory(self.model)

    @property
    def initial_carry(self) -> Any:
        return None if self.cell is None else self.recall.initial_carry

    @property
    def rollout_length(self) -> int:
        return self.rollout_steps

    @property
    def minibatches(self) -> Minibatches:
        size = self.envs.num_rows * self.rollout_steps
        length = 1 if self.cell is None else self.rollout_steps
        return Minibatches(size, self.batch_size, self.epochs, length)

    @property
    def split_sizes(self) -> dict[str, int]:
        return {"num_envs": self.num_envs} | self.minibatches.split_sizes

    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> AgentState:
        seeds = Seeds.of(key)
        return self.start(seeds, total_steps, self.init_params(stream(seeds.agent, "network")))

    def init_params(self, key: jax.Array) -> Any:
        if self.cell is not None and not Memory.has_cell(self.networks()):
            raise ValueError(
                f"memory has no effect, because the network of {type(self).__name__} has no cell; "
                "let networks() return one jaxrl.networks.WithHead(self.torso, head, self.cell)"
            )
        return super().init_params(key)

    def record(self, state: Any, step: Step) -> tuple[Any, Step]:
        return state, on_policy(self, step)

    def learn(self, key: jax.Array, state: Any, rollout: Step) -> tuple[Any, Metrics]:
        return self.fit(key, state, rollout, self.targets(state, rollout))

    def fit(
        self,
        key: jax.Array,
        state: Any,
        rollout: Step,
        targets: Any,
        stop: Callable[[Report], jax.Array] | None = None,
    ) -> tuple[Any, Metrics]:
        """The epochs of gradient steps on `loss`. `stop` is as in `Minibatches.fit`."""
        if not isinstance(self.env, MultiPlayerEnv):  # counting would cost each update a message
            rollout = replace(rollout, valid=None)
        optimizer = self.make_optimizer(self.progress_before_rollout(state))
        return self.minibatches.fit(key, state, self.loss, optimizer, (rollout, targets), stop)

    def next_values(
        self, state: Any, rollout: Step, value: Callable[[Any, Any], jax.Array]
    ) -> jax.Array:
        """float32[time, rows]: the value of each step's true successor, unless it terminated.

        Most are the next step's `extras["value"]`, which `explore` must give. `value(observation,
        mask)` gives the others, from what the model takes as one observation.
        """

        def remembering(observation: Any, mask: Any, carry: Any = None) -> jax.Array:
            if self.cell is not None:
                _, observation = self.recall.step(state, carry, observation)
            return value(observation, mask)

        return self.minibatches.successor_values(self, state, remembering, rollout)

    def _to_learn_from(self, state: Any, step: Step) -> Step:
        if not self._changes_rewards:
            return step
        return replace(step, reward=self._learning_rewards(state, step))

    def _init_model(self, key: jax.Array) -> Any:
        return self.recall.init(key)

    def _check_minibatches(self) -> Minibatches:
        """Making them raises `ValueError` for a size that does not divide."""
        return self.minibatches
