"""What `OffPolicy` and `OnPolicy` share: networks that an author declares, and hooks."""

import abc
import collections
import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_alike, check_shapes
from jaxrl._compute import devices
from jaxrl._compute.hashing import fold
from jaxrl._trees import strengthen
from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.base import AgentState, ValueMeaning
from jaxrl.agents.parts.gradients import Report
from jaxrl.agents.parts.model import Model
from jaxrl.core.seeds import Seeds, stream
from jaxrl.core.transition import Transition
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.networks.actions import PolicyActions
from jaxrl.simulation.rollouts import Step

Network = nn.Module | Model
"""A module stands for `self.make_model(module)`."""

_HOOKS = ("learning_reward", "init_auxiliary", "learn_auxiliary", "prepare")
_AUXILIARY_STREAM = 2**30  # far from the three that an iteration branches off the same key


def _refuse_hidden_hooks(cls: type) -> None:
    """In `class Mine(DQN, Bonus)` the base's own hooks come first, and Bonus's would never run."""
    for late in cls.__mro__[cls.__mro__.index(Networked) + 1 :]:
        own = [name for name in _HOOKS if name in vars(late)]
        if hooks := [name for name in own if getattr(cls, name) is not getattr(late, name)]:
            raise ValueError(
                f"{late.__name__}.{hooks[0]} would never run; write {late.__name__} first among "
                f"the bases of {cls.__name__}"
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Networked(Algorithm):
    def __post_init__(self) -> None:
        super().__post_init__()
        _refuse_hidden_hooks(type(self))
        if self._changes_rewards and isinstance(self.env, TurnBasedEnv):
            raise ValueError(
                "learning_reward has one reward to change, and a game of turns several"
            )

    @abc.abstractmethod
    def networks(self) -> Network | Mapping[str, Network | ArrayLike]:
        """One network, which is then `self.model`, or a dict of them, which is `self.models`.

        `state.params` are the one's variables, or a dict with the same keys. Each network has
        weights of its own, also in its `self.torso`. A number or an array in the dict is learned.
        """

    @property
    def model(self) -> Model:
        """The one network: `self.model(weights, observation)`."""
        network = self.networks()
        if isinstance(network, Mapping):
            raise ValueError(f"{type(self).__name__} has several networks; use self.models[name]")
        return self._as_model(network)

    @property
    def models(self) -> dict[str, Model]:
        """Those of a dict of networks: `self.models["actor"](weights, observation)`."""
        networks = self.networks()
        if not isinstance(networks, Mapping):
            raise ValueError(f"{type(self).__name__} has one network; use self.model")
        return {
            name: dataclasses.replace(self._as_model(network), name=name)
            for name, network in networks.items()
            if not isinstance(network, jax.Array | np.ndarray | numbers.Real)
        }

    @property
    def actions(self) -> PolicyActions:
        """Converts between the environment's actions and a network's, which lie within ±1."""
        return PolicyActions(self.env.action_space)

    def init_params(self, key: jax.Array) -> Any:
        """The first `state.params`."""
        networks = self.networks()
        if not isinstance(networks, Mapping):
            with _refusing_tied_torsos("the network", self.torso):
                return self._init_model(key)
        models = self.models
        params = {x: jnp.asarray(networks[x], jnp.float32) for x in networks if x not in models}
        for name, model in models.items():
            with _refusing_tied_torsos(name, self.torso):
                params[name] = model.init(stream(key, name) if len(models) > 1 else key)
        return params

    def learning_reward(self, state: Any, step: Transition) -> jax.Array:
        """float32[]: what to learn from in place of one step's reward, such as that plus a bonus.

        Logged returns stay the task's. `step` has both observations, the action, the reward and the
        two flags. An `OffPolicy` asks whenever it replays a step, so a bonus is never stale, and an
        `OnPolicy` as the step is taken. Start from `super()`, and such hooks compose.
        """
        return step.reward

    def init_auxiliary(self, key: jax.Array) -> dict[str, Any]:
        """The first `state.auxiliary`: whatever else is learned, under names of your choice.

        Add to the dict of `super()`. It is saved with the run, and is no part of the policy. Each
        device has a copy, apart from the fields of a record that are marked `per_env`.
        """
        return {}

    def learn_auxiliary(
        self, key: jax.Array, state: Any, steps: Transition
    ) -> tuple[dict[str, Any], Report]:
        """The next `state.auxiliary` and scalars to log, after each vector step, `[rows]`.

        Add to both dicts of `super()`. A device has only its own rows, so learn by `gradient_step`
        and `masked_mean`, which keep the copies equal.
        """
        return state.auxiliary or {}, {}

    def start(
        self, seeds: jax.Array | Seeds, total_steps: int, params: Any, optimizer_state: Any = None
    ) -> AgentState:
        state = super().start(seeds, total_steps, params, optimizer_state)
        auxiliary = self.init_auxiliary(stream(Seeds.of(seeds).agent, "auxiliary"))
        if not isinstance(auxiliary, dict):
            raise ValueError(f"init_auxiliary must return a dict, got {type(auxiliary).__name__}")
        return dataclasses.replace(state, auxiliary=strengthen(auxiliary) or None)

    @property
    def value_meaning(self) -> ValueMeaning:
        if self._changes_rewards:
            raise ValueError("search needs values of the task's rewards, not of learning_reward")
        return super().value_meaning

    @property
    def _changes_rewards(self) -> bool:
        return type(self).learning_reward is not Networked.learning_reward

    @property
    def _learns_auxiliary(self) -> bool:
        return type(self).learn_auxiliary is not Networked.learn_auxiliary

    def _learning_rewards(self, state: Any, steps: Transition) -> jax.Array:
        """Of transitions with any leading axes. Both bases show the hook the same fields."""

        def one(step: Transition) -> jax.Array:
            reward = self.learning_reward(state, step)
            check_shapes(SCALAR, learning_reward=reward)
            return jax.lax.stop_gradient(jnp.asarray(reward, jnp.float32))

        mapped: Callable[[Transition], jax.Array] = one
        for _ in steps.reward.shape:
            mapped = jax.vmap(mapped)
        outcome = steps.reward, steps.terminated, steps.truncated
        return mapped(Transition(steps.observation, steps.action, *outcome, steps.next_observation))

    def _take_in(self, state: Any, step: Step) -> tuple[Any, Any, Report]:
        state, kept = self.record(state, self._to_learn_from(state, step))
        if not self._learns_auxiliary:
            return state, kept, {}
        key = devices.own_key(fold(fold(state.key, _AUXILIARY_STREAM), state.clock.steps.low))
        auxiliary, report = self.learn_auxiliary(key, state, step.as_transition())
        check_alike("the result of learn_auxiliary", auxiliary or None, state.auxiliary)
        check_shapes(SCALAR, **report)
        return dataclasses.replace(state, auxiliary=auxiliary or None), kept, strengthen(report)

    def _to_learn_from(self, state: Any, step: Step) -> Step:
        return step

    def _init_model(self, key: jax.Array) -> Any:
        return self.model.init(key)

    def _as_model(self, network: Any) -> Model:
        return network if isinstance(network, Model) else self.make_model(network)


@contextlib.contextmanager
def _refusing_tied_torsos(name: str, torso: nn.Module) -> Iterator[None]:
    """Flax shares a module's weights between its calls, which would make twin critics one."""
    calls: collections.Counter[Any] = collections.Counter()

    def count(call: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
        if type(context.module) is type(torso) and context.method_name == "__call__":
            calls[context.module.scope] += 1
            if calls[context.module.scope] > 1:
                raise ValueError(
                    f"networks: {name} calls one torso twice, and both calls would have the same "
                    "weights; for independent copies, such as twin critics, use "
                    "jaxrl.networks.Ensemble, and to share on purpose, call it once under jax.vmap"
                )
        return call(*arguments, **options)

    with nn.intercept_methods(count):
        yield
