"""The base of agents that learn from replay."""

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._checks.fields import Count, Fraction, Natural, check
from jaxrl._checks.refusals import refuse
from jaxrl._compute.hashing import branch, hash_fractions
from jaxrl._compute.platforms import only_if
from jaxrl._trees import is_known, select
from jaxrl.agents.base import DEFAULT_TOTAL_STEPS, AgentState, Weights
from jaxrl.agents.networked import Networked
from jaxrl.agents.parts.gradients import BatchLoss, Learner, on_batch, trainable, update_target
from jaxrl.agents.parts.replay import Replay, rekeyed
from jaxrl.agents.parts.scheduling import value_at
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env
from jaxrl.core.per_env import per_env
from jaxrl.core.schedules import Schedule, is_schedule
from jaxrl.core.seeds import Seeds, stream
from jaxrl.core.transition import Transition
from jaxrl.replay import Batch, Uniform
from jaxrl.replay.storage import StorageMode
from jaxrl.simulation.rollouts import Step, View, random_policy
from jaxrl.statistics.metrics import Metrics

Learners = list[Learner]
"""One for each of an agent's updates."""


@record
class OffPolicyState(AgentState):
    """The state of an `OffPolicy`."""

    target_params: Any
    replay: Any = per_env(axis=1)

    @property
    def target_weights(self) -> Weights:
        """What the target networks run with."""
        return Weights(self.target_params, self.normalizer)


@dataclasses.dataclass(frozen=True)
class Update:
    """A gradient step that an `OffPolicy` takes on each batch, with an optimiser state of its own.

    Attributes:
        network: The one that it trains, by its key in `networks()`, or `None` for all together.
        loss: `(params, state, batch) -> (value, report)`. `params` are all the networks', as the
            updates before left them. The value is a mean, or float[batch], and is logged as
            `<network>_loss`. The report is a dict, whose scalars are logged too.
        every: It is taken on one batch in so many, as a delayed policy update is.
        learning_rate: In place of the agent's: a number, or a schedule of the environment steps.
    """

    network: str | None
    loss: BatchLoss
    every: Any = 1
    learning_rate: Any = None

    def __post_init__(self) -> None:
        if is_known(self.every):
            check("every", Count, self.every)
        if is_schedule(rate := self.learning_rate):
            object.__setattr__(self, "learning_rate", Schedule.of("learning_rate", rate))

    def part_of(self, tree: Any) -> Any:
        """Its network's part of parameters or of an optimiser state."""
        return tree if self.network is None else tree[self.network]

    def with_part(self, tree: Any, part: Any) -> Any:
        return part if self.network is None else {**tree, self.network: part}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicy(Networked):
    """The base of agents that learn from replay. It has their warm-up and their target networks.

    A subclass writes `networks`, `explore`, `act` and `updates`. An iteration is `train_frequency`
    vector steps, then `gradient_steps` batches of updates, and then one move of the targets.

    Attributes:
        capacity: Transitions kept in replay, rounded down to whole vector steps.
        learning_starts: Actions are uniform up to this step, and updates begin after it.
        batch_size: Transitions in each update.
        train_frequency: Vector steps in an iteration.
        gradient_steps: Batches in an iteration. The target networks hold still during them.
        tau: How far the target networks move towards the online ones, for each batch.
        n_step: Rewards summed in a target before it bootstraps, never across the end of an episode.
        storage: Whether replay keeps `"states"`, and observes them when it samples, or
            `"observations"`. Both learn the same; `"auto"` takes the smaller. `"transitions"`
            keeps observations with their successors, as recorded ones need.
        offline: Whether it learns from recorded transitions alone, and from its first iteration.
            The instances then play only for the log, and their steps still measure the run.
    """

    capacity: Count = static(1_000_000)
    learning_starts: Natural = 5_000
    batch_size: Count = static(256)
    train_frequency: Count = static(1)
    gradient_steps: Count = static(4)
    tau: Fraction = 0.01
    n_step: Count = static(1)
    storage: StorageMode = static("auto")
    offline: bool = static(False)

    holds_normalizer: ClassVar[bool] = False

    explores_warm_up: ClassVar[bool] = False
    """Whether `explore` chooses the actions of the warm-up too, which are otherwise uniform."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_known(self.tau) and np.any(np.asarray(self.tau) == 0):
            refuse("tau must be above 0, or the target network would keep its first weights")
        if self.offline and self._learns_auxiliary:
            raise ValueError("offline must be false with learn_auxiliary, which learns from play")
        self._check_replay()

    @abc.abstractmethod
    def updates(self) -> Sequence[Update]:
        """The gradient steps on each batch, in order. A network that has none keeps its weights."""

    def prepare(self, state: Any, batch: Batch) -> Batch:
        """Changes transitions as they are replayed, such as their rewards or their goals.

        It gets several batches as one, which is faster, and the state from before all of them.
        `self.replay.ahead` reads later steps of their episodes. `learning_reward` follows it.
        """
        return batch

    def targets(self, state: Any, batch: Batch) -> Any:
        """Any pytree of `[batch, ...]`, which the losses get as `batch.target`.

        It follows `prepare`, and likewise gets several batches as one.
        """
        return None

    def move_targets(self, state: Any) -> Any:
        """Follows an iteration's updates."""
        tau = 1 - (1 - self.tau) ** self.gradient_steps
        return replace(state, target_params=update_target(state.params, state.target_params, tau))

    @property
    def buffer(self) -> Uniform:
        """Any buffer of `jaxrl.replay`, or your own, whose `num_envs` is `envs.num_rows`."""
        return Uniform(self.capacity, self.envs.num_rows)

    @property
    def stored_extras(self) -> Any:
        """An example of the extras of `explore`, if replay is to keep them as `batch.extras`.

        `explore` then chooses the actions of the warm-up too, so that its extras are theirs.
        """
        return None

    @property
    def replay(self) -> Replay:
        return Replay(
            self,
            self.buffer,
            batch_size=self.batch_size,
            gamma=self.gamma,
            gradient_steps=self.gradient_steps,
            learning_starts=0 if self.offline else self.learning_starts,
            n_step=self.n_step,
            storage="transitions" if self.offline else self.storage,
            # A hook may read the successor of a termination, which no target does.
            true_successors=self._changes_rewards or type(self).prepare is not OffPolicy.prepare,
        )

    @property
    def rollout_length(self) -> int:
        return self.train_frequency

    @property
    def split_sizes(self) -> dict[str, int]:
        return {"num_envs": self.num_envs, "batch_size": self.batch_size}

    def init(
        self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS
    ) -> OffPolicyState:
        seeds = Seeds.of(key)
        params = self.init_params(stream(seeds.agent, "network"))
        optimizer_state: Any = {}
        for update in self._checked_updates():
            optimizer = self.make_optimizer(0.0, update.learning_rate)
            own = optimizer.init(trainable(update.part_of(params)))
            optimizer_state = update.with_part(optimizer_state, own)
        return OffPolicyState(
            **vars(self.start(seeds, total_steps, params, optimizer_state)),
            target_params=jax.tree.map(jnp.copy, params),  # donation needs its own buffers
            replay=self.replay.init(self.stored_extras),
        )

    def with_weights(self, state: Any, weights: Any) -> Any:
        state = super().with_weights(state, weights)
        return replace(state, target_params=jax.tree.map(jnp.copy, state.params))

    def add_recorded(self, state: Any, transitions: Transition) -> Any:
        """`state` with many transitions in its replay, and in its normaliser.

        It needs `offline` or `storage="transitions"`. Training goes on from the result, as
        `jaxrl.train(key, agent, total_steps, state=state)`.

        Args:
            transitions: `[steps]`, or `[time, instances]` as `jaxrl.rollout` gives them. `n_step`
                never crosses an episode's end, or a gap between two of them.

        Raises:
            ValueError: They do not fit the spaces or `capacity`, or lack the environment's masks.
        """
        if self.stored_extras is not None:
            raise ValueError("recorded transitions have none of the agent's stored_extras")
        state = self.replay.add_recorded(state, transitions)
        has_masks = type(self.env.unwrapped).action_mask is not Env.action_mask
        lacks_them = transitions.next_action_mask is None and not self.actions.is_continuous
        if self.use_mask and has_masks and lacks_them:
            raise ValueError(
                "next_action_mask is needed, since env may rule actions out; record it, or set "
                "use_mask to false"
            )
        if state.normalizer is None:
            return state
        seen = spaces.encode(self.env.observation_space, transitions.observation)
        everywhere = jnp.ones(jnp.shape(transitions.reward), bool)
        valid = everywhere if transitions.valid is None else jnp.asarray(transitions.valid, bool)
        return replace(state, normalizer=state.normalizer.update(seen, valid))

    @property
    def needs_recorded(self) -> bool:
        return self.offline

    def is_warming_up(self, state: Any) -> jax.Array:
        """bool[]: whether the next step is one of the first `learning_starts`."""
        is_early: jax.Array = state.clock.steps.clipped() < jnp.uint32(self.learning_starts)
        return jnp.zeros_like(is_early) if self.offline else is_early

    def record(self, state: Any, step: Step) -> tuple[Any, None]:
        if self.offline:
            return state, None
        extras = None if self.stored_extras is None else step.extras
        return self.replay.add(state, step, extras), None

    def learn(self, key: jax.Array, state: Any, rollout: None) -> tuple[Any, Metrics]:
        updates = self.updates()

        def take_all(carry: tuple[Learners, jax.Array], batch: Batch) -> tuple[Any, Any]:
            learners, count = carry
            reports: dict[str, Any] = {}
            for index, update in enumerate(updates):
                params = _params_of(state, updates, learners)
                own_batch = rekeyed(batch, index) if len(updates) > 1 else batch
                learner, report = self._take(
                    update, learners[index], params, state, own_batch, count
                )
                learners = [*learners[:index], learner, *learners[index + 1 :]]
                if repeated := reports.keys() & report.keys():
                    raise ValueError(
                        f"updates: two of them report {min(repeated)!r}; give each its own name"
                    )
                reports |= report
            return (learners, count + 1), reports

        first = [
            Learner.of(x.part_of(state.params), x.part_of(state.optimizer_state)) for x in updates
        ]
        # The count only paces delayed updates, so it may wrap.
        count = state.clock.steps.low // self.steps_per_iteration * self.gradient_steps
        hooks = (functools.partial(hook, state) for hook in (self._prepared, self.targets))
        after, (learners, _), metrics = self.replay.scan(
            key, state, take_all, (first, count), *hooks
        )
        optimizer_state = state.optimizer_state
        for update, learner in zip(updates, learners, strict=True):
            optimizer_state = update.with_part(optimizer_state, learner.optimizer_state)
        params = _params_of(state, updates, learners)
        after = replace(after, params=params, optimizer_state=optimizer_state)
        return self.move_targets(after), metrics

    def _prepared(self, state: Any, batch: Batch) -> Batch:
        batch = self.prepare(state, batch)
        if not self._changes_rewards:
            return batch
        if self.n_step == 1:
            return replace(batch, reward=self._learning_rewards(state, batch))
        # The hook sees single steps, so each one's change is added to the batch's discounted sum.
        offsets = jnp.arange(self.n_step)
        steps = jax.vmap(lambda offset: self.replay.ahead(state, batch, offset))(offsets)
        changes = self._learning_rewards(state, steps) - steps.reward
        counts = offsets[:, None] < self.replay.steps_left(state, batch, self.n_step)
        discounted = jnp.where(counts, jnp.float32(self.gamma) ** offsets[:, None] * changes, 0)
        return replace(batch, reward=batch.reward + discounted.sum(axis=0))

    def _take(
        self, update: Update, learner: Learner, params: Any, state: Any, batch: Batch, count: Any
    ) -> tuple[Learner, dict[str, Any]]:
        """One update on one batch, if the `count` of batches so far makes it due."""
        decayed = 0.0 if isinstance(update.learning_rate, Schedule) else state.clock.progress
        rate = value_at(update.learning_rate, state.clock.rewind(self.steps_per_iteration))
        optimizer = self.make_optimizer(decayed, rate)

        def loss(own: Any, state: Any, batch: Batch) -> Any:
            return update.loss(update.with_part(params, own), state, batch)

        def step(learner: Learner) -> tuple[Learner, dict[str, Any]]:
            learner, report = learner.step(on_batch(loss, state, batch), optimizer)
            if update.network is not None:
                report[f"{update.network}_loss"] = report.pop("loss")
            return learner, report

        if isinstance(update.every, int) and update.every == 1:
            return step(learner)
        is_due = count % jnp.maximum(update.every, 1).astype(jnp.uint32) == 0
        learner, report = only_if(is_due, step, learner)
        return learner, {name: (x, is_due) for name, x in report.items() if x.ndim == 0}

    def _behave(self, state: Any, key: jax.Array, carry: Any, view: View) -> tuple[Any, Any, Any]:
        if self.explores_warm_up or self.stored_extras is not None:
            return self.explore(state, key, carry, view)
        policy_key, uniform_key = branch(key, 2)
        carry, action, extras = self.explore(state, policy_key, carry, view)
        space = self.env.action_space
        if self.actions.is_continuous and self.actions.is_bounded:
            [fractions] = hash_fractions(uniform_key, 1, (self.actions.num_outputs,))
            uniform = self.actions.to_env(2 * fractions - 1)
        else:
            _, uniform, _ = random_policy(space)(uniform_key, None, None, view.mask)
        return (
            carry,
            select(self.is_warming_up(state), uniform, space.cast(action, "action")),
            extras,
        )

    def _drop_episodes(self, state: Any, rows: jax.Array) -> Any:
        ring = state.replay.ring.break_off(rows, keep=True)  # a host's successors are all stored
        return replace(state, replay=replace(state.replay, ring=ring))

    def _check_replay(self) -> Replay:
        """Making one raises `ValueError` for sizes that do not fit together."""
        return self.replay

    def _checked_updates(self) -> Sequence[Update]:
        updates, networks = self.updates(), self.networks()
        names = [update.network for update in updates]
        known = list(networks) if isinstance(networks, Mapping) else []
        if names != [None] and not (names and len(set(names) & set(known)) == len(names)):
            raise ValueError(
                f"updates must train all networks together, as one Update(None, loss), or each of "
                f"{known} at most once, got {names}"
            )
        return updates


def _params_of(state: Any, updates: Sequence[Update], learners: Learners) -> Any:
    params = state.params
    for update, learner in zip(updates, learners, strict=True):
        params = update.with_part(params, learner.params)
    return params
