"""Scores policies, in batches of bounded memory."""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._compute.platforms import default_platform, for_brief_use
from jaxrl._trees import select, size_in_bytes, stack
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.env import Env
from jaxrl.core.seeds import stream
from jaxrl.simulation.checker.calls import abstract_key
from jaxrl.simulation.evaluation import (
    CURVE_EPISODES,
    DEFAULT_NUM_ENVS,
    Recording,
    curve_key,
    name_scores,
    play_round,
    sees_hidden_state,
    step_limit,
)
from jaxrl.statistics.counter import Counter
from jaxrl.training.arrays import as_json

RECORDED_STEPS = 500
RECORDED_BYTES = 50 * 10**6

_MAX_BYTES = 200 * 10**6
_CPU_BATCHES = 32
_RETURNS = [f"eval_{name}_{x}" for name in ("return", "task_return") for x in ("mean", "std")]


@dataclasses.dataclass(frozen=True)
class Score:
    """One policy's evaluation."""

    figures: dict[str, float | None]  # by `name_scores`. With an `error`, the returns are `None`
    episodes: int
    unfinished: int  # episodes that were cut
    saw_hidden_state: bool
    error: str | None

    @property
    def task_return(self) -> float | None:
        return self.figures.get("eval_task_return_mean", self.figures["eval_return_mean"])

    @property
    def sound_return(self) -> float | None:
        """The task's return if it may decide something: with no error, and from whole episodes."""
        return None if self.unfinished else self.task_return

    def as_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = dict(self.figures)
        entry |= {"eval_episodes": self.episodes, "eval_unfinished": self.unfinished}
        if self.saw_hidden_state:
            entry["eval_hidden_state"] = True
        if self.error:
            entry["error"] = self.error
        return entry


class Scorer:
    """An evaluation, compiled for policies like `policy`. Training saw none of its episodes.

    Args:
        episodes: Those that end a run. They set the size of a batch.
        frames: States of one episode to record, so that a run's picture needs no other program.
        width: The most policies that `at_step` is to play at once, as far as they fill a batch.

    Attributes:
        working_bytes: What it allocates, however many episodes there are.
    """

    def __init__(
        self,
        policy: AgentPolicy,
        episodes: int,
        max_steps: int | None = None,
        compiler_options: dict[str, Any] | None = None,
        frames: int = 0,
        width: int = 1,
    ) -> None:
        self._episodes, self._batch = episodes, min(episodes, DEFAULT_NUM_ENVS)
        if default_platform() == "cpu":
            # A small batch compiles sooner and plays nearly as fast, and evaluations during
            # training can then share its program.
            self._batch = min(self._batch, max(CURVE_EPISODES, -(-episodes // _CPU_BATCHES)))
        self._width = min(width, DEFAULT_NUM_ENVS // self._batch)
        play = jax.jit(
            _play, static_argnums=(4, 5), compiler_options=for_brief_use(compiler_options)
        )
        step, before = _counter(0), math.inf
        while True:
            like = jax.tree.map(self._widened, policy) if self._width > 1 else policy
            seeds, ids = np.zeros(self._width, np.uint32), np.zeros(self._batch, np.int32)
            self._play = play.lower(like, seeds, step, ids, max_steps, frames).compile()
            memory = self._play.memory_analysis()
            size = memory.temp_size_in_bytes + memory.output_size_in_bytes if memory else 0
            # What does not shrink with the batch is the network's, or the recording's.
            if size <= _MAX_BYTES or self._batch * self._width == 1 or size > 0.75 * before:
                break
            before, share = size, min(0.5, 0.8 * _MAX_BYTES / size)
            if self._width > 1:
                self._width = max(1, int(self._width * share))
            else:
                self._batch = max(1, int(self._batch * share))
        self.working_bytes = int(size)

    def _widened(self, leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self._width, *np.shape(leaf)), jnp.result_type(leaf))

    def final(
        self, policy: AgentPolicy, seed: int, between_batches: Callable[[], None] = lambda: None
    ) -> tuple[Score, Recording]:
        """The evaluation that ends a run."""
        [score], recording = self._evaluate([policy], [seed], 0, self._episodes, between_batches)
        return score, recording

    def at_step(
        self, step: int, policies: Sequence[AgentPolicy], seeds: Sequence[int], episodes: int
    ) -> list[Score]:
        """An evaluation during training, on episodes that only this step has."""
        scores: list[Score] = []
        for first in range(0, len(policies), self._width):
            picks = [min(first + offset, len(policies) - 1) for offset in range(self._width)]
            chosen = [policies[x] for x in picks], [seeds[x] for x in picks]
            scores += self._evaluate(*chosen, step, episodes, lambda: None)[0]
        return scores[: len(policies)]

    def _evaluate(
        self,
        policies: Sequence[AgentPolicy],
        seeds: Sequence[int],
        step: int,
        episodes: int,
        between_batches: Callable[[], None],
    ) -> tuple[list[Score], Recording]:
        policy = jax.device_put(stack(policies) if self._width > 1 else policies[0])
        sheets = [Sheet(one) for one in policies]
        for first in range(-(-episodes % self._batch), episodes, self._batch):
            if first > 0:
                between_batches()
            ids = np.arange(first, first + self._batch, dtype=np.int32)
            found, recording = self._play(policy, np.array(seeds, np.uint32), _counter(step), ids)
            columns, is_cut, saw_nan = jax.device_get(found)
            for row, sheet in enumerate(sheets):
                counted = {name: x[row][counts[row]] for name, (x, counts) in columns.items()}
                sheet.add(counted, is_cut[row], saw_nan[row])
        return [sheet.score(episodes) for sheet in sheets], recording


def recorded_frames(env: Env) -> int:
    """How many states of an episode a run keeps for its GIF."""
    return max(2, min(RECORDED_STEPS + 1, RECORDED_BYTES // state_bytes(env)))


def state_bytes(env: Env) -> int:
    return max(1, size_in_bytes(jax.eval_shape(lambda key: env.reset(key), abstract_key())))


def width_for(members: int) -> int:
    """An accelerator plays several policies in the time of one, and a CPU does not."""
    return 1 if default_platform() == "cpu" else members


def _counter(step: int) -> Any:
    return Counter(*np.array(divmod(step, 2**32), np.uint32))


def _play(
    policy: AgentPolicy,
    seeds: jax.Array,
    step: Counter,
    ids: jax.Array,
    max_steps: int | None,
    frames: int,
) -> Any:
    """With several seeds, the policy is mapped. The first result has a row for each seed.

    A `step` of 0 stands for the evaluation that ends a run.
    """

    def play(policy: AgentPolicy, seed: jax.Array) -> Any:
        root, env = jax.random.key(seed), policy.env
        key = select(Counter.of(0) < step, curve_key(root, step), stream(root, "evaluation"))
        played = play_round(key, env, policy, ids, max_steps or step_limit(env), frames)
        return (played.columns, played.unfinished, played.saw_nan), played.recording

    if len(seeds) > 1:
        return jax.vmap(play)(policy, seeds)
    found, recording = play(policy, seeds[0])
    return jax.tree.map(lambda leaf: leaf[None], found), recording


class Sheet:
    """One policy's episodes so far."""

    def __init__(self, policy: AgentPolicy) -> None:
        self._policy = policy
        self._moments: dict[str, _Moments] = collections.defaultdict(_Moments)
        self._unfinished, self._saw_nan = 0, False

    def add(self, columns: dict[str, np.ndarray], is_cut: np.ndarray, saw_nan: bool) -> None:
        for name, values in columns.items():
            self._moments[name].add(values)
        self._unfinished += int(is_cut.sum())
        self._saw_nan |= bool(saw_nan)

    def score(self, episodes: int) -> Score:
        env, error = self._policy.env, None
        figures = {k: as_json(np.float32(x)) for k, x in name_scores(env, self._moments).items()}
        returns = {key: figures[key] for key in _RETURNS if key in figures}
        if self._saw_nan or None in returns.values():
            figures |= dict.fromkeys(returns)
            failure = "its policy gave NaN" if self._saw_nan else "a return is NaN or infinite"
            error = f"in evaluation, {failure}"
        saw_hidden_state = sees_hidden_state(self._policy, env)
        return Score(figures, episodes, self._unfinished, saw_hidden_state, error)


class _Moments:
    """In float64 on the host, where a batch more compiles nothing."""

    def __init__(self) -> None:
        self._count, self._mean, self._squares = 0, 0.0, 0.0

    @np.errstate(invalid="ignore")  # an infinite return is reported as such
    def add(self, values: np.ndarray) -> None:
        if not len(values):
            return
        shift = values.mean(dtype=np.float64) - self._mean
        share = len(values) / (self._count + len(values))
        self._squares += values.var(dtype=np.float64) * len(values) + shift**2 * self._count * share
        self._count, self._mean = self._count + len(values), self._mean + shift * share

    @property
    def mean(self) -> np.float32:
        return np.float32(self._mean if self._count else math.nan)

    @property
    def std(self) -> float:
        return math.sqrt(self._squares / self._count)
