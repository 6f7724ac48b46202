"""A test of uniformity, for seeded draws."""

import numpy as np


def assert_uniform(draws, outcomes):
    """Each row of `draws` is one of `outcomes` possible ones, all equally likely."""
    _, counts = np.unique(np.asarray(draws), axis=0, return_counts=True)
    assert len(counts) == outcomes
    expected, freedom = len(draws) / outcomes, outcomes - 1
    chi_square = np.sum((counts - expected) ** 2 / expected)
    # Wilson and Hilferty's normal form. Draws that are too even are not random either.
    spread = 2 / (9 * freedom)
    assert abs(np.cbrt(chi_square / freedom) - (1 - spread)) < 4 * np.sqrt(spread)
