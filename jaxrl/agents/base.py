"""The contract between an agent and the loop that trains it."""

import abc
import dataclasses
from collections.abc import Container, Mapping
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count
from jaxrl._checks.refusals import refuse
from jaxrl._trees import named_leaves
from jaxrl.core import spaces
from jaxrl.core.description import Description, record, static
from jaxrl.core.env import PRIVILEGED, Env
from jaxrl.core.host import HostEnv, require_pure
from jaxrl.core.per_env import per_env
from jaxrl.core.seeds import Seeds
from jaxrl.core.transition import Transition
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.host.accepting import accepted
from jaxrl.networks.modules import as_linen, require_one_input
from jaxrl.networks.normalizer import Normalizer
from jaxrl.networks.privileged import check_critic_only, entry_names, without
from jaxrl.networks.torsos import check_network, default_network
from jaxrl.simulation.monitor import Monitor
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.vector import VectorEnv, VectorState
from jaxrl.statistics.counter import Clock
from jaxrl.statistics.metrics import Metrics
from jaxrl.wrappers import Flatten, Wrapper

Precision = Literal["float32", "highest", "bfloat16"]

DEFAULT_TOTAL_STEPS = 1_000_000


@record
class Weights:
    """All that acting needs."""

    params: Any
    normalizer: Normalizer | None


@record
class AgentState(Weights):
    """What the state of every `Algorithm` holds."""

    optimizer_state: Any
    envs: VectorState
    monitor: Monitor
    key: jax.Array  # key[]: exploration and sampling
    clock: Clock
    # `None` unless the agent is recurrent. A subclass would inherit a plain default as its own.
    carry: Any = per_env(default_factory=lambda: None, kw_only=True)
    # What `init_auxiliary` gave, if anything.
    auxiliary: Any = dataclasses.field(default_factory=lambda: None, kw_only=True)


@dataclasses.dataclass(frozen=True)
class ValueMeaning:
    """The return that an agent's values estimate.

    Attributes:
        gamma: Its discount.
        q_scale: What the rewards in `q_values` were multiplied by. A `value` has their own units.
        clips_rewards: Whether it sums rewards as clipped to ±1.
    """

    gamma: Any
    q_scale: Any = 1.0
    clips_rewards: bool = False


class _Derived(tuple[str, ...]):
    """A default `critic_only`, which a copy of the agent derives again from its own environment."""


@dataclasses.dataclass(frozen=True)
class Agent(Description, abc.ABC):
    """A learning algorithm and its settings. Everything that changes is in its state.

    The state is any pytree of arrays whose structure, shapes and dtypes `step` keeps. On several
    devices, each runs `step` on its share of the fields marked `per_env` and a copy of the rest.

    A log entry holds each metric's mean since the entry before, apart from `latest_metrics`. A run
    has diverged when a metric named `loss` or `..._loss`, or any weight, is not finite.

    Attributes:
        env: One instance. In a game of several players, the agent plays them all. It may also be
            a Gymnasium environment, which is copied, or a Gymnasium vector environment.
        network: A Flax module, of linen or NNX, from one observation to features. It gets floats,
            with `Discrete` entries one-hot, and the agent adds its output layers. By default a
            `CNN` for images and an `MLP` otherwise.
        num_envs: Instances stepped at once.
        use_mask: Whether acting and learning keep to `env.action_mask`.
        normalize_observations: Whether the network sees observations standardised by their running
            mean and variance, and clipped to ±10. Those statistics are part of the policy.
        precision: The type that the network computes in. With `"float32"`, an accelerator rounds
            the inputs of matrix multiplications, as JAX does by default; `"highest"` keeps all
            their bits. Parameters, the optimiser and losses stay float32.
        critic_only: Entries of a dict observation, at any depth, that the policy does not see. A
            critic with a network of its own does. By default `"privileged_state"`, where the
            observation has it; with `()` the policy sees everything.
    """

    env: Env
    network: Any = static(None)
    _: dataclasses.KW_ONLY
    num_envs: Count = static(64)
    use_mask: bool = static(True)
    normalize_observations: bool = static(False)
    precision: Precision = static("float32")
    critic_only: tuple[str, ...] = static(_Derived())

    per_env_paths: ClassVar[Mapping[str, int]] = {}
    """As `per_env`, by dotted path, for a state that is no dataclass: the environments' axis."""

    latest_metrics: ClassVar[tuple[str, ...]] = ("score",)
    """Those of which a log entry holds the last value and not the mean, such as a schedule's."""

    plays_turns: ClassVar[bool] = False
    """Whether it can play a `TurnBasedEnv`, where the next step's value may be an opponent's."""

    def __post_init__(self) -> None:
        is_default = isinstance(self.critic_only, _Derived)
        super().__post_init__()
        object.__setattr__(self, "env", accepted(self.env))
        if isinstance(self.env, HostEnv):
            self._check_host_env()
            self._fit_to(self.env)
        if isinstance(self.env, TurnBasedEnv) and not self.plays_turns:
            raise ValueError(
                f"env is a game of turns, and {type(self).__name__} would take an opponent's value "
                "for its own; self-play takes any such game, and alphazero one for two players "
                "with nothing hidden"
            )
        if self.network is not None:
            object.__setattr__(self, "network", as_linen(self.network))
            require_one_input(self.network)
        if is_default:
            object.__setattr__(self, "critic_only", _default_critic_only(self.env))
        check_critic_only(self.critic_only, self.env.observation_space)
        check_network(self.torso, self.env.observation_space)

    def _check_host_env(self) -> None:
        who = f"{type(self).__name__}, which steps the environments itself,"
        require_pure(self.env, who, "write it on jaxrl.OnPolicy, OffPolicy or Algorithm")

    def _fit_to(self, env: HostEnv) -> None:
        facts = env.host_facts
        if facts.num_envs not in (None, self.num_envs):
            if self.num_envs != type(self).num_envs:
                raise ValueError(
                    f"num_envs must be the {facts.num_envs} of the vector environment, or be left "
                    f"out, got {self.num_envs}"
                )
            object.__setattr__(self, "num_envs", facts.num_envs)
        if facts.choices is not None and not self.use_mask:
            raise ValueError(
                "use_mask must be true where the parts of an action differ in their number of "
                "choices, since a mask rules out those that do not exist"
            )

    @property
    @abc.abstractmethod
    def steps_per_iteration(self) -> int:
        """The environment transitions that one `step` takes."""

    @abc.abstractmethod
    def init(self, key: jax.Array | Seeds, total_steps: int = DEFAULT_TOTAL_STEPS) -> Any:
        """The first state. Schedules run over `total_steps` and then stay at their end.

        Training passes `Seeds`, and a caller may pass one key. `Seeds.of(key)` takes either.
        """

    @abc.abstractmethod
    def step(self, state: Any) -> tuple[Any, Metrics]:
        """One iteration of acting and learning."""

    @abc.abstractmethod
    def act(
        self, weights: Any, key: jax.Array, carry: Any, observation: Any, mask: Any
    ) -> tuple[Any, Any, Any]:
        """The evaluation policy for one instance: the next carry, the action and extras."""

    @property
    def initial_carry(self) -> Any:
        """The carry at an episode's start: `None` unless the agent is recurrent."""
        return None

    def observe_reward(self, carry: Any, reward: jax.Array) -> Any:
        """The carry after the last action has earned `reward`."""
        return carry

    def weights(self, state: Any) -> Any:
        """The part of `state` that `act` needs, which is saved as the policy."""
        return Weights(state.params, state.normalizer if self.normalize_observations else None)

    def with_weights(self, state: Any, weights: Any) -> Any:
        """A first `state` that starts from the `weights` of another, as `init_from` asks.

        By default they go wherever `self.weights` takes them from. An agent whose state has a
        copy of them, such as a target network, overrides it to set that too.
        """
        state = jax.tree.map(jnp.copy, state)  # so that no two leaves are one object
        places, given = jax.tree.leaves(self.weights(state)), jax.tree.leaves(weights)
        new = dict(zip(map(id, places), given, strict=True))
        if not new.keys() <= set(map(id, jax.tree.leaves(state))):
            raise ValueError(
                f"{type(self).__name__}.weights computes its result, so it must have a "
                "with_weights(state, weights) that says where weights go"
            )
        if type(self).with_weights is Agent.with_weights:
            _refuse_stale_copies(self, state, new)
        return jax.tree.map(lambda leaf: new.get(id(leaf), leaf), state)

    def add_recorded(self, state: Any, transitions: Transition) -> Any:
        """`state` with recorded transitions to learn from, as `replay_from` asks."""
        raise ValueError(
            f"{type(self).__name__} has no replay for recorded transitions; DQN, SAC, TD3 and any "
            "other jaxrl.OffPolicy have one"
        )

    @property
    def needs_recorded(self) -> bool:
        """Whether it learns nothing without `add_recorded`."""
        return False

    def check_run(self, total_steps: int) -> None:
        """Raises `ValueError` if a setting would leave its range in a run of that length."""

    @property
    def value_meaning(self) -> ValueMeaning:
        """What the values in the extras of `act` stand for, which a `Planner` must know."""
        raise ValueError(
            f"search needs to know what the values of {type(self).__name__} mean; give it a "
            "property value_meaning that returns jaxrl.agents.ValueMeaning(gamma)"
        )

    def policy(self, state: Any) -> "AgentPolicy":
        """`policy(key, carry, observation, mask) -> (carry, action, extras)`, for evaluation."""
        return AgentPolicy(self, self.weights(state))

    @property
    def split_sizes(self) -> dict[str, int]:
        """The settings that are shared out evenly when a run uses several devices."""
        return {"num_envs": self.num_envs}

    @classmethod
    def default_network(cls, env: Env) -> nn.Module:
        return default_network(env.observation_space)

    @property
    def envs(self) -> PlayerBatch:
        return PlayerBatch(VectorEnv(self.env, self.num_envs))

    @property
    def torso(self) -> nn.Module:
        """`network`, or the default one."""
        torso: nn.Module = self.network or self.default_network(self.env)
        return torso

    @property
    def sees_whole_state(self) -> bool:
        """Whether the policy's observation hides nothing that a search would know."""
        return self.env.fully_observed and not self.critic_only

    def policy_observation(self, observation: Any) -> Any:
        """`observation` without the entries of `critic_only`."""
        return without(observation, self.critic_only)

    def mask(self, mask: Any) -> Any:
        """An action mask as this agent keeps to it: `None` without `use_mask`."""
        return mask if self.use_mask else None

    @property
    def num_actions(self) -> int:
        """Raises `ValueError` unless the action is one `Discrete`."""
        return self.require_discrete_action().n

    def require_discrete_action(self) -> spaces.Discrete:
        """The action space, or a `ValueError` that says which agents could take it."""
        space = self.env.action_space
        if not isinstance(space, spaces.Discrete) or space.shape:
            raise ValueError(
                f"env has the action space {space}, and {type(self).__name__} needs one Discrete "
                f"action; {action_advice(space)}"
            )
        return space


def _refuse_stale_copies(agent: Agent, state: Any, replaced: Container[int]) -> None:
    """A field with the shapes of one that gets new weights, by their `id`, is likely its copy."""

    def shapes(field: Any) -> dict[str, Any]:
        return {path: jnp.shape(leaf) for path, leaf in named_leaves(field).items()}

    def is_replaced(field: Any) -> bool:
        return any(id(leaf) in replaced for leaf in jax.tree.leaves(field))

    fields = jax.tree.leaves_with_path(state, is_leaf=lambda node: node is not state)
    loaded = [shapes(field) for _, field in fields if is_replaced(field)]
    for path, field in fields:
        if not is_replaced(field) and shapes(field) in loaded:
            raise ValueError(
                f"state.{jax.tree_util.keystr(path, simple=True)} has the shapes of the weights, "
                f"so {type(agent).__name__} must have a with_weights(state, weights) that sets it, "
                "as jaxrl.OffPolicy has for its target networks"
            )


def _default_critic_only(env: Env) -> _Derived:
    layer = env
    while isinstance(layer, Wrapper):
        if isinstance(layer, Flatten) and PRIVILEGED in entry_names(layer.env.observation_space):
            refuse(
                f"critic_only cannot keep {PRIVILEGED} from the policy once flatten has joined it "
                "to the rest; drop that wrapper, since networks take dicts, or set critic_only "
                "to [] to let the policy see it"
            )
        layer = layer.env
    return _Derived([PRIVILEGED] if PRIVILEGED in entry_names(env.observation_space) else [])


def action_advice(space: spaces.Space) -> str:
    """What to do about an action space that an agent cannot take."""
    if isinstance(space, spaces.Discrete) or (
        isinstance(space, spaces.Box) and jnp.issubdtype(space.dtype, jnp.floating)
    ):
        return "PPO can take it; " + (
            "DQN and PQN take one Discrete action"
            if isinstance(space, spaces.Discrete)
            else "SAC and TD3 take a Box with finite bounds"
        )
    if isinstance(space, spaces.Box):
        return "declare whole numbers as Discrete(n, shape), and add the lower bound in step"
    return "declare one Discrete(n, shape) or one Box of floats, and split the action in step"


@record
class AgentPolicy:
    """A pure policy. It is a pytree, so it can be passed to `jit` and mapped."""

    agent: Agent
    weights: Any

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
        spaces.require_shape(self.env.observation_space, observation, "observation")
        if mask is None and isinstance(self.env, HostEnv):
            mask = self.env.host_facts.choices
        return self.agent.act(self.weights, key, carry, observation, mask)

    # `jax.jit(policy)` hashes its function, and arrays cannot be hashed.
    __hash__ = object.__hash__
    __eq__ = object.__eq__
