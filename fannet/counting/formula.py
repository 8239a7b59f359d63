"""The robustness bias B_R of Naseer et al., "UnbiasedNets" (Machine Learning, 2023)."""

import numpy as np
from numpy.typing import ArrayLike

from fannet.arrays import Floats


def ratios(shares: ArrayLike) -> Floats:
    """R_i, misclassified ÷ correctly classified, from each class's misclassified share."""
    wrong = np.asarray(shares, dtype=float)
    with np.errstate(divide="ignore"):
        return wrong / (1 - wrong)


def b_r(shares: ArrayLike) -> float:
    """`max_i |R_i - mean of the other R_j|`, from each class's misclassified share.

    It is infinite if one class is always misclassified. It is NaN if several are, if a share is
    NaN, or if there is only one class.

    >>> round(b_r([14013 / 76803, 44 / 112253]), 4)
    0.2228
    """
    return b_r_range(shares, shares)[1]


def b_r_range(low: ArrayLike, high: ArrayLike) -> tuple[float, float]:
    """Bounds on B_R when each class's share lies between `low` and `high`."""
    least, most = ratios(low), ratios(high)
    if len(least) < 2 or np.isnan(least).any() or np.isinf(least).sum() > 1:
        return np.nan, np.nan
    if np.isinf(least).any():
        return np.inf, np.inf
    others = ~np.eye(len(least), dtype=bool)
    below = least - np.where(others, most, 0.0).sum(axis=1) / (len(least) - 1)
    above = most - np.where(others, least, 0.0).sum(axis=1) / (len(least) - 1)
    lowest, highest = np.maximum(below, -above).max(initial=0.0), np.maximum(above, -below).max()
    return abs(float(lowest)), abs(float(highest))  # never -0
