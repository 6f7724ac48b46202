"""What all agents have in common."""

import abc
import dataclasses
from typing import Any

import flax.linen as nn
import jax

from jaxrl.core import spaces
from jaxrl.core.description import Description, record, static
from jaxrl.core.env import Env
from jaxrl.core.fields import Count
from jaxrl.core.metrics import Metrics
from jaxrl.core.seeds import Seeds
from jaxrl.core.transition import Transition
from jaxrl.networks.normalizer import Normalizer
from jaxrl.networks.torsos import default_network
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.vector import VectorEnv

DEFAULT_TOTAL_STEPS = 1_000_000


@record
class Weights:
    """All that acting needs."""

    params: Any
    normalizer: Normalizer | None


@dataclasses.dataclass(frozen=True)
class Agent(Description, abc.ABC):
    """A learning algorithm and its settings. Everything that changes is in its state.

    The state is a pytree with the attributes `params` and `normalizer`.

    Attributes:
        env: One instance. In a game of several players, the agent plays them all.
        network: A Flax module from one observation, as float32 and with `Discrete` entries
            one-hot, to features. The agent adds its output layers. By default a `CNN` for images
            and an `MLP` otherwise.
        num_envs: Instances stepped at once.
        use_mask: Whether acting and learning keep to `env.action_mask`.
        normalize_observations: Whether the network sees observations standardised by their running
            mean and variance, which are then part of the policy.
    """

    env: Env
    network: nn.Module | None = static(None)
    _: dataclasses.KW_ONLY
    num_envs: Count = static(64)
    use_mask: bool = static(True)
    normalize_observations: bool = static(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.env, Env):
            raise ValueError(f"env must be a jaxrl.Env, got {self.env!r}")
        if not isinstance(self.network, nn.Module | None):
            raise ValueError(f"network must be a flax.linen.Module, got {self.network!r}")

    @property
    @abc.abstractmethod
    def steps_per_iteration(self) -> int:
        """The environment transitions that one `step` takes."""

    @abc.abstractmethod
    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> Any:
        """The first state. Schedules run over `total_steps` and then stay at their end."""

    @abc.abstractmethod
    def step(self, state: Any) -> tuple[Any, Metrics]:
        """One iteration of acting and learning."""

    @abc.abstractmethod
    def act(
        self, weights: Weights, key: jax.Array, carry: Any, observation: Any, mask: Any
    ) -> tuple[Any, Any, Any]:
        """The evaluation policy for one instance: the next carry, the action and extras."""

    @property
    def initial_carry(self) -> Any:
        """The carry at an episode's start: `None` unless the agent is recurrent."""
        return None

    def observe_reward(self, carry: Any, reward: jax.Array) -> Any:
        """The carry after the last action has earned `reward`."""
        return carry

    def policy(self, state: Any) -> "AgentPolicy":
        """`policy(key, carry, observation, mask) -> (carry, action, extras)`, for evaluation."""
        return AgentPolicy(self, Weights(state.params, state.normalizer))

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        return default_network(env.observation_space)

    @property
    def torso(self) -> nn.Module:
        """`network`, or else the default."""
        return self.network or self.default_network(self.env)

    @property
    def envs(self) -> PlayerBatch:
        return PlayerBatch(VectorEnv(self.env, self.num_envs))

    def _inputs(self, normalizer: Normalizer | None, observation: Any) -> Any:
        """What the network sees of an observation, or a batch of them."""
        encoded = spaces.encode(self.env.observation_space, observation)
        return encoded if normalizer is None else normalizer(encoded)

    def _example_inputs(self) -> Any:
        return self._inputs(None, self.env.observation_space.zeros())

    def _init_normalizer(self) -> Normalizer | None:
        return Normalizer.empty(self._example_inputs()) if self.normalize_observations else None

    def _update_normalizer(
        self, normalizer: Normalizer | None, observation: Any, transition: Transition
    ) -> Normalizer | None:
        if normalizer is None:
            return None
        return normalizer.update(self._inputs(None, observation), transition.valid)

    def _mask(self, mask: Any) -> Any:
        return mask if self.use_mask else None

    def _require_discrete_actions(self) -> None:
        space = self.env.action_space
        if not isinstance(space, spaces.Discrete) or space.shape:
            agent = type(self).__name__
            raise ValueError(f"env must have one Discrete action for {agent}, got {space}")

    @property
    def _num_actions(self) -> int:
        space = self.env.action_space
        assert isinstance(space, spaces.Discrete)
        return space.n


@record
class AgentPolicy:
    """A pure policy. It is a pytree, so it can be passed to `jit` and mapped."""

    agent: Agent
    weights: Weights

    @property
    def env(self) -> Env:
        """The environment that it was trained in."""
        return self.agent.env

    @property
    def initial_carry(self) -> Any:
        return self.agent.initial_carry

    def observe_reward(self, carry: Any, reward: jax.Array) -> Any:
        return self.agent.observe_reward(carry, reward)

    def __call__(
        self, key: jax.Array, carry: Any, observation: Any, mask: Any = None
    ) -> tuple[Any, Any, Any]:
        return self.agent.act(self.weights, key, carry, observation, mask)

    # `jax.jit(policy)` hashes its function, and arrays cannot be hashed.
    __hash__ = object.__hash__
    __eq__ = object.__eq__
