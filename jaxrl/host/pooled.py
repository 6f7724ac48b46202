"""EnvPool's tasks for one player, in its synchronous mode."""

import dataclasses
import difflib
from typing import Any

import envpool

from jaxrl._checks.fields import INT32_MAX
from jaxrl._checks.names import match_name
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.host import Facts
from jaxrl.host.makers import VectorMaker
from jaxrl.host.named import Named, specialize
from jaxrl.host.options import Option
from jaxrl.host.registered import for_atari

# The last three would make an episode, or its score, something else than the game's.
_OURS_TO_SET = (
    *("batch_size", "max_num_players", "base_path", "seed", "env_seed", "gym_reset_return_info"),
    *("task", "reward_clip", "episodic_life", "zero_discount_on_life_loss"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pooled(Named):
    """A task of EnvPool. Its options are those of EnvPool's config."""

    def _maker(self) -> VectorMaker:
        if self.wrappers:
            raise ValueError("wrappers cannot be put on EnvPool; use its options, or gymnasium/ID")
        task, options = type(self)._source, dict(self.options)
        if self.max_episode_steps is not None:
            options["max_episode_steps"] = self.max_episode_steps or INT32_MAX

        def make(num_envs: int, seed: int, renders: bool) -> Any:
            drawing = {"render_mode": "rgb_array"} if renders else {}
            return envpool.make_gymnasium(task, num_envs=num_envs, seed=seed, **options, **drawing)

        return VectorMaker(make, is_envpool=True)

    def _amend(self, facts: Facts, space: spaces.Space) -> Facts:
        limit = self.max_episode_steps
        if limit is None:
            limit = envpool.make_spec(type(self)._source).config.max_episode_steps
        return dataclasses.replace(facts, episode_limit=0 if limit == INT32_MAX else limit)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PooledAtari(Pooled):
    """An Atari game of EnvPool, with its preprocessing.

    Attributes:
        clip_rewards: Whether learning gets rewards clipped to ±1. Scores are the game's own.
    """

    clip_rewards: bool = static(True)

    def _maker(self) -> VectorMaker:
        return dataclasses.replace(super()._maker(), clips_rewards=self.clip_rewards)

    def _amend(self, facts: Facts, space: spaces.Space) -> Facts:
        facts = super()._amend(facts, space)
        frames, limit = self._option("stack_num"), facts.episode_limit
        frames = frames if self._option("gray_scale") else 1
        return for_atari(facts, space, frames, self._option("frame_skip"), limit, limit)


def resolve(name: str, given: str) -> tuple[str, type[Named]]:
    tasks = envpool.list_all_envs()
    task = next((x for x in tasks if x == given), None) or match_name(given, tasks)
    if task is None:
        nearest = difflib.get_close_matches(given, tasks, n=3)
        hint = (
            f"did you mean {' or '.join(nearest)}?"
            if nearest
            else "envpool.list_all_envs() has all"
        )
        raise ValueError(f"name {name!r} is not in EnvPool; {hint}")
    config = envpool.make_spec(task).config._asdict()
    if config["max_num_players"] > 1:
        raise ValueError(f"name {name!r} is not supported: it has several players")
    options = {k: Option(x, type(x).__name__) for k, x in config.items() if k not in _OURS_TO_SET}
    base = PooledAtari if config.keys() >= {"episodic_life", "noop_max"} else Pooled
    return (full := f"envpool/{task}"), specialize(base, full, task, options, takes_any=False)
