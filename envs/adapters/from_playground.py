"""MuJoCo Playground's tasks."""

import dataclasses
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco_playground import dm_control_suite, locomotion, manipulation, registry
from mujoco_playground._src import mjx_env

from jaxrl._checks.fields import Count
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Outcome
from jaxrl.envs.adapters.adapter import space_like
from jaxrl.envs.adapters.base import Loaded, NamedAdapter, Options, ResetShare
from jaxrl.envs.adapters.lean import Reset, Step, lean

_PICTURE = (240, 320, 3)
_POSE = ("qpos", "mocap_pos", "mocap_quat")
# OpenGL's contexts belong to a thread, and JAX calls back from any.
_PAINTER = ThreadPoolExecutor(1)
_OURS = ("reset_share", "derived_fields")


@record
class PlaygroundState:
    inner: Any  # the suite's own state
    steps: jax.Array  # int32[]: the suite's, of which an action takes `action_repeat`
    totals: dict[str, jax.Array]  # the sum of each of the suite's metrics


@dataclasses.dataclass(frozen=True)
class PlaygroundEnv(NamedAdapter):
    """A task of MuJoCo Playground, without the suite's wrappers.

    Its options are the plain entries of the task's config, nested ones as `noise_config__level`,
    `reset_share` and `derived_fields`. Without those fields, `state.inner.data` has `None` for all
    that the next step works out anew. Reaching `episode_length` is a truncation. Its totals are the
    sums of the suite's metrics over an episode. It runs MJX's JAX implementation: Warp's keeps the
    contacts of all instances together, so they could not be reset or saved one by one.
    """

    @classmethod
    def ids(cls) -> list[str]:
        # The registry's own list is fixed at its import, and so lacks a user's tasks.
        return [*dm_control_suite.ALL_ENVS, *locomotion.ALL_ENVS, *manipulation.ALL_ENVS]

    @classmethod
    def _options(cls, suite_id: str) -> Options:
        options = _plain_entries(registry.get_default_config(suite_id).to_dict())
        counts = {name: (Count, options[name][1]) for name in ("episode_length", "action_repeat")}
        # DM Control's episodes all end together, at the time limit. Robots also fall.
        share = 1.0 if suite_id in dm_control_suite.ALL_ENVS else 1 / 16
        own: Options = {"reset_share": (ResetShare, share), "derived_fields": (bool, True)}
        return options | counts | own

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        if cls.suite_id not in dm_control_suite.ALL_ENVS and not mjx_env.MENAGERIE_PATH.exists():
            raise NotImplementedError(
                "it must first download MuJoCo Menagerie's robots from GitHub, into "
                f'{mjx_env.MENAGERIE_PATH}; to do that, run: python -c "from mujoco_playground '
                f"import registry; registry.load('{cls.suite_id}')\""
            )
        given = {name.replace("__", "."): x for name, x in options.items() if name not in _OURS}
        env = registry.load(cls.suite_id, config_overrides=given | {"impl": "jax"})
        reset, _ = _reset_and_step(env, options["derived_fields"])
        example = jax.eval_shape(reset, jax.random.PRNGKey(0)).obs
        return Loaded(env, space_like(example), spaces.Box(-1.0, 1.0, (env.action_size,)))

    def suite_reset(self, key: jax.Array) -> PlaygroundState:
        reset, _ = _reset_and_step(self.suite_env, vars(self)["derived_fields"])
        inner = reset(key)
        totals = {name: jnp.float32(0) for name, x in inner.metrics.items() if not jnp.ndim(x)}
        return PlaygroundState(inner, jnp.int32(0), totals)

    def suite_step(
        self, key: jax.Array, state: PlaygroundState, action: Any
    ) -> tuple[PlaygroundState, Outcome]:
        """The suite draws from a key that it keeps in its state."""
        options = vars(self)
        _, step = _reset_and_step(self.suite_env, options["derived_fields"])

        def repeat(state: PlaygroundState, _: None) -> tuple[PlaygroundState, Any]:
            inner = step(state.inner, action)
            inner = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), inner, state.inner)
            totals = {name: total + inner.metrics[name] for name, total in state.totals.items()}
            return PlaygroundState(inner, state.steps + 1, totals), (inner.reward, inner.done)

        state, (rewards, dones) = jax.lax.scan(repeat, state, length=options["action_repeat"])
        truncated = state.steps >= options["episode_length"]
        return state, Outcome(rewards.sum(), dones.any(), truncated, {"totals": state.totals})

    def suite_observe(self, state: PlaygroundState) -> Any:
        return state.inner.obs

    def render(self, state: PlaygroundState) -> jax.Array:
        """MuJoCo's own picture, if `MUJOCO_GL` names a way to draw without a screen."""
        if os.environ.get("MUJOCO_GL", "").lower() not in ("egl", "osmesa"):
            return super().render(state)

        def paint(*pose: np.ndarray) -> np.ndarray:
            return _PAINTER.submit(_paint, self, *pose).result()

        shape = jax.ShapeDtypeStruct(_PICTURE, jnp.uint8)
        pose = [getattr(state.inner.data, name) for name in _POSE]
        picture: jax.Array = jax.pure_callback(paint, shape, *pose, vmap_method="sequential")
        return picture


@functools.cache
def _reset_and_step(env: Any, derived_fields: bool) -> tuple[Reset, Step]:
    """Each is traced once, since MJX takes many seconds to trace and a run has several programs."""

    def is_wanted(path: str) -> bool:
        return not path.startswith("data.") or path.removeprefix("data.") in _POSE

    if derived_fields:
        return jax.jit(env.reset), jax.jit(env.step)
    return lean(env.reset, env.step, np.zeros(env.action_size, np.float32), is_wanted)


def _plain_entries(config: dict[str, Any], prefix: str = "") -> Options:
    options: Options = {}
    for name, value in config.items():
        if name in ("impl", "vision", "vision_config", "naconmax", "njmax"):  # Warp's
            continue
        if isinstance(value, dict):
            options |= _plain_entries(value, f"{prefix}{name}__")
        elif type(value) in (bool, int, float, str) and name.isidentifier():
            options[prefix + name] = (type(value), value)
    return options


@functools.cache
def _renderer(env: PlaygroundEnv) -> Any:
    return mujoco.Renderer(env.suite_env.mj_model, *_PICTURE[:2])


def _paint(env: PlaygroundEnv, *pose: np.ndarray) -> np.ndarray:
    model, renderer = env.suite_env.mj_model, _renderer(env)
    data = mujoco.MjData(model)
    for name, values in zip(_POSE, pose, strict=True):
        getattr(data, name)[:] = values
    mujoco.mj_forward(model, data)
    renderer.update_scene(data, camera=0 if model.ncam else -1)
    return np.asarray(renderer.render())
