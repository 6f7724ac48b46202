"""Brings the arrays of a checkpoint in an older format up to the current one, a format at a time.

A migration runs on every load, and never rewrites a checkpoint.
"""

import math
import re
from collections.abc import Callable

import numpy as np

from jaxrl._trees import named_leaves, replace_leaves
from jaxrl.runs.store.arrays import Arrays
from jaxrl.runs.store.folder import FORMAT_VERSION
from jaxrl.statistics.metrics import Tally
from jaxrl.statistics.moments import Moments
from jaxrl.training.loop import Progress

_MEANS = "tally.means."
_FORMAT_1_MEANS = (
    *("step_reward", "action_frequencies", "loss", "mean_q", "entropy", "kl"),
    *("policy_loss", "value_loss"),
    *("value_replay_loss", "pixel_control_loss", "reward_prediction_loss"),
)


def migrate(arrays: Arrays, version: int, shapes: Progress) -> Arrays:
    """`arrays` of format `version`, as the current format has them. `shapes` are today's."""
    for older in range(version, FORMAT_VERSION):
        arrays = _TO_NEXT_FORMAT[older](arrays, shapes)
    return arrays


def _name_the_means(arrays: Arrays, shapes: Progress) -> Arrays:
    """Format 1 kept the means since the last row in one vector, in the order of their names."""
    means = tuple(
        (name, shape)
        for name, shape in shapes.tally.shapes
        if name in _FORMAT_1_MEANS
        or (name.startswith("episode_") and name != "episode_task_return")
    )
    rest = {name: array for name, array in arrays.items() if not name.startswith(_MEANS)}
    parts = {name: arrays[_MEANS + name] for name in named_leaves(Moments.empty())}
    if parts["count.low"].shape[-1] != sum(math.prod(shape) for _, shape in means):
        return rest  # the environment reports other totals now, so the entries cannot be told apart
    tally = Tally(replace_leaves(Moments.empty(), parts), {}, means)
    return rest | named_leaves({"tally": tally.unpacked()})


def _from_format_1(arrays: Arrays, shapes: Progress) -> Arrays:
    renamed = {re.sub("^sound_", "finite_", name): array for name, array in arrays.items()}
    if shapes.state.monitor.task_returns is not None:  # not known for the running episodes
        unknown = np.full_like(arrays["state.monitor.episodes.returns"], np.nan)
        renamed["state.monitor.task_returns"] = unknown
    return _name_the_means(renamed, shapes)


_TO_NEXT_FORMAT: dict[int, Callable[[Arrays, Progress], Arrays]] = {1: _from_format_1}
