"""Confidence intervals for sampled shares."""

import numpy as np
from numpy.typing import ArrayLike

from fannet.arrays import Floats

CONFIDENCE = 0.95
"""The least rate at which a sampled interval covers the exact figure."""


def binomial_interval(
    hits: ArrayLike, trials: ArrayLike, figures: int = 1
) -> tuple[Floats, Floats]:
    """The Clopper-Pearson interval of a share, such that `figures` of them hold together.

    It also covers the mean of independent trials whose chances differ (Hoeffding, 1956).
    """
    from scipy.special import betaincinv

    found, tail = np.asarray(hits, float), (1 - CONFIDENCE) / (2 * figures)
    missed = np.asarray(trials, float) - found
    low = np.where(found > 0, betaincinv(found, missed + 1, tail), 0.0)
    return low, np.where(missed > 0, betaincinv(found + 1, missed, 1 - tail), 1.0)
