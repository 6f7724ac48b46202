"""The base of agents that collect, and then learn by gradient descent."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxrl._checks.fields import Fraction, NonNegative, Positive
from jaxrl._checks.refusals import refuse
from jaxrl._checks.shapes import SCALAR, check_shapes
from jaxrl._compute import devices
from jaxrl._compute.hashing import branch, fold
from jaxrl._compute.platforms import sum_of_squares
from jaxrl._compute.scans import scan_packed
from jaxrl._trees import is_known
from jaxrl.agents.base import Agent, AgentState, ValueMeaning
from jaxrl.agents.parts import curriculum as curricula
from jaxrl.agents.parts import scheduling
from jaxrl.agents.parts.gradients import trainable
from jaxrl.agents.parts.model import Model
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.env import MultiPlayerEnv, has_task_reward
from jaxrl.core.host import HostEnv, require_pure
from jaxrl.core.schedules import Schedule
from jaxrl.core.seeds import Seeds, stream
from jaxrl.networks.normalizer import Normalizer
from jaxrl.simulation.host import blank_instances
from jaxrl.simulation.monitor import Monitor, monitored
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import Decision, Step, View, conclude, decide, initial_carry
from jaxrl.statistics.counter import Clock
from jaxrl.statistics.metrics import Metrics, moments_of_each

OptimizerFactory = Callable[[Any], optax.GradientTransformation]

_LEAST_SQUARED_NORM = 1e-24  # at 0, a derivative taken through the clip would be NaN
_RATE_WITHOUT_EFFECT = (
    "learning_rate has no effect beside a whole optimiser; pass a function of the rate, such as "
    "optimizer=optax.adamw"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(Agent):
    """An agent whose `step` collects a rollout and then learns.

    A subclass writes `init`, `explore`, `learn` and `act`. Its state is an `AgentState`, or a
    subclass of that.

    Attributes:
        gamma: The discount.
        learning_rate: The optimiser's, which by default is Adam. Or an Optax schedule of the
            environment steps, as a function or a dict, which then replaces the decay.
        learning_rate_decay: The share of the learning rate that is gone, linearly, by the end of
            the run: 0 keeps it constant and 1 takes it to zero.
        max_grad_norm: Gradients are scaled down to this global norm.
        optimizer: In place of Adam, a function from the learning rate to an Optax optimiser, such
            as `optax.adamw`; or a whole optimiser, beside which `learning_rate` cannot be set. The
            clip and the decay still apply.
        curriculum: What numbers of `env` are in training, by name: a list that is spread evenly
            over the run, a schedule, `{"low": ..., "high": ...}` to draw between two of those, or
            `{"each": numbers}` for instances in turn. An episode keeps the values that it starts
            with, and evaluation uses `env` as it is.
    """

    gamma: Fraction = 0.99
    learning_rate: NonNegative = 1e-3
    learning_rate_decay: Fraction = 0.0
    max_grad_norm: Positive = 10.0
    optimizer: optax.GradientTransformation | OptimizerFactory | None = static(None)
    curriculum: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    schedulable: ClassVar[Mapping[str, str | None]] = {"learning_rate": "learning_rate_decay"}
    """The settings that take a schedule too, each with any linear decay that it replaces.

    A subclass lists only its own. `explore`, `record` and `learn` see them as numbers.
    """

    holds_normalizer: ClassVar[bool] = True
    """Whether a rollout and its updates all see the normaliser as it was before the rollout.

    Probability ratios then start at 1. Otherwise each step sees the latest statistics.
    """

    _learning_branch: ClassVar[int] = 2  # which key of an iteration's three is for learning

    def __post_init__(self) -> None:
        with scheduling.holding_first_values(self):
            super().__post_init__()
        checked = curricula.checked(self.curriculum, self.env, self.num_envs)
        object.__setattr__(self, "curriculum", checked)
        is_whole = isinstance(self.optimizer, optax.GradientTransformation | None)
        if not (is_whole or callable(self.optimizer)):
            raise ValueError(f"optimizer must be an Optax optimiser, got {self.optimizer!r}")
        if isinstance(self.optimizer, optax.GradientTransformation) and self._sets_learning_rate():
            refuse(_RATE_WITHOUT_EFFECT)

    def check_run(self, total_steps: int) -> None:
        scheduling.check_values(self, total_steps)
        curricula.check_values(self.curriculum, self.env, total_steps)

    def at(self, clock: Clock) -> Self:
        """A copy whose schedules and curriculum are held at their values at `clock`."""
        held = {"curriculum": curricula.at(self.curriculum, clock)} if self.curriculum else {}
        return scheduling.unchecked_copy(scheduling.with_values(self, clock), held)

    @property
    def envs(self) -> PlayerBatch:
        return PlayerBatch(curricula.vector_env(self.curriculum, self.env, self.num_envs))

    def _sets_learning_rate(self) -> bool:
        if isinstance(self.learning_rate, Schedule):
            return True
        if is_known(self.learning_rate):
            default = np.float32(type(self).learning_rate)
            return bool(np.any(np.asarray(self.learning_rate, np.float32) != default))
        # In the copy of an agent that was passed to `jit`, every number is traced.
        return is_known(self.learning_rate_decay) or is_known(self.max_grad_norm)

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
    def value_meaning(self) -> ValueMeaning:
        return ValueMeaning(self.gamma)

    def step(self, state: Any) -> tuple[Any, Metrics]:
        state, acting_key, learning_key = self._split_keys(state)
        collected, rollout, acting = self.collect(acting_key, state)
        state, learning = self._learn_from(learning_key, collected, rollout, self._held(state))
        return state, acting | learning

    def collect(self, key: jax.Array, state: Any) -> tuple[Any, Any, Metrics]:
        """Takes `rollout_length` vector steps.

        Returns:
            The state, what `record` kept of each step as `[time, rows]`, and metrics.
        """
        held = self._held(state)

        def take_step(state: Any, key: jax.Array) -> tuple[Any, Any]:
            decision = self._decide(key, state, held)
            envs, moved = self.at(state.clock).envs.advance(state.envs, decision.actions)
            return self._absorb(state, decision, envs, moved, held)

        keys = fold(key, jnp.arange(self.rollout_length))
        state, (rollout, steps) = scan_packed(take_step, state, keys, _successors)
        return self._summarize(state, rollout, steps)

    # `phases` puts the next seven together in another way, for environments on the host.

    def _split_keys(self, state: Any) -> tuple[Any, jax.Array, jax.Array]:
        key, *others = branch(state.key, 3)
        learning_key = others.pop(self._learning_branch - 1)
        return replace(state, key=key), others[0], learning_key

    def _held(self, state: Any) -> Normalizer | None:
        return state.normalizer if self.holds_normalizer else None

    def _decide(self, key: jax.Array, state: Any, held: Normalizer | None) -> Decision:
        acting, now = replace(state, normalizer=held or state.normalizer), self.at(state.clock)

        def choose(key: jax.Array, carry: Any, view: View) -> Any:
            return now._behave(acting, key, carry, replace(view, mask=self.mask(view.mask)))

        keys = fold(key, self.envs.row_ids(state.envs))
        return decide(keys, self.envs, choose, state.envs, state.carry)

    def _absorb(
        self, state: Any, decision: Decision, envs: Any, moved: Any, held: Normalizer | None
    ) -> tuple[Any, Any]:
        carry, step = conclude(self.envs, self, state.carry, decision, moved)
        normalizer = state.normalizer
        if normalizer is not None and not self.needs_recorded:
            encoded = spaces.encode(self.env.observation_space, step.observation)
            normalizer = normalizer.update(encoded, step.valid)
        if not isinstance(self.env, MultiPlayerEnv):
            step = replace(step, valid=None)  # all are, and none need be stored
        clock = state.clock.tick(self.num_envs)
        state = replace(state, envs=envs, clock=clock, carry=carry, normalizer=held or normalizer)
        state, kept, report = self.at(clock)._take_in(state, step)
        return replace(state, normalizer=normalizer), (kept, (monitored(step), report))

    def _summarize(self, state: Any, rollout: Any, steps: Any) -> tuple[Any, Any, Metrics]:
        steps, reports = steps
        monitor, metrics = state.monitor.update(steps, self.env.action_space)
        metrics |= moments_of_each({name: (x, True) for name, x in reports.items()})
        rollout = jax.tree.map(_with_valid, rollout, is_leaf=_is_step)
        return replace(state, monitor=monitor), rollout, metrics

    def _learn_from(
        self, key: jax.Array, state: Any, rollout: Any, held: Normalizer | None
    ) -> tuple[Any, Metrics]:
        seen = replace(state, normalizer=held or state.normalizer)
        now = self.at(state.clock.rewind(self.steps_per_iteration))
        learned, metrics = now.learn(devices.own_key(key), seen, rollout)
        scheduled = {name: getattr(now, name) for name in scheduling.schedules_of(self)}
        metrics = scheduled | curricula.metrics(now.curriculum) | metrics
        return replace(learned, normalizer=state.normalizer), metrics

    def _take_in(self, state: Any, step: Step) -> tuple[Any, Any, dict[str, jax.Array]]:
        """The results of `record`, and scalars to log."""
        return *self.record(state, step), {}

    def _drop_episodes(self, state: Any, rows: jax.Array) -> Any:
        """Updates a subclass's fields where the episodes of `rows`, bool[rows], will not go on."""
        return state

    def _check_host_env(self) -> None:
        for name in ("step", "collect"):
            if getattr(type(self), name) is not getattr(Algorithm, name):
                who = f"{type(self).__name__}, which has its own {name},"
                require_pure(self.env, who, "move that work to explore, record and learn")

    def _behave(self, state: Any, key: jax.Array, carry: Any, view: View) -> tuple[Any, Any, Any]:
        return self.explore(state, key, carry, view)

    def start(
        self, seeds: jax.Array | Seeds, total_steps: int, params: Any, optimizer_state: Any = None
    ) -> AgentState:
        """The first state around `params`, by default with one optimiser for them all."""
        seeds, space = Seeds.of(seeds), self.env.observation_space
        if (auto_reset := self.envs.envs.auto_reset) != "same_step":
            raise ValueError(f'envs must have auto_reset="same_step" to train, got {auto_reset!r}')
        if optimizer_state is None:
            optimizer_state = self.make_optimizer().init(trainable(params))
        example, env_key = spaces.encode(space, space.zeros()), stream(seeds.env, "envs")
        if isinstance(self.env, HostEnv):
            envs = blank_instances(self.env, self.num_envs, env_key)
        else:
            envs = self.envs.reset(env_key)
        return AgentState(
            params=params,
            normalizer=Normalizer.empty(example) if self.normalize_observations else None,
            optimizer_state=optimizer_state,
            envs=envs,
            monitor=Monitor.start(self.envs.num_rows, task_returns=has_task_reward(self.env)),
            key=stream(seeds.agent, "training"),
            clock=Clock.start(total_steps),
            carry=initial_carry(self, self.envs.num_rows),
        )

    def progress_before_rollout(self, state: Any) -> jax.Array:
        """float32[]: in `learn`, the share of the run that was done when the rollout began."""
        progress: jax.Array = state.clock.rewind(self.num_envs * self.rollout_length).progress
        return progress

    def make_model(self, module: Any, *, critic: bool = False, inputs: Sequence[Any] = ()) -> Model:
        """`module` on this environment's observations, in this agent's precision.

        Only a `critic` gets the entries of `critic_only`. `inputs` are examples of what the module
        takes after the observation, such as an action.
        """
        hidden_entries = () if critic else self.critic_only
        return Model(module, self.env.observation_space, self.precision, hidden_entries, inputs)

    def make_optimizer(
        self, progress: ArrayLike = 0.0, learning_rate: ArrayLike | None = None
    ) -> optax.GradientTransformation:
        """The clip, the optimiser and the decay, at `progress` from 0 to 1 through the run.

        Its state does not depend on the arguments. `learning_rate` replaces the agent's.
        """
        rate: Any = self.learning_rate if learning_rate is None else learning_rate
        if isinstance(rate, Schedule):
            if not is_known(progress):
                raise ValueError(
                    "learning_rate is a schedule; in a step of your own, work with "
                    "self.at(state.clock), which holds its value"
                )
            rate = 0.0  # for the optimiser's first state, which does not depend on it
        check_shapes(SCALAR, progress=progress, learning_rate=rate)
        if learning_rate is not None and isinstance(self.optimizer, optax.GradientTransformation):
            raise ValueError(_RATE_WITHOUT_EFFECT)
        chosen = self.optimizer or optax.adam
        optimizer = optax.chain(
            _clip(jnp.float32(self.max_grad_norm)),
            chosen(jnp.float32(rate)) if callable(chosen) else chosen,
            optax.scale(jnp.float32(1 - self.learning_rate_decay * progress)),
        )
        # On one vector Adam takes a few kernels in all. A user's optimiser may need the shapes.
        return _in_32_bits(optimizer if self.optimizer else optax.flatten(optimizer))


def _is_step(node: Any) -> bool:
    return isinstance(node, Step)


def _successors(outputs: Any) -> Any:
    """Few agents read these, since the next step has them unless an episode ended."""
    steps = filter(_is_step, jax.tree.leaves(outputs, is_leaf=_is_step))
    return [(x.next_observation, x.next_action_mask, x.next_snapshot, x.next_carry) for x in steps]


def _with_valid(node: Any) -> Any:
    if _is_step(node) and node.valid is None and node.reward is not None:
        return replace(node, valid=jnp.ones(node.reward.shape, bool))
    return node


def _clip(max_norm: jax.Array) -> optax.GradientTransformation:
    """`optax.clip_by_global_norm` as one factor, where that divides and selects each entry."""

    def clip(gradients: Any, _params: Any) -> Any:
        squared = sum(map(sum_of_squares, jax.tree.leaves(gradients)))
        squared = jnp.maximum(squared, _LEAST_SQUARED_NORM)
        return optax.tree.scale(jnp.minimum(max_norm / jnp.sqrt(squared), 1), gradients)

    return optax.stateless(clip)


def _in_32_bits(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """For weights that no `Model` made. In float16, Adam's second moment and its ε round to 0."""

    def widened(tree: Any) -> Any:
        def widen(leaf: Any) -> Any:
            is_short = jnp.result_type(leaf) in (jnp.bfloat16, jnp.float16)
            return leaf.astype(jnp.float32) if is_short else leaf

        return jax.tree.map(widen, tree)

    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> Any:
        return optimizer.update(widened(gradients), state, widened(params), **extra)

    return optax.GradientTransformationExtraArgs(lambda x: optimizer.init(widened(x)), update)
