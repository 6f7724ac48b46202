"""Makes Gymnasium environments. A maker can be sent to a worker process."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import wrappers

from jaxrl.host.hidden_state import layers_of
from jaxrl.host.observations import Unfit

Wrap = Callable[[Any], Any]

_KEEP_REWARDS = (
    gymnasium.ObservationWrapper,
    gymnasium.ActionWrapper,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
    wrappers.FrameStackObservation,
    wrappers.AtariPreprocessing,
)
_SHAPE_REWARDS = (wrappers.ClipReward, wrappers.NormalizeReward)


class TaskRewards(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lies under the wrappers that change rewards, and sums the task's own until they are taken."""

    _sum = 0.0

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._sum += float(np.asarray(outcome[1]).item())
        return outcome

    def take(self) -> float:
        taken, self._sum = self._sum, 0.0
        return taken


@dataclasses.dataclass(frozen=True)
class Maker:
    """Makes one instance.

    Attributes:
        task: Called with `options`. What it gives has the task's own rewards.
        wraps: Applied in order.
        task_is_unwrapped: Whether those lie under all the wrappers of that too.
    """

    task: Callable[..., Any]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wraps: Sequence[Wrap] = ()
    takes_render_mode: bool = False
    task_is_unwrapped: bool = False

    def __call__(self, *, renders: bool = False) -> tuple[Any, TaskRewards | None]:
        drawing = {"render_mode": "rgb_array"} if renders and self.takes_render_mode else {}
        env = task = self.task(**own_copy(self.options), **drawing)
        if not isinstance(env, gymnasium.Env) or isinstance(env, gymnasium.vector.VectorEnv):
            raise Unfit(
                f"it must give one gymnasium.Env, or take num_envs and give a vector environment, "
                f"and it gave a {type(env).__name__}"
            )
        for wrap in self.wraps:
            env = wrap(env)
        return env, _with_task_rewards(env, env.unwrapped if self.task_is_unwrapped else task)


@dataclasses.dataclass(frozen=True)
class VectorMaker:
    """Makes all instances at once.

    Attributes:
        task: Takes their number, a seed, and whether they are to draw.
        is_envpool: EnvPool takes no later seed, and resets and draws in ways of its own.
        clips_rewards: Whether learning gets rewards clipped to ±1.
        is_borrowed: Whether it always gives one object of a caller's, which is never closed.
    """

    task: Callable[[int, int, bool], Any]
    is_envpool: bool = False
    clips_rewards: bool = False
    is_borrowed: bool = False


def takes(function: Callable[..., Any], name: str, *, by_name: bool = False) -> bool:
    parameters = inspect.signature(function).parameters
    is_open = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    return name in parameters or (is_open and not by_name)


def own_copy(value: Any) -> Any:
    """Of its lists and dicts, which one instance may change without the others."""
    if isinstance(value, dict):
        return {key: own_copy(entry) for key, entry in value.items()}
    return list(map(own_copy, value)) if type(value) is list else value


def copy_of(env: Any) -> Any:
    """In a `deepcopy`, a lambda that shapes rewards would still read the original."""
    copied = cloudpickle.loads(cloudpickle.dumps(env))
    copied.unwrapped.spec = env.unwrapped.spec  # Box2D's and MuJoCo's pickles leave it out
    return copied


def registered(spec: Any, **options: Any) -> Any:
    """Every step is checked anyway, so Gymnasium's checker is left out."""
    return gymnasium.make(spec, disable_env_checker=True, **options)


def atari_wraps(settings: Mapping[str, Any], others: Sequence[Wrap]) -> list[Wrap]:
    """The usual preprocessing. `others` come before the stack, which replay takes apart again."""
    first = {name: settings[name] for name in ("noop_max", "frame_skip", "screen_size")}
    wraps: list[Wrap] = [functools.partial(wrappers.AtariPreprocessing, **first), *others]
    if settings["clip_rewards"]:
        wraps.append(functools.partial(wrappers.ClipReward, min_reward=-1, max_reward=1))
    stack = functools.partial(wrappers.FrameStackObservation, stack_size=settings["frame_stack"])
    return [*wraps, stack]


def _with_task_rewards(env: Any, task: Any) -> TaskRewards | None:
    """What `task` gives is the task's own reward, unless it clips or normalises."""
    layers = list(layers_of(env))
    added = layers[: next(n for n, layer in enumerate(layers) if layer is task)]
    changing = [x for x in added if not isinstance(x, _KEEP_REWARDS)]
    changing += [x for x in layers_of(task) if isinstance(x, _SHAPE_REWARDS)]
    if not changing:
        return None
    changing[-1].env = recorder = TaskRewards(changing[-1].env)
    return recorder
