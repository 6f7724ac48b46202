"""The contract of environments that Python steps on the host, such as Gymnasium's."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxrl._checks.fields import build
from jaxrl.core.description import record
from jaxrl.core.env import Env, Outcome

STEP_TIMEOUT = 600.0
"""Seconds, by default."""

HOST_OPERATIONAL_KEYS = ("subprocesses", "step_timeout")
"""The options of every host environment, which change no result."""


@record
class HostState:
    """What an instance has shown of its state."""

    observation: Any
    mask: Any  # bool[actions]; `None` if the environment gives none


@record
class Arrival:
    """What one step of all instances gave. Every leaf has a row for each."""

    successor: HostState  # the true one
    following: HostState  # what is acted on next: after an episode's end, the start of another
    reward: Any  # float32
    task_reward: Any  # float32; `None` unless wrappers change the rewards
    terminated: Any  # bool
    truncated: Any  # bool


@dataclasses.dataclass(frozen=True)
class Facts:
    """What the library must know of a host environment besides its spaces.

    Attributes:
        gives_masks: Whether its states have a mask.
        choices: bool[actions]: those that exist, where the parts of an action differ in number.
        changes_rewards: Whether learning gets other rewards than the task's own.
        stacked_frames: Above 1, the observation is an image whose channels are that many frames,
            oldest first, and an episode starts with copies of its first frame.
        truncates_after: With stacked frames, no episode is truncated in fewer steps.
        episode_limit: The most steps of an episode, or 0 if that is not known.
        eval_episodes: The default for a run's final score.
        draws: Whether it says that it has pictures.
        frame_rate: Steps a second, in a picture.
        num_envs: The one number of instances that it can have, if there is one.
        is_borrowed: Whether its only instances are a caller's, so that none can be opened beside.
    """

    gives_masks: bool = False
    choices: Any = None
    changes_rewards: bool = False
    stacked_frames: int = 1
    truncates_after: int = 1
    episode_limit: int = 0
    eval_episodes: int = 100
    draws: bool = False
    frame_rate: float = 12.5
    num_envs: int | None = None
    is_borrowed: bool = False


class Instances(abc.ABC):
    """Live copies of a host environment. They take and give NumPy arrays, with a row for each.

    Any method may raise `EnvError`, after which only `close` is of use.
    """

    @abc.abstractmethod
    def reset(self, seeds: Sequence[int]) -> HostState:
        """Starts every instance anew. All its later episodes follow from its seed too."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> Arrival:
        """An instance whose episode ends starts the next within this step."""

    @abc.abstractmethod
    def save(self) -> bytes:
        """What `HostEnv.reopen` needs. It is data, never a pickle, and zeros may be added to it."""

    @abc.abstractmethod
    def render(self) -> Sequence[np.ndarray] | None:
        """uint8[height, width, 3] for each instance, or `None` if they draw no pictures."""

    @abc.abstractmethod
    def close(self) -> None:
        """Leaves no process behind. It may be called again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclasses.dataclass(frozen=True)
class HostEnv(Env):
    """An environment that Python steps, between the compiled parts of an agent.

    Agents, runs and evaluations take it like any other. Its `reset` and `step` only have shapes:
    to run or compile them raises `ValueError`.
    """

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """From the keys of a config's `[env]`, which need not be its fields."""
        return build(cls, options)

    @classmethod
    def option_names(cls) -> list[str]:
        """Those keys, as far as they are known beforehand."""
        return [field.name for field in dataclasses.fields(cls)]

    @property
    @abc.abstractmethod
    def host_facts(self) -> Facts:
        """What the library must know of it besides its spaces."""

    @abc.abstractmethod
    def open_instances(
        self, seeds: Sequence[int], *, evaluates: bool = False, renders: bool = False
    ) -> Instances:
        """Makes an instance for each seed. With `evaluates`, one may rest after its episode."""

    @abc.abstractmethod
    def reopen(self, saved: bytes, num_envs: int) -> Instances:
        """Instances as they were at `Instances.save`, or `NotExact`."""

    @abc.abstractmethod
    def as_table(self) -> dict[str, Any]:
        """The `[env]` of a config for it, or a `ValueError` that says how to get one."""

    @abc.abstractmethod
    def to_observation(self, observation: Any) -> Any:
        """What a policy takes, from one observation as the environment gives it."""

    @abc.abstractmethod
    def to_mask(self, info: Any) -> Any:
        """The mask that a policy takes, from the `info` that came with an observation."""

    @abc.abstractmethod
    def to_action(self, action: Any) -> Any:
        """What the environment takes, from one action of a policy."""

    @abc.abstractmethod
    def example_observation(self) -> Any:
        """Zeros, laid out as the environment's own observations are."""

    def blank_state(self) -> HostState:
        """Zeros with the shapes of a state."""
        mask = self._every_choice() if self.host_facts.gives_masks else None
        return HostState(self.observation_space.zeros(), mask)

    def reset(self, key: jax.Array) -> HostState:
        state: HostState = _shapes_only(self.blank_state())
        return state

    def step(self, key: jax.Array, state: HostState, action: Any) -> tuple[HostState, Outcome]:
        outcome = Outcome(jnp.float32(0), jnp.zeros((), bool), jnp.zeros((), bool))
        if self.host_facts.changes_rewards:
            outcome = outcome.with_reward(0)
        return self.reset(key), _shapes_only(outcome)

    def observe(self, state: HostState) -> Any:
        return state.observation

    def action_mask(self, state: HostState) -> jax.Array | None:
        return self._every_choice() if state.mask is None else state.mask

    @property
    def _may_change_rewards(self) -> bool:
        return self.host_facts.changes_rewards

    def _every_choice(self) -> jax.Array | None:
        choices = self.host_facts.choices
        return super().action_mask(None) if choices is None else jnp.asarray(choices)


def require_pure(env: Env, who: str, otherwise: str = "") -> None:
    """Raises `ValueError`, which names `who`, for a host environment."""
    if isinstance(env, HostEnv):
        advice = f"; {otherwise}" if otherwise else ""
        raise ValueError(
            f"{who} needs an environment written in JAX, and {type(env).__name__} is stepped by "
            f"Python{advice}"
        )


def _refuse(*_: Any) -> NoReturn:
    raise ValueError(
        "this environment is stepped by Python, so it has no pure reset and step, and neither has "
        "an agent on it; use jaxrl.run, jaxrl.train and jaxrl.evaluate, outside jit and vmap"
    )


_step_on_host = Primitive("step_on_host")
_step_on_host.def_abstract_eval(lambda: jax.core.ShapedArray((), bool))
_step_on_host.def_impl(_refuse)
mlir.register_lowering(_step_on_host, _refuse)


def _shapes_only(tree: Any) -> Any:
    """`jax.eval_shape` passes through it, which is how replay and the metrics find their shapes."""
    never = _step_on_host.bind()
    return jax.tree.map(lambda leaf: jnp.where(never, leaf, leaf), tree)
