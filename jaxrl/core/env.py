"""The environment interface."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import spaces
from jaxrl.core.description import Description, record
from jaxrl.core.drawing import draw_observation

PRIVILEGED = "privileged_state"  # the entry of an observation for a critic, as Playground names it

# As we, gymnax, Gymnasium, Jumanji, Playground and Craftax name them.
LIMIT_NAMES = (
    "max_steps",
    "max_steps_in_episode",
    "max_episode_steps",
    "time_limit",
    "move_limit",
    "episode_length",
    "max_timesteps",
)


@record
class Outcome:
    """What one step yields besides the next state.

    Three entries of `info` mean something to training. Each number in the dict `info["totals"]` is
    logged at an episode's end as `episode_<name>`, and in evaluations as `eval_<name>_mean`.
    A total that only some episodes have, such as the time to a goal, has a bool[] of the same name
    in `info["totals_valid"]`. `info["score"]` is logged as a moving mean.

    An environment that never truncates can say so with `numpy.False_`, which saves agents work.
    """

    reward: jax.Array  # float32[]
    terminated: jax.Array  # bool[]: the task is over, and the future is worth nothing
    truncated: jax.Array  # bool[]: cut short, so learners bootstrap from the final observation
    info: dict[str, Any] = dataclasses.field(default_factory=dict)

    def with_reward(self, reward: Any) -> "Outcome":
        """With another reward to learn from, and the task's own kept as `info["task_reward"]`.

        A wrapper that shapes rewards calls it, so that runs report the task's own return too.
        """
        info = {"task_reward": jnp.asarray(self.reward, jnp.float32)} | self.info
        return dataclasses.replace(self, reward=jnp.asarray(reward, jnp.float32), info=info)


@dataclasses.dataclass(frozen=True)
class Env(Description, abc.ABC):
    """One instance of an environment, as pure functions of a state, which is any pytree.

    Subclass it as a frozen dataclass and write `reset`, `step`, `observe` and the two spaces.
    Fields are pytree leaves unless they are marked with `jaxrl.static()`.

    Two class attributes help the terminal. `controls` maps `"up"`, `"down"`, `"left"` and `"right"`
    to actions, and `tile_size` is the side in pixels of a cell, if `render` draws a grid.

    If `reset` costs more than a step, give the class an attribute `reset_share`; see `VectorEnv`.
    """

    controls: ClassVar[Mapping[str, int]] = {}
    tile_size: ClassVar[int | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        members = {"fully_observed", "reset", "step", "observe"}
        latest = next(vars(base) for base in cls.__mro__ if members & vars(base).keys())
        if "fully_observed" not in latest:
            cls.fully_observed = False  # type: ignore[method-assign,assignment]

    @property
    @abc.abstractmethod
    def observation_space(self) -> spaces.Space:
        """The space of `observe`'s results."""

    @property
    @abc.abstractmethod
    def action_space(self) -> spaces.Space:
        """The space of `step`'s actions."""

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> Any:
        """Draws the first state of an episode."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Outcome]:
        """Takes one step. It never resets: after an episode's end, the state is the final one."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """What the agent sees, from the state and the options alone. Images are channels-last."""

    def action_mask(self, state: Any) -> jax.Array | None:
        """bool[actions]: the legal actions. `None` unless the action space is `Discrete`."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return jnp.ones((*space.shape, space.n), bool)
        return None

    def render(self, state: Any) -> jax.Array:
        """uint8[height, width, 3]: a picture of `state`.

        By default it is the observation's largest image: grey, RGB, or planes with a colour each.
        Without one, each number is a tile, from blue (negative) through black to yellow (positive).
        """
        return draw_observation(self.observation_space, self.observe(state))

    @property
    def fully_observed(self) -> bool:
        """Whether an observation shows all that rewards, terminations and later states depend on.

        A search steps the state, so its scores are marked unless this is true. A count of steps
        that only truncates need not be shown. A subclass that overrides `reset`, `step` or
        `observe` must say so anew, since it may hide something.
        """
        return False

    def overall_totals(self, means: Mapping[str, Any]) -> dict[str, Any]:
        """Figures of many episodes together, from the mean of each of `info["totals"]` over them.

        `means` may hold other entries too. The figures are reported like the totals' means, and
        replace any of the same name. Write it in JAX.
        """
        return {}

    @property
    def unwrapped(self) -> "Env":
        """The environment under all wrappers."""
        return self

    @property
    def _may_change_rewards(self) -> bool:
        return self.unwrapped is not self


@dataclasses.dataclass(frozen=True)
class MultiPlayerEnv(Env):
    """A game whose players act at once.

    The two spaces describe one player. Observations, masks, actions, rewards and both flags carry a
    leading axis of `num_players`, which is padded: `active` says whose entries count. A player's
    last step sets its `terminated` or `truncated`, also when it is the game that ends.
    """

    @property
    @abc.abstractmethod
    def num_players(self) -> int:
        """The most players that one game holds."""

    @abc.abstractmethod
    def active(self, state: Any) -> jax.Array:
        """bool[players]: who acts in `state`. The others' actions are ignored."""

    def game_over(self, state: Any) -> jax.Array:
        """bool[]: whether the game has ended. By default, when nobody is active."""
        return ~jnp.any(self.active(state))

    @property
    def shared_action_space(self) -> spaces.Space | None:
        """Action fields that belong to the game and not to a player, if there are any.

        With them, `step` takes `{"players": ..., "shared": ...}`.
        """
        return None

    @property
    def joint_action_space(self) -> spaces.Space:
        """The space of the action that `step` takes."""
        players = self.action_space.batched(self.num_players)
        shared = self.shared_action_space
        return players if shared is None else spaces.Dict(players=players, shared=shared)

    def action_mask(self, state: Any) -> jax.Array | None:
        """bool[players, actions], or `None` unless the action space is `Discrete`."""
        mask = super().action_mask(state)
        return None if mask is None else jnp.broadcast_to(mask, (self.num_players, *mask.shape))

    def render(self, state: Any) -> jax.Array:
        """uint8[height, width, 3]: by default, the first player's observation."""
        return draw_observation(self.observation_space, self.observe_player(state, jnp.int32(0)))

    def observe_player(self, state: Any, player: jax.Array) -> Any:
        """One player's part of `observe`. Override it where one part is cheaper than all."""
        return jax.tree.map(lambda leaf: leaf[player], self.observe(state))


def reset_share(env: Env) -> float | None:
    """That of `env`, or else of an environment that it wraps."""
    share: float | None = getattr(env, "reset_share", None)
    inner = getattr(env, "env", None)
    return reset_share(inner) if share is None and isinstance(inner, Env) else share


def episode_limits(env: Env) -> list[Any]:
    """The limits on an episode's steps that `env`, and those that it wraps, have as options."""
    limits = [getattr(env, name, None) for name in LIMIT_NAMES]
    inner = getattr(env, "env", None)
    return [x for x in limits if is_count(x)] + (
        episode_limits(inner) if isinstance(inner, Env) else []
    )


def is_count(value: Any) -> bool:
    """Whether `value` is one integer, traced or not."""
    is_number = isinstance(value, int | np.integer | np.ndarray | jax.Array)
    return (
        is_number and jnp.ndim(value) == 0 and jnp.issubdtype(jnp.result_type(value), jnp.integer)
    )


def may_truncate(env: Env) -> bool:
    """False only for a one-player environment whose `step` gives a constant `truncated=False`."""
    if isinstance(env, MultiPlayerEnv):
        return True
    truncated = _traced_outcome(env).truncated
    return not isinstance(truncated, bool | np.bool) or bool(truncated)


def has_task_reward(env: Env) -> bool:
    """Whether `env` wraps a task whose own reward it changes."""
    return env._may_change_rewards and "task_reward" in _traced_outcome(env).info


def total_names(env: Env) -> list[str]:
    """The keys of `info["totals"]`."""
    return sorted(_traced_outcome(env).info.get("totals", {}))


def with_overall_totals(env: Env, entry: Mapping[str, Any], pattern: str) -> dict[str, Any]:
    """A log entry with `env.overall_totals`. `pattern`, such as `"episode_{}"`, names a mean."""
    prefix, suffix = pattern.split("{}")
    means = {
        name.removeprefix(prefix).removesuffix(suffix): value
        for name, value in entry.items()
        if name.startswith(prefix) and name.endswith(suffix)
    }
    overall = env.overall_totals(means)
    return {**entry, **{pattern.format(name): value for name, value in overall.items()}}


def _traced_outcome(env: Env) -> Outcome:
    """Of which only the structure and the constants can be read."""
    outcomes = []

    def step(env: Env) -> None:
        key = jax.random.key(0)
        state = env.reset(jax.random.clone(key))
        space = env.joint_action_space if isinstance(env, MultiPlayerEnv) else env.action_space
        outcomes.append(env.step(key, state, space.zeros())[1])

    # The options are traced too, so that the answer holds for all their values.
    jax.eval_shape(step, env)
    return outcomes[0]
