"""A line that follows a compiled run, in a terminal or a notebook."""

import datetime
import functools
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

_WIDTH = 24


class ProgressBar:
    """For rows that end at `steps`. The compiled program keeps it, so it serves every call."""

    def __init__(self, steps: Sequence[int]) -> None:
        self._steps = steps
        self._began, self._return, self._width = 0.0, math.nan, 79

    def show(self, index: jax.Array, row: dict[str, jax.Array], diverged: jax.Array) -> None:
        """Traced code calls it after each row. It shows the mean return of all mapped seeds."""
        value = row.get("episode_task_return", row.get("episode_return", jnp.float32(jnp.nan)))
        draw = functools.partial(self._draw, saw_hidden_state="hidden_state" in row)
        share = _mean_over_mapped(diverged.astype(jnp.float32))
        jax.debug.callback(draw, index, _mean_over_mapped(value), share)

    def _draw(self, index: Any, value: Any, diverged_share: Any, saw_hidden_state: bool) -> None:
        if index == 0:
            self._began, self._return = time.monotonic(), math.nan
        self._return = self._return if math.isnan(value) else float(value)
        step, first, total = self._steps[int(index)], self._steps[0], self._steps[-1]
        filled = _WIDTH * step // total
        line = f"[{'#' * filled:{_WIDTH}}] {step / total:4.0%}  step {step:,}"
        if not math.isnan(self._return):
            line += f"  return {self._return:.2f}"
            if saw_hidden_state:
                line += " (saw hidden state)"
        if diverged_share > 0:
            line += " (diverged)"
        if first < step < total:
            left = (time.monotonic() - self._began) * (total - step) / (step - first)
            line += f"  {datetime.timedelta(seconds=round(left))} left"
        self._width = max(self._width, len(line))  # to cover the line before
        end = "\n" if index == len(self._steps) - 1 else ""
        print(f"\r{line:{self._width}}", end=end, file=sys.stderr, flush=True)


@jax.custom_batching.custom_vmap
def _mean_over_mapped(value: jax.Array) -> jax.Array:
    """A callback on a mapped value would run once for each member."""
    return value


@_mean_over_mapped.def_vmap
def _(size: int, is_mapped: Any, values: jax.Array) -> tuple[jax.Array, bool]:
    return _mean_over_mapped(jnp.nanmean(values)), False
