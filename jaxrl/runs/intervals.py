"""Statistics over seeds, each with an interval that holds the true value 95 times in 100.

SciPy is imported only where an interval is due, which a run of one seed never needs.
"""

import dataclasses
import math

import numpy as np

ROBUST_SEEDS = 5
"""The fewest that give an interval of the interquartile mean or of the chance of improvement."""


@dataclasses.dataclass(frozen=True)
class Estimate:
    """`value` is `None` without any seed, and `interval` with too few."""

    value: float | None = None
    interval: list[float] | None = None


def mean(scores: np.ndarray) -> Estimate:
    """With Student's interval. `scores` is float[seeds]."""
    if len(scores) < 2:
        return Estimate(float(scores[0]) if len(scores) else None)
    error = scores.std(ddof=1) / math.sqrt(len(scores))
    return _student(float(scores.mean()), error, len(scores) - 1, 0.95)


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean without the lowest and the highest quarter, each rounded down to whole seeds.

    Its interval is Yuen's: Student's, with the variance of the scores clipped to those that count.
    """
    trimmed = len(scores) // 4
    middle = np.sort(scores)[trimmed : len(scores) - trimmed]
    if len(scores) < ROBUST_SEEDS:
        return Estimate(float(middle.mean()) if len(scores) else None)
    squares = np.clip(scores, middle[0], middle[-1]).var() * len(scores)
    error = math.sqrt(squares / (len(middle) * (len(middle) - 1)))
    # The formula is an approximation. Asked for 95%, it covers under 94% at 5 to 16 seeds.
    return _student(float(middle.mean()), error, len(middle) - 1, 0.96)


def improvement(scores: np.ndarray, baseline: np.ndarray) -> Estimate:
    """The chance that a seed of `scores` beats one of `baseline`, a tie counting half.

    The estimate varies no more than a share of as many coin tosses as the smaller side has seeds,
    and just as much if the other side's seeds all score alike. So its interval is Clopper and
    Pearson's for that many tosses, which needs no assumption about the two spreads.
    """
    tosses = min(len(scores), len(baseline))
    if not tosses:
        return Estimate()
    below, up_to = (np.searchsorted(np.sort(baseline), scores, side) for side in ("left", "right"))
    chance = float((below + up_to).sum() / (2 * len(scores) * len(baseline)))
    if tosses < ROBUST_SEEDS:
        return Estimate(chance)
    return Estimate(chance, share(chance * tosses, tosses).interval)


def share(wins: float, tosses: int) -> Estimate:
    """With Clopper and Pearson's interval. A tie, as half a win, only makes it safer."""
    from scipy.special import betaincinv

    chance, losses = wins / tosses, tosses - wins
    low = betaincinv(wins, losses + 1, 0.025) if wins else 0.0
    high = betaincinv(wins + 1, losses, 0.975) if losses else 1.0
    return Estimate(chance, [float(low), float(high)])


def _student(value: float, error: float, degrees_of_freedom: int, level: float) -> Estimate:
    from scipy.special import stdtrit

    reach = float(stdtrit(degrees_of_freedom, (1 + level) / 2) * error)
    return Estimate(value, [value - reach, value + reach])
