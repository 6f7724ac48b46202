"""Craftax and Craftax-Classic."""

import dataclasses
import functools
import importlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from craftax.craftax.envs.common import log_achievements_to_info
from craftax.craftax_classic.envs.common import compute_score
from craftax.craftax_env import make_craftax_env_from_name

from jaxrl._checks.fields import INT32_MAX
from jaxrl.core import spaces
from jaxrl.core.env import Outcome
from jaxrl.envs.adapters.adapter import box_like, eagerly
from jaxrl.envs.adapters.base import AdapterState, Loaded, NamedAdapter, Options, ResetShare

_TILE = 16
_RESET_SHARE = 1 / 256  # an untrained player lives for about that many steps


@dataclasses.dataclass(frozen=True)
class CraftaxEnv(NamedAdapter):
    """A game of Craftax.

    Its options are the numbers in its `EnvParams`, and `reset_share`. Reaching `max_timesteps` is a
    truncation. Its totals are the suite's achievements, each 0 or 100. `score` is the published
    one: the geometric mean of their success rates over all episodes. `suite_env` is the pair
    `(env, params)`.
    """

    @classmethod
    def ids(cls) -> list[str]:
        games, views = ("Craftax", "Craftax-Classic"), ("Symbolic", "Pixels")
        return [f"{game}-{view}-v1" for game in games for view in views]

    @classmethod
    def _options(cls, suite_id: str) -> Options:
        params = vars(make_craftax_env_from_name(suite_id, auto_reset=False).default_params)
        plain = {name: (type(x), x) for name, x in params.items() if type(x) in (bool, int, float)}
        return plain | {"reset_share": (ResetShare, _RESET_SHARE)}

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        env = make_craftax_env_from_name(cls.suite_id, auto_reset=False)
        params = env.default_params.replace(
            **{n: x for n, x in options.items() if n != "reset_share"}
        )
        example, _ = jax.eval_shape(lambda key: env.reset_env(key, params), jax.random.PRNGKey(0))
        return Loaded((env, params), box_like(example), spaces.Discrete(env.num_actions))

    @property
    def _is_classic(self) -> bool:
        return "Classic" in self.suite_id

    def suite_reset(self, key: jax.Array) -> AdapterState:
        env, params = self.suite_env
        return AdapterState(env.reset_env(key, params)[1])

    def suite_step(
        self, key: jax.Array, state: AdapterState, action: Any
    ) -> tuple[AdapterState, Outcome]:
        env, params = self.suite_env
        _, inner, reward, done, _ = env.step_env(key, state.inner, action, params)
        terminated = env.is_terminal(inner, params.replace(max_timesteps=INT32_MAX))
        # The step's own are 0 until the suite ends the episode, and a wrapper may end it first.
        totals = (compute_score if self._is_classic else log_achievements_to_info)(inner, True)
        return AdapterState(inner), Outcome(reward, terminated, done, {"totals": totals})

    def overall_totals(self, means: Mapping[str, Any]) -> dict[str, Any]:
        """Crafter's score (Hafner, 2022), from success rates in percent."""
        rates = jnp.array([x for name, x in means.items() if name.startswith("Achievements/")])
        return {"score": jnp.expm1(jnp.log1p(rates).mean())}

    def suite_observe(self, state: AdapterState) -> Any:
        return self.suite_env[0].get_obs(state.inner)

    def render(self, state: AdapterState) -> jax.Array:
        draw = _renderer("craftax_classic" if self._is_classic else "craftax")
        with jax.enable_x64(False):
            return jnp.clip(draw(state.inner), 0, 255).astype(jnp.uint8)


@functools.cache
def _renderer(game: str) -> Any:
    """Making one loads the textures."""
    with eagerly():
        return importlib.import_module(f"craftax.{game}.renderer").make_craftax_pixel_renderer(
            _TILE
        )
