"""An interval that is called 95% holds the true value about that often, or is not shown."""

import json
import shutil

import numpy as np
import pytest
import scipy.stats

from jaxrl.runs import intervals
from jaxrl.runs.summary import summarize_seeds
from tests.runs.support import cli, members

TRIALS = 2000
SEEDS = [2, 3, 5, 10, 20, 50]


def coverage(found, truth):
    """`None` if no interval is shown."""
    shown = np.array([interval for interval in found if interval is not None])
    return np.mean((shown[:, 0] <= truth) & (truth <= shown[:, 1])) if len(shown) else None


@pytest.mark.parametrize("seeds", SEEDS)
def test_the_summarys_intervals_cover_the_centre_of_normal_scores(seeds):
    points = [
        summarize_seeds([{"overrides": {}, "eval_return_mean": score} for score in scores])[0]
        for scores in np.random.default_rng(seeds).normal(3, 2, (TRIALS, seeds))
    ]
    assert 0.93 <= coverage([point["mean_interval"] for point in points], 3) <= 0.97
    of_the_iqm = coverage([point["iqm_interval"] for point in points], 3)
    assert of_the_iqm is None if seeds < 5 else 0.93 <= of_the_iqm <= 0.97


@pytest.mark.parametrize("sizes", [*((n, n) for n in SEEDS), (3, 20), (5, 10), (5, 50), (20, 5)])
def test_the_interval_of_the_chance_of_improvement_covers_it_at_any_gap_and_spread(sizes):
    rng = np.random.default_rng(sizes)
    for gap, spread in [(0, 1), (1, 1), (2, 1), (4, 1), (-6, 1), (0, 30), (45, 30), (1, 0.03)]:
        pairs = ((rng.normal(gap, spread, sizes[0]), rng.normal(size=sizes[1])) for _ in range(500))
        truth = scipy.stats.norm.cdf(gap / np.hypot(spread, 1))
        covered = coverage([intervals.improvement(*pair).interval for pair in pairs], truth)
        assert covered is None if min(sizes) < 5 else covered >= 0.93


def test_worked_values():
    assert intervals.mean(np.array([1.0, 3.0])).interval == pytest.approx([-10.706, 14.706], 1e-4)
    scores = np.array([1000, 2, 3, -50, 4, 5, 1, 6])
    assert intervals.interquartile_mean(scores).value == 3.5
    # Against seeds that all score alike, 7 of 10 win.
    chance = intervals.improvement(np.arange(10.0), np.full(12, 2.5))
    assert chance.value == 0.7
    assert chance.interval == pytest.approx(scipy.stats.binomtest(7, 10).proportion_ci())


def test_the_summary_keeps_sweep_points_apart_and_gives_no_interval_to_survivors():
    scores = [(0, 1.0), (0, 1.0), (1, 1.0), (1, 3.0), (1, None), (2, 7.0), (3, None)]
    entries = [{"overrides": {"k": k}, "eval_return_mean": score} for k, score in scores]
    assert [(x["seeds"], x["mean"], x["mean_interval"]) for x in summarize_seeds(entries)] == [
        (2, 1.0, [1.0, 1.0]),
        (2, 2.0, None),
        (1, 7.0, None),
        (0, None, None),
    ]


def test_a_stored_interval_is_students_and_is_worked_out_anew_for_printing(eight_seeds, tmp_path):
    returns = [member["eval_return_mean"] for member in members(eight_seeds)]
    low, high = scipy.stats.ttest_1samp(returns, 0).confidence_interval()
    file = shutil.copytree(eight_seeds, tmp_path / "run") / "result.json"
    result = json.loads(file.read_text())
    assert result["summary"][0]["mean_interval"] == pytest.approx([low, high])
    result["summary"][0]["mean_interval"] = [7, 8]
    file.write_text(json.dumps(result))
    assert f"[{low:.2f}, {high:.2f}]" in cli("resume", file.parent).out
